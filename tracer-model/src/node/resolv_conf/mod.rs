//! resolv.conf, which glibc, musl and Go each read in their own way.
//!
//! This is one reading for a node's snapshot. Where the libraries differ, it takes the one under
//! which the line works, and a remark tells of the other. `resolver` has each one's own.

use std::net::{IpAddr, Ipv4Addr};

use crate::text::{DnsName, Redact, Text, text};

const MAX_NAMESERVERS: usize = 3;
const MAX_NDOTS: u8 = 15;
const MAX_NAME_LEN: usize = 253;
/// musl's line buffer holds 256 bytes, with the newline and a terminator.
pub const MUSL_MAX_LINE_LEN: usize = 254;
/// glibc's limit before 2.26.
const OLD_GLIBC_MAX_DOMAINS: usize = 6;
/// kubelet's own limit is 32.
const MAX_DOMAINS: usize = 64;
const MAX_REMARKS: usize = 8;
const KEYWORDS: [&str; 4] = ["nameserver", "search", "domain", "options"];

#[derive(Clone, Debug, PartialEq, Redact)]
pub struct ResolvConf {
    /// Those that are used. With none, C libraries ask 127.0.0.1.
    pub nameservers: Vec<IpAddr>,
    /// Without trailing dots.
    pub search: Vec<DnsName>,
    pub ndots: u8,
    pub tcp_only: bool,
    /// Where a line is ignored, or glibc and musl disagree; a sentence each.
    pub remarks: Vec<Text>,
}

impl ResolvConf {
    /// Reads it as a pod's C library does.
    pub fn parse(text: &str) -> Self {
        let mut conf = Self::start(text);
        for (number, line) in (1..).zip(text.split('\n')) {
            let trimmed = line.trim_start_matches('\u{feff}').trim_start();
            let words: Vec<_> = trimmed.split_ascii_whitespace().collect();
            let [keyword, values @ ..] = &words[..] else {
                continue;
            };
            if !KEYWORDS.contains(keyword) {
                if !keyword.starts_with(['#', ';']) && *keyword != "sortlist" {
                    conf.remark(text!("Line {number} is ignored: it has no known keyword."));
                }
            } else if line.starts_with('\u{feff}') {
                conf.remark(text!(
                    "Line {number} is ignored: it starts with a byte order mark."
                ));
            } else if trimmed.len() < line.len() {
                conf.remark(text!("Line {number} is ignored: it is indented."));
            } else {
                conf.compare_libraries(number, line, keyword, values);
                match (*keyword, values) {
                    ("nameserver", _) => conf.add_nameserver(number, values, libc_address),
                    ("search", [_, ..]) => conf.set_search(values),
                    ("domain", [domain, ..]) => conf.set_search(&[domain]),
                    ("options", _) => conf.set_options(values),
                    _ => {}
                }
            }
        }
        conf
    }

    /// Reads it as kubelet and CoreDNS do.
    pub fn parse_as_kubelet(text: &str) -> Self {
        let mut conf = Self::start(text);
        for (number, line) in (1..).zip(text.split('\n')) {
            match &line.split_whitespace().collect::<Vec<_>>()[..] {
                ["nameserver", values @ ..] => conf.add_nameserver(number, values, go_address),
                ["search", domains @ ..] => conf.set_search(domains),
                ["options", options @ ..] => conf.set_options(options),
                [word, ..] if KEYWORDS.contains(&word.strip_prefix('\u{feff}').unwrap_or("")) => {
                    conf.remark(text!(
                        "Line {number} is ignored: it starts with a byte order mark."
                    ));
                }
                _ => {}
            }
        }
        conf
    }

    pub fn cluster_domain(&self) -> Option<&str> {
        self.cluster_search().map(|(_, domain)| domain)
    }

    pub fn pod_namespace(&self) -> Option<&str> {
        self.cluster_search().map(|(namespace, _)| namespace)
    }

    /// The namespace and the domain in kubelet's `NAMESPACE.svc.DOMAIN svc.DOMAIN DOMAIN`.
    fn cluster_search(&self) -> Option<(&str, &str)> {
        self.search
            .array_windows()
            .find_map(|[own, services, domain]| {
                let (namespace, rest) = own.split_once('.')?;
                let matches =
                    rest == services.as_str() && services.strip_prefix("svc.")? == domain.as_str();
                matches.then_some((namespace, domain.as_str()))
            })
    }

