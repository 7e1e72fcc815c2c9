//! Finds the addresses and words in a piece of text.
//!
//! A word gets the same stand-in wherever it stands, so a Service's name in a chain, in a comment
//! and in a DNS question still agree afterwards.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Redactor;

const MAC_LEN: usize = 17;
const MAX_IPV6_LEN: usize = 45;
const REVERSE_ZONES: [&str; 2] = [".in-addr.arpa", ".ip6.arpa"];

impl Redactor {
    /// For a name, or for text of unknown origin: only networking's own words are kept.
    pub fn name(&mut self, text: &str) -> String {
        let redacted = self.scan(text);
        if redacted != text {
            self.words.learn(text);
        }
        redacted
    }

    /// For English: the words of nettrace's own sentences are kept too, unless one is a name here.
    pub fn sentence(&mut self, text: &str) -> String {
        let parts = |c: char| c.is_whitespace() || "\"'`()[]{},;=".contains(c);
        let pieces = text.split_inclusive(parts).map(|piece| {
            let word = piece.trim_end_matches(parts).trim_end_matches(['.', ':']);
            match self.words.is_english(word) {
                true => piece.to_owned(),
                false => self.scan(piece),
            }
        });
        pieces.collect()
    }

    fn scan(&mut self, text: &str) -> String {
        let (mut redacted, mut at) = (String::with_capacity(text.len()), 0);
        while let Some(next) = text[at..].chars().next() {
            let rest = &text[at..];
            let (length, stand_in) = if let Some(length) = reversed_address(rest) {
                (length, self.words.stand_in(&rest[..length]))
            } else if let Some(found) = self.address_at(rest) {
                found
            } else if is_in_word(next) {
                let word = word_at(rest);
                (
                    word.len(),
                    self.words.redact(&text[..at], word, &rest[word.len()..]),
                )
            } else {
                (next.len_utf8(), next.to_string())
            };
            redacted += &stand_in;
            at += length;
        }
        redacted
    }

    /// The length of the address that `text` starts with, and its stand-in in the same spelling.
    fn address_at(&self, text: &str) -> Option<(usize, String)> {
        if let Some(mac) = mac_at(text) {
            return Some((MAC_LEN, self.addresses.mac(mac)));
        }
        // kube-proxy's chains, pods' DNS names and clouds' hostnames use other separators.
        let mut ipv6 = [':', '.', '-'].into_iter().filter_map(|separator| {
            let (length, address) = ipv6_at(text, separator)?;
            Some((length, IpAddr::from(address), ':', separator))
        });
        let (length, address, usual, separator) = ipv6.next().or_else(|| {
            let (length, address, separator) = ipv4_at(text)?;
            Some((length, address.into(), '.', separator))
        })?;
        let prefix_length = text[length..]
            .strip_prefix('/')
            .filter(|_| separator == usual)
            .and_then(|rest| word_at(rest).parse().ok());
        let stand_in = match prefix_length {
            Some(prefix_length) => self.addresses.with_length(address, prefix_length),
            None => self.addresses.address(address),
        };
        let spelt = match stand_in == address {
            true => text[..length].to_owned(),
            false => stand_in.to_string().replace(usual, &separator.to_string()),
        };
        Some((length, spelt))
    }
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || !c.is_ascii()
}

/// It ends early where an address is joined on to it.
fn word_at(text: &str) -> &str {
    let ends = |&(at, c): &(usize, char)| {
        !is_in_word(c)
            || (text[..at].ends_with(char::is_alphabetic) && ipv4_at(&text[at..]).is_some())
    };
    &text[..text
        .char_indices()
        .find(ends)
        .map_or(text.len(), |(at, _)| at)]
}

/// The start of `text`, for as long as it is made of `allowed` characters, which are ASCII.
fn run(text: &str, limit: usize, allowed: impl Fn(char) -> bool) -> &str {
    &text[..text.chars().take(limit).take_while(|&c| allowed(c)).count()]
}

fn mac_at(text: &str) -> Option<&str> {
    let mac = run(text, MAX_IPV6_LEN, |c| c.is_ascii_hexdigit() || c == ':').trim_end_matches(':');
    (mac.len() == MAC_LEN && mac.split(':').all(|octet| octet.len() == 2)).then_some(mac)
}

fn ipv4_at(text: &str) -> Option<(usize, Ipv4Addr, char)> {
    let digits = |text| run(text, 4, |c| c.is_ascii_digit());
    let separator = text[digits(text).len()..]
        .chars()
        .next()
        .filter(|c| ".-_".contains(*c))?;
    let (mut octets, mut rest) = ([0; 4], text);
    for (index, octet) in octets.iter_mut().enumerate() {
        if index > 0 {
            rest = rest.strip_prefix(separator)?;
        }
        *octet = digits(rest).parse().ok()?;
        rest = &rest[digits(rest).len()..];
    }
    Some((text.len() - rest.len(), octets.into(), separator))
}

fn ipv6_at(text: &str, separator: char) -> Option<(usize, Ipv6Addr)> {
    let may_embed_ipv4 = separator == ':';
    let candidate = run(text, MAX_IPV6_LEN, |c| {
        c.is_ascii_hexdigit() || c == separator || (may_embed_ipv4 && c == '.')
    });
    if candidate.matches(separator).count() < 2 {
        return None;
    }
    let usual = candidate.replace(separator, ":");
    let mut ends = (2..=candidate.len())
        .rev()
        .filter(|&end| !text[end..].starts_with(is_in_word));
    ends.find_map(|end| Some((end, usual[..end].parse().ok()?)))
}

/// The length of the labels that spell an address backwards, if `text` starts with them.
fn reversed_address(text: &str) -> Option<usize> {
    let labels = run(text, 64, |c| c.is_ascii_hexdigit() || c == '.');
    let length = labels.strip_suffix('.')?.len();
    let is_zone = |zone: &&str| {
        text[length..]
            .get(..zone.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(zone))
    };
    (!labels.starts_with('.') && REVERSE_ZONES.iter().any(is_zone)).then_some(length)
}
