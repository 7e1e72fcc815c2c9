//! iptables: the legacy tables, the extensions that both of its backends use, and its syntax.

mod blob;
mod conntrack_match;
mod legacy;
mod matches;
mod port_matches;
mod sockopt;
mod syntax;
mod targets;

#[cfg(any(test, feature = "fuzzing"))]
pub use legacy::decode as decode_legacy;
pub use sockopt::ipset_name;
pub use syntax::{nflog_text, rule_text};
use tracer_model::net::Family;
use tracer_model::netfilter::{Condition, Interest, Step, Table};
use tracer_model::text::{TableName, Text, text};

use self::blob::Blob;
use super::piece::{Names, Piece};

/// The legacy tables that exist. Asking for any other would create it.
pub fn read_legacy_tables(interest: &Interest, names: Names) -> Vec<Result<Table, Text>> {
    let mut tables = Vec::new();
    for (family, program) in [
        (Family::Ip, "iptables-legacy"),
        (Family::Ip6, "ip6tables-legacy"),
    ] {
        match sockopt::table_names(family) {
            Ok(listed) => tables.extend(listed.iter().map(|name| {
                let problem = |why: Text| {
                    text!(
                        "The {program} table {} could not be read: {why}.",
                        TableName::from(&**name)
                    )
                };
                let raw =
                    sockopt::read_table(family, name).map_err(|error| problem(text!("{error}")))?;
                legacy::decode(family, raw, interest, names)
                    .ok_or_else(|| problem(text!("its layout is unknown")))
            })),
            Err(error) => tables.push(Err(text!(
                "The {program} tables could not be listed: {error}."
            ))),
        }
    }
    tables
}

/// A match or target, with its private structure.
pub struct Extension<'a> {
    pub family: Family,
    pub name: &'a str,
    pub revision: u32,
    pub data: &'a [u8],
}

impl Extension<'_> {
    pub fn as_match(&self, names: Names) -> Piece {
        let options = self
            .is_for_ip()
            .then(|| matches::decode(self, names))
            .flatten();
        let mut piece = self.piece("-m", options, Step::If(Condition::Unknown));
        if self.name == "comment" {
            piece.comment = self.blob().string(0, self.data.len());
        }
        piece
    }

    pub fn as_target(&self) -> Piece {
        let options = self.is_for_ip().then(|| targets::decode(self)).flatten();
        self.piece("-j", options, Step::Unknown)
    }

    /// ebtables and arptables use some of the same names for other structures.
    fn is_for_ip(&self) -> bool {
        matches!(self.family, Family::Ip | Family::Ip6)
    }

    fn blob(&self) -> Blob<'_> {
        Blob(self.data)
    }

    fn address_len(&self) -> usize {
        if self.family == Family::Ip6 { 16 } else { 4 }
    }

    fn piece(&self, flag: &str, options: Option<Options>, otherwise: Step) -> Piece {
        let name = self.name;
        let (text, steps) = match options {
            Some(options) => (
                [flag, " ", options.alias.unwrap_or(name), &options.text].concat(),
                options.steps,
            ),
            None => (format!("{flag} <{name}>"), vec![otherwise]),
        };
        Piece {
            nft: ["<", &text, ">"].concat(),
            iptables: Some(text),
            steps,
            comment: None,
        }
    }
}

/// An extension's options as they are decoded.
#[derive(Default)]
struct Options {
    /// The name that the rule was written with, if not the kernel's.
    alias: Option<&'static str>,
    text: String,
    steps: Vec<Step>,
}

impl Options {
    fn say(&mut self, words: impl AsRef<str>) {
        self.text.reserve(1 + words.as_ref().len());
        self.text.push(' ');
        self.text.push_str(words.as_ref());
    }

    /// Says each of the flags that are set.
    fn say_flags(&mut self, bits: u32, flags: &[(u32, &str)]) {
        super::piece::flag_names(bits, flags)
            .into_iter()
            .for_each(|flag| self.say(flag));
    }

    fn require(&mut self, negated: bool, words: impl AsRef<str>, condition: Condition) {
        if negated {
            self.say("!");
        }
        self.say(words);
        self.steps.push(Step::If(condition.negated_if(negated)));
    }
}