    /// The defaults, and what is wrong with the file as a whole.
    fn start(text: &str) -> Self {
        let has_bare_cr = text.split('\n').any(|line| line.trim_end().contains('\r'));
        let remark = "Some lines end in a bare CR, so they are read as one line.";
        Self {
            nameservers: Vec::new(),
            search: Vec::new(),
            ndots: 1,
            tcp_only: false,
            remarks: Vec::from_iter(has_bare_cr.then(|| text!("{remark}"))),
        }
    }

    fn add_nameserver(&mut self, line: u32, values: &[&str], parse: fn(&str) -> Option<IpAddr>) {
        match values.first().and_then(|value| parse(value)) {
            None => self.remark(text!("Line {line} is ignored: it has no valid IP address.")),
            Some(address) if self.nameservers.len() == MAX_NAMESERVERS => {
                self.remark(text!(
                    "Nameserver {address} is ignored: only the first three are used."
                ));
            }
            Some(address) => self.nameservers.push(address),
        }
    }

    fn set_search(&mut self, domains: &[&str]) {
        let domains = domains.iter().map(|domain| domain.trim_end_matches('.'));
        let usable = domains.filter(|domain| {
            (1..=MAX_NAME_LEN).contains(&domain.len()) && !domain.contains(char::is_control)
        });
        self.search = usable.take(MAX_DOMAINS).map(DnsName::from).collect();
    }

    fn set_options(&mut self, options: &[&str]) {
        for option in options {
            self.tcp_only |= *option == "use-vc";
            if let Some(value) = option.strip_prefix("ndots:") {
                let digits = value.chars().map_while(|digit| digit.to_digit(10));
                self.ndots = digits.fold(0, |sum, digit| (sum * 10 + digit as u8).min(MAX_NDOTS));
            }
        }
    }

    fn compare_libraries(&mut self, number: u32, line: &str, keyword: &str, values: &[&str]) {
        if line.ends_with('\r') && keyword != "options" {
            self.remark(text!("Lines end in CRLF: musl reads them, but glibc takes the CR as part of the last address or domain."));
        }
        if line.len() > MUSL_MAX_LINE_LEN {
            self.remark(text!(
                "Line {number} is longer than {MUSL_MAX_LINE_LEN} bytes, so musl ignores it."
            ));
        }
        if keyword == "search" && values.len() > OLD_GLIBC_MAX_DOMAINS {
            self.remark(text!(
                "glibc before 2.26 uses only the first six search domains."
            ));
        }
        if keyword == "search" && values.iter().any(|value| value.starts_with(['#', ';'])) {
            self.remark(text!(
                "The comment on line {number} is read as more search domains."
            ));
        }
        if keyword == "options" && values.contains(&"use-vc") {
            self.remark(text!(
                "musl ignores the option use-vc, and asks over UDP first."
            ));
        }
    }

    fn remark(&mut self, remark: Text) {
        if self.remarks.len() < MAX_REMARKS && !self.remarks.contains(&remark) {
            self.remarks.push(remark);
        }
    }
}

pub fn go_address(text: &str) -> Option<IpAddr> {
    match text.split_once('%') {
        Some((address, _zone)) => address.parse().ok().map(IpAddr::V6),
        None => text.parse().ok(),
    }
}

/// C libraries also take `inet_aton`'s forms: octal, hexadecimal, and short ones such as `127.1`.
pub fn libc_address(text: &str) -> Option<IpAddr> {
    go_address(text).or_else(|| {
        let number = |part: &str| match part.strip_prefix("0x") {
            _ if part.contains('+') => None,
            Some(hex) => u32::from_str_radix(hex, 16).ok(),
            None => u32::from_str_radix(part, if part.starts_with('0') { 8 } else { 10 }).ok(),
        };
        let parts: Vec<_> = text.split('.').map(number).collect::<Option<_>>()?;
        let (last, leading) = parts.split_last().filter(|_| parts.len() <= 4)?;
        let mut octets = last.to_be_bytes();
        for (octet, part) in octets.iter_mut().zip(leading) {
            *octet = u8::try_from(*part).ok().filter(|_| *octet == 0)?;
        }
        Some(Ipv4Addr::from(octets).into())
    })
}

#[cfg(test)]
mod tests;
