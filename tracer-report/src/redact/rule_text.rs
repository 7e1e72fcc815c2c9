//! A rule as `nft` or `iptables-save` prints it.
//!
//! The word before a name says what kind it is, so a chain called `drop` is still a chain. All the
//! rest must be an address, a short number or a keyword, and is replaced if it is not.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use tracer_model::text::{Kind, Redact, StandIns};

use super::{Redactor, fixed};

/// Ports and limits fit in this. Account numbers, and addresses written as numbers, do not.
const MAX_DIGITS: usize = 7;
const PUNCTUATION: [char; 10] = [',', '{', '}', '<', '>', '[', ']', '(', ')', '-'];

static KEYWORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    let lines = include_str!("rule_keywords.txt").lines();
    lines
        .filter(|line| !line.starts_with('#'))
        .flat_map(str::split_whitespace)
        .collect()
});

impl Redactor {
    pub(super) fn rule_text(&mut self, rule: &str) -> String {
        let reads_raw_bytes = rule.split(' ').any(is_raw_operand);
        let (mut redacted, mut before, mut rest) = (String::new(), "", rule);
        while let Some(start) = rest.find(|c| c != ' ') {
            redacted += &rest[..start];
            let word;
            (word, rest) = rest[start..].split_at(word_len(&rest[start..], before));
            redacted += &match word.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
                Some(quoted) => format!("\"{}\"", self.quoted(before, quoted)),
                None => self.word(before, word, reads_raw_bytes),
            };
            // A name is no keyword, whatever it looks like.
            before = if name_after(before).is_some() {
                ""
            } else {
                word
            };
        }
        redacted
    }

    fn quoted(&mut self, before: &str, name: &str) -> String {
        match before {
            "comment" | "--comment" => self.name(Kind::Comment, name),
            "name" | "prefix" | "set" => self.stand_in(name),
            _ if name_after(before).is_some() => self.stand_in(name),
            _ => self.interface_pattern(name, '*'),
        }
    }

    fn word(&mut self, before: &str, word: &str, reads_raw_bytes: bool) -> String {
        let bare = word.trim_end_matches([',', '>']);
        let closing = &word[bare.len()..];
        match (name_after(before), bare.strip_prefix('@')) {
            _ if before == "-j" && fixed::TARGETS.has(bare) => word.to_owned(),
            (Some(Kind::Interface), _) => self.interface_pattern(word, '+'),
            (Some(kind), _) => self.name(kind, bare) + closing,
            (None, Some(_)) if is_raw_operand(bare) => word.to_owned(),
            (None, Some(set)) => format!("@{}{closing}", self.name(Kind::Set, set)),
            (None, None) if matches!(word.as_bytes(), [b'-', b'A'..=b'Z' | b'a'..=b'z']) => {
                word.to_owned()
            }
            (None, None) => {
                let piece = |piece: &str| {
                    let value = piece.trim_end_matches(PUNCTUATION);
                    self.value(value, reads_raw_bytes) + &piece[value.len()..]
                };
                word.split_inclusive(PUNCTUATION).map(piece).collect()
            }
        }
    }

    fn interface_pattern(&mut self, pattern: &str, wildcard: char) -> String {
        match pattern.strip_suffix(wildcard) {
            Some(prefix) => format!("{}{wildcard}", self.name(Kind::InterfacePrefix, prefix)),
            None => self.name(Kind::Interface, pattern),
        }
    }

    fn value(&mut self, value: &str, reads_raw_bytes: bool) -> String {
        if let Some(address) = self.addresses_in(value) {
            return address;
        }
        let is_syntax = |word: &str| {
            !word.contains(char::is_alphanumeric)
                || KEYWORDS.contains(&*word.to_ascii_lowercase())
                || (word.len() <= MAX_DIGITS && word.bytes().all(|byte| byte.is_ascii_digit()))
                || (!reads_raw_bytes && is_a_mark(word))
        };
        let is_a_share = value
            .parse()
            .is_ok_and(|share: f64| (0.0..=1.0).contains(&share));
        match is_a_share || value.splitn(2, ['/', ':']).all(is_syntax) {
            true => value.to_owned(),
            false => self.stand_in(value),
        }
    }

    fn addresses_in(&mut self, value: &str) -> Option<String> {
        if let Ok(range) = value.parse() {
            return Some(self.range(range).to_string());
        }
        if let Ok(end) = value.parse::<SocketAddr>() {
            return Some(end.redacted(self).to_string());
        }
        match value.split_once('/') {
            Some((address, mask)) => {
                let mask: IpAddr = mask.parse().ok()?;
                Some(format!("{}/{mask}", self.address_in(address)?))
            }
            None => self.address_in(value),
        }
    }
}

/// The kind of name that follows this word without quotes.
fn name_after(word: &str) -> Option<Kind> {
    Some(match word.trim_start_matches('<') {
        "-A" | "-P" | "-g" | "-j" | "goto" | "jump" => Kind::Chain,
        "-i" | "-o" | "--physdev-in" | "--physdev-out" => Kind::Interface,
        "--match-set" => Kind::Set,
        "--comment" => Kind::Comment,
        "--log-prefix" | "--name" | "--nfacct-name" | "--nflog-prefix" => Kind::Quote,
        _ => return None,
    })
}

/// Up to the next space, or to the end of a quoted string.
fn word_len(text: &str, before: &str) -> usize {
    if !text.starts_with('"') {
        return text.find(' ').unwrap_or(text.len());
    }
    // nft's comment comes last, and the quotes in it are not escaped.
    if before == "comment" {
        return text.len();
    }
    let mut is_escaped = true;
    let closes = |c| {
        let closes = c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        closes
    };
    text.find(closes).map_or(text.len(), |at| at + 1)
}

/// Such as `@nh,96,32`, which can compare any part of an address as a number.
fn is_raw_operand(word: &str) -> bool {
    let parts = Vec::from_iter(word.trim_start_matches('<').split(','));
    matches!(parts[..], ["@ll" | "@nh" | "@th" | "@ih", offset, len]
        if offset.parse::<u16>().is_ok() && len.parse::<u16>().is_ok())
}

/// A mark or a mask has its bits close together. An address in hexadecimal does not.
fn is_a_mark(word: &str) -> bool {
    let span = |bits: u32| u32::BITS.saturating_sub(bits.leading_zeros() + bits.trailing_zeros());
    let number = word
        .strip_prefix("0x")
        .and_then(|digits| u32::from_str_radix(digits, 16).ok());
    number.is_some_and(|number| span(number).min(span(!number)) <= 16)
}
