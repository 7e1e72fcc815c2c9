//! Reads a filter as tcpdump would: `and` and `or` bind alike, from the left, and a bare value
//! takes the words of the test before it, as in `port 80 or 443`.

use std::iter::Peekable;
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ipnet::IpNet;

use super::{Filter, Party};
use crate::net::Protocol;

const MAX_LEN: usize = 4096;
const MAX_TESTS: usize = 32;
const MAX_DEPTH: usize = 8;
const OPERATORS: [&str; 5] = ["(", ")", "!", "&&", "||"];
const SYNTAX: &str =
    "a filter has [src|dst] host, net and port, with tcp, udp, and, or, not and parentheses";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Host,
    Net,
    Port,
}

/// The words before a value.
#[derive(Clone, Copy)]
struct Qualifiers {
    protocol: Option<Protocol>,
    party: Party,
    kind: Kind,
}

struct Parser<'a> {
    words: Peekable<std::vec::IntoIter<&'a str>>,
    latest_word: &'a str,
    latest: Option<Qualifiers>,
    tests: usize,
}

impl Filter {
    /// Blank text is no filter.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        ensure!(
            text.len() <= MAX_LEN,
            "the filter has {} bytes, and the limit is {MAX_LEN}",
            text.len()
        );
        let mut parser = Parser {
            words: words(text).into_iter().peekable(),
            latest_word: "",
            latest: None,
            tests: 0,
        };
        if parser.words.peek().is_none() {
            return Ok(None);
        }
        let filter = parser.expression(0)?;
        ensure!(
            parser.words.peek().is_none(),
            "the filter has a ')' with no '(' before it"
        );
        Ok(Some(filter))
    }
}

fn words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for mut rest in text.split_whitespace() {
        while !rest.is_empty() {
            let operators = OPERATORS
                .iter()
                .filter_map(|operator| Some((rest.find(operator)?, operator.len())));
            let end = match operators.min() {
                Some((0, len)) => len,
                Some((start, _)) => start,
                None => rest.len(),
            };
            words.push(&rest[..end]);
            rest = &rest[end..];
        }
    }
    words
}

impl<'a> Parser<'a> {
    fn take(&mut self, any_of: &[&str]) -> Option<&'a str> {
        self.latest_word = self
            .words
            .next_if(|word| any_of.iter().any(|one| one.eq_ignore_ascii_case(word)))?;
        Some(self.latest_word)
    }

    fn has(&mut self, word: &str) -> bool {
        self.take(&[word]).is_some()
    }

    fn expression(&mut self, depth: usize) -> Result<Filter> {
        let mut so_far = self.operand(depth)?;
        while let Some(next) = self.words.peek().copied().filter(|word| *word != ")") {
            let is_and = self.take(&["and", "&&"]).is_some();
            if !is_and && self.take(&["or", "||"]).is_none() {
                bail!(
                    "the filter has '{next}' after '{}', where only 'and' or 'or' can come",
                    self.latest_word
                );
            }
            let (mut parts, operand) = match (so_far, is_and) {
                (Filter::All(parts), true) | (Filter::Any(parts), false) => {
                    (parts, self.operand(depth)?)
                }
                (other, _) => (vec![other], self.operand(depth)?),
            };
            parts.push(operand);
            so_far = if is_and {
                Filter::All(parts)
            } else {
                Filter::Any(parts)
            };
        }
        Ok(so_far)
    }

    fn operand(&mut self, depth: usize) -> Result<Filter> {
        let mut is_negated = false;
        while self.take(&["not", "!"]).is_some() {
            is_negated = !is_negated;
        }
        let inner = match self.has("(") {
            true => self.group(depth + 1)?,
            false => self.test()?,
        };
        Ok(if is_negated {
            Filter::Not(inner.into())
        } else {
            inner
        })
    }

    fn group(&mut self, depth: usize) -> Result<Filter> {
        ensure!(
            depth <= MAX_DEPTH,
            "the filter's parentheses are nested too deep; the limit is {MAX_DEPTH}"
        );
        let inner = self.expression(depth)?;
        ensure!(self.has(")"), "the filter has a '(' that is never closed");
        Ok(inner)
    }

    fn test(&mut self) -> Result<Filter> {
        self.tests += 1;
        ensure!(
            self.tests <= MAX_TESTS,
            "the filter has too many tests; the limit is {MAX_TESTS}"
        );
        let protocol = self.one_of(&[("tcp", Protocol::Tcp), ("udp", Protocol::Udp)]);
        let party = self.one_of(&[("src", Party::Client), ("dst", Party::Server)]);
        let kind = self.one_of(&[
            ("host", Kind::Host),
            ("net", Kind::Net),
            ("port", Kind::Port),
        ]);
        let qualifiers = match (protocol, party, kind) {
            (Some(protocol), None, None) => {
                self.latest = None;
                return Ok(Filter::Protocol(protocol));
            }
            (None, None, None) => None,
            _ => Some(Qualifiers {
                protocol,
                party: party.unwrap_or(Party::Either),
                kind: kind.unwrap_or(Kind::Host),
            }),
        };
        let before = self.latest_word;
        let word = self
            .words
            .next()
            .with_context(|| format!("the filter ends after '{before}', which needs more"))?;
        // No keyword starts with a digit or has a colon.
        let is_a_value = word.starts_with(|c: char| c.is_ascii_digit())
            || word.contains(':') && !word.contains('[');
        let qualifiers = qualifiers
            .filter(|_| kind.is_some() || is_a_value)
            .or(self.latest.filter(|_| is_a_value));
        let qualifiers = qualifiers.ok_or_else(|| match is_a_value {
            true => anyhow!("the filter has '{word}' with no host, net or port before it"),
            false => anyhow!("the filter cannot have '{word}' there; {SYNTAX}"),
        })?;
        (self.latest, self.latest_word) = (Some(qualifiers), word);
        let test = qualifiers.test(word)?;
        Ok(match qualifiers.protocol {
            Some(protocol) => Filter::All(vec![Filter::Protocol(protocol), test]),
            None => test,
        })
    }

    fn one_of<T: Copy>(&mut self, meanings: &[(&str, T)]) -> Option<T> {
        meanings
            .iter()
            .find(|(word, _)| self.has(word))
            .map(|(_, meaning)| *meaning)
    }
}

impl Qualifiers {
    fn test(self, word: &str) -> Result<Filter> {
        let address = || {
            word.parse::<IpAddr>()
                .ok()
                .map(|it| IpNet::from(it.to_canonical()))
        };
        let network = match self.kind {
            Kind::Port => {
                // tcpdump reads a leading zero as octal.
                let port = word.parse().ok().filter(|_| !word.starts_with(['0', '+']));
                let port = port.with_context(|| format!("the filter's port '{word}' is no number from 1 to 65535"))?;
                return Ok(Filter::Port(self.party, port));
            }
            Kind::Host => address().with_context(|| {
                format!("the filter's host '{word}' is no IP address; names are not looked up, and a range takes 'net'")
            })?,
            Kind::Net => (word.parse().ok().or_else(address))
                .with_context(|| format!("the filter's net '{word}' is no range such as 10.244.0.0/16"))?,
        };
        ensure!(
            network == network.trunc(),
            "the filter's net '{word}' has bits past its prefix; give {}, or host {}",
            network.trunc(),
            network.addr()
        );
        Ok(Filter::Network(self.party, network))
    }
}
