//! Which words may stay, and the stand-ins for all the others.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

const STAND_IN: &str = "anon";
/// A watch can meet new DNS names without end. Those past this many share one stand-in.
const MAX_WORDS: usize = 1 << 20;
/// Rules match a family of devices by these, so they stay in front of the stand-in.
const DEVICE_PREFIXES: [&str; 7] = ["azv", "cali", "eni", "gke", "lxc", "tap", "veth"];
/// Ports and limits fit in this. Account numbers, and addresses written as numbers, do not.
const MAX_DIGITS: usize = 7;

static VOCABULARY: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    let lines = include_str!("vocabulary.txt").lines();
    lines
        .filter(|line| !line.starts_with('#'))
        .flat_map(str::split_whitespace)
        .collect()
});
/// The build script gathers these from the strings in nettrace's sources.
static ENGLISH: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    include_str!(concat!(env!("OUT_DIR"), "/english.txt"))
        .lines()
        .collect()
});

#[derive(Default)]
pub struct Words {
    /// No stand-in is handed out, so that none is spent on a word that turns out to be trusted.
    pub is_only_learning: bool,
    numbers: HashMap<String, usize>,
    /// English words that are also the name of something on this node.
    taken: HashSet<String>,
    /// The kernel's own words, such as its reasons for a drop.
    trusted: HashSet<String>,
}

impl Words {
    /// `word` stands between `before` and `after`.
    pub fn redact(&mut self, before: &str, word: &str, after: &str) -> String {
        let lower = word.to_ascii_lowercase();
        // DNS writes other alphabets as escaped numbers.
        let is_escaped = before.ends_with('\\') && word.starts_with(|c: char| c.is_ascii_digit());
        if !is_escaped && (is_known(&lower) || is_plain_number(before, &lower, after)) {
            return word.to_owned();
        }
        let device = DEVICE_PREFIXES.iter().find_map(|prefix| {
            let id = word.strip_prefix(prefix)?;
            (id.len() >= 8 || id.contains(|c: char| c.is_ascii_digit())).then_some((*prefix, id))
        });
        let (prefix, rest) = device.unwrap_or(("", word));
        format!("{prefix}{}", self.stand_in(rest))
    }

    /// DNS ignores case, so spellings share a number. Chains do not, so the case is kept.
    pub fn stand_in(&mut self, word: &str) -> String {
        let (key, next) = (word.to_ascii_lowercase(), self.numbers.len() + 1);
        let number = match next <= MAX_WORDS && !self.is_only_learning {
            true => *self.numbers.entry(key).or_insert(next),
            false => self.numbers.get(&key).copied().unwrap_or(0),
        };
        let mut stand_in = format!("{STAND_IN}{number}");
        let has = |test: fn(&u8) -> bool| word.as_bytes().iter().any(test);
        match (has(u8::is_ascii_uppercase), has(u8::is_ascii_lowercase)) {
            (true, false) => stand_in.make_ascii_uppercase(),
            (true, true) => stand_in[..1].make_ascii_uppercase(),
            (false, _) => {}
        }
        stand_in
    }

    /// Takes note of a name, or of the `namespace/name:port` that a comment starts with.
    pub fn learn(&mut self, text: &str) {
        let first = text.split(' ').next().unwrap_or_default();
        if first == text || first.contains('/') {
            let parts = first.split(['/', ':']).map(str::to_ascii_lowercase);
            self.taken.extend(parts.filter(|part| is_english(part)));
        }
    }

    pub fn trust(&mut self, text: &str) -> String {
        self.trusted.insert(text.to_ascii_lowercase());
        text.to_owned()
    }

    pub fn is_english(&self, word: &str) -> bool {
        let is_time = humantime::parse_rfc3339(word).is_ok()
            || (word.len() <= 5 && humantime::parse_duration(word).is_ok());
        let word = word.to_ascii_lowercase();
        let is_listed = is_english(&word) && !self.taken.contains(&word);
        is_listed || is_time || self.trusted.contains(&word)
    }
}

fn is_english(word: &str) -> bool {
    ENGLISH.contains(word)
        || word
            .strip_suffix('s')
            .is_some_and(|one| ENGLISH.contains(one))
}

/// A known word may have a small number on its end, as `eth0` has.
fn is_known(word: &str) -> bool {
    let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
    word.len() == 1
        || VOCABULARY.contains(word)
        || (word.len() - stem.len() <= 2 && VOCABULARY.contains(stem))
}

fn is_plain_number(before: &str, word: &str, after: &str) -> bool {
    // A mark or a mask, and not raw bytes of a packet.
    if let Some(number) = word
        .strip_prefix("0x")
        .and_then(|digits| u32::from_str_radix(digits, 16).ok())
    {
        let span =
            |bits: u32| u32::BITS.saturating_sub(bits.leading_zeros() + bits.trailing_zeros());
        return span(number).min(span(!number)) <= 16;
    }
    let in_label = |c: &char| c.is_ascii_alphanumeric() || *c == '-';
    let mut label = before
        .chars()
        .rev()
        .take_while(in_label)
        .chain(after.chars().take_while(in_label));
    let is_fraction = before.ends_with(" 0.");
    let is_port = before.ends_with("tcp-") || before.ends_with("udp-");
    word.bytes().all(|byte| byte.is_ascii_digit())
        && (word.len() <= MAX_DIGITS || is_fraction)
        && (is_port || !label.any(|c| c.is_ascii_alphabetic()))
}
