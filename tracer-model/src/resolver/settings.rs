//! resolv.conf as one resolver reads it. No two agree on what a line is, or on which options exist.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use super::Resolver;
use crate::node::{MUSL_MAX_LINE_LEN, go_address, libc_address};
use crate::text::{DnsName, Redact};

const MAX_NAMESERVERS: usize = 3;
/// kubelet's own limit is 32.
const MAX_SUFFIXES: usize = 64;

#[derive(Clone, Debug, PartialEq, Redact)]
pub struct Settings {
    pub nameservers: Vec<IpAddr>,
    /// Without final dots, so the root is empty.
    pub search: Vec<DnsName>,
    pub ndots: u8,
    pub timeout: Duration,
    pub attempts: u8,
    pub rotate: bool,
    pub pairing: Pairing,
    /// A and AAAA leave from one port.
    pub shares_a_socket: bool,
    pub tcp_only: bool,
    pub edns: bool,
    pub no_aaaa: bool,
    /// A name with no dot is tried only with a suffix.
    pub no_bare_label: bool,
}

/// When the query for AAAA is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Redact)]
pub enum Pairing {
    Together,
    /// Once A is answered.
    InTurn,
    InTurnReopening,
}

impl Settings {
    pub fn read(resolver: Resolver, text: &str) -> Self {
        let mut settings = Self {
            nameservers: Vec::new(),
            search: Vec::new(),
            ndots: 1,
            timeout: Duration::from_secs(5),
            attempts: 2,
            rotate: false,
            pairing: Pairing::Together,
            shares_a_socket: resolver != Resolver::Go,
            tcp_only: false,
            edns: resolver == Resolver::Go,
            no_aaaa: false,
            no_bare_label: false,
        };
        for line in text.split('\n') {
            match (resolver, &words(resolver, line)[..]) {
                (Resolver::Go, ["nameserver", word, ..]) => settings.add(go_address(word)),
                (_, ["nameserver", word, ..]) => settings.add(libc_address(word)),
                (Resolver::Glibc, ["search"]) => {}
                (Resolver::Glibc | Resolver::Go, ["domain", rest @ ..]) => {
                    rest.first().inspect(|one| settings.set_search(&[one]));
                }
                (_, ["search" | "domain", suffixes @ ..]) => settings.set_search(suffixes),
                // musl takes the first of a line that repeats an option.
                (Resolver::Musl | Resolver::OldMusl, ["options", options @ ..]) => {
                    (options.iter().rev()).for_each(|one| settings.set_number(resolver, one));
                }
                (_, ["options", options @ ..]) => options.iter().for_each(|option| {
                    settings.set_number(resolver, option);
                    settings.set_flag(resolver, option);
                }),
                _ => {}
            }
        }
        if settings.nameservers.is_empty() {
            settings.nameservers.push(Ipv4Addr::LOCALHOST.into());
        }
        settings
    }

    fn add(&mut self, nameserver: Option<IpAddr>) {
        self.nameservers.extend(nameserver);
        self.nameservers.truncate(MAX_NAMESERVERS);
    }

    fn set_search(&mut self, suffixes: &[&str]) {
        let bare = suffixes.iter().map(|one| one.trim_end_matches('.'));
        self.search = bare.take(MAX_SUFFIXES).map(DnsName::from).collect();
    }

    fn set_number(&mut self, resolver: Resolver, option: &str) {
        let Some((key, value)) = option.split_once(':') else {
            return;
        };
        let digits = value.chars().map_while(|digit| digit.to_digit(10));
        let number = digits.fold(0u8, |sum, digit| {
            sum.saturating_mul(10).saturating_add(digit as u8)
        });
        let (longest, most) = match resolver {
            Resolver::Glibc => (30, 5),
            Resolver::Go => (u8::MAX, u8::MAX),
            _ if !value.starts_with(|first: char| first.is_ascii_digit()) => return,
            _ => (60, 10),
        };
        match key {
            "ndots" => self.ndots = number.min(15),
            "timeout" => self.timeout = Duration::from_secs(number.clamp(1, longest).into()),
            "attempts" => self.attempts = number.clamp(1, most),
            _ => {}
        }
    }

    fn set_flag(&mut self, resolver: Resolver, option: &str) {
        match (option.trim_end(), resolver) {
            ("rotate", _) => self.rotate = true,
            ("use-vc", _) | ("usevc" | "tcp", Resolver::Go) => self.tcp_only = true,
            ("single-request-reopen", _) => self.pairing = Pairing::InTurnReopening,
            ("single-request", _) if self.pairing == Pairing::Together => {
                self.pairing = Pairing::InTurn;
            }
            ("edns0", _) => self.edns = true,
            ("no-aaaa", Resolver::Glibc) => self.no_aaaa = true,
            ("no-tld-query", Resolver::Glibc) => self.no_bare_label = true,
            _ => {}
        }
    }
}

fn words(resolver: Resolver, line: &str) -> Vec<&str> {
    let is_indented = line.starts_with(char::is_whitespace);
    match resolver {
        Resolver::Go => line.split_ascii_whitespace().collect(),
        _ if is_indented => Vec::new(),
        // To glibc, a CR is part of the last word.
        Resolver::Glibc => {
            let words = line.split([' ', '\t']);
            words.filter(|word| !word.is_empty()).collect()
        }
        _ if line.len() > MUSL_MAX_LINE_LEN => Vec::new(),
        _ => line.split_ascii_whitespace().collect(),
    }
}
