//! Prints rules as `iptables-save` does.

use std::borrow::Cow;

use tracer_model::netfilter::{Condition, Field, Pattern, Step};

use crate::netfilter::piece::{PROTOCOLS, Piece, TCP_FLAGS, flag_names, name_or_number};

/// The options that come before all extensions, in their order.
const HEADER: [(Field, &str); 5] = [
    (Field::Source, "-s"),
    (Field::Destination, "-d"),
    (Field::Input, "-i"),
    (Field::Output, "-o"),
    (Field::Protocol, "-p"),
];

/// `comment` is one that is kept beside the rule instead of in a match.
pub fn rule_text(chain: &str, pieces: &[Piece], comment: Option<&str>) -> String {
    let mut printer = Printer::default();
    let matches = pieces.iter().filter(|piece| !is_target(piece));
    matches.for_each(|piece| printer.print(piece));
    let comment = comment.map(|comment| format!("-m comment --comment {}", quoted(comment)));
    printer.rest.extend(comment.map(Cow::from));
    let targets = pieces.iter().filter(|piece| is_target(piece));
    targets.for_each(|piece| printer.print(piece));
    let mut words = Vec::with_capacity(2 + pieces.len() + 1);
    words.extend(["-A", chain]);
    words.extend(printer.header.iter().flatten().map(String::as_str));
    words.extend(printer.rest.iter().map(|word| &**word));
    words.join(" ")
}

fn is_target(piece: &Piece) -> bool {
    piece.steps.iter().any(|step| step.verdict().is_some())
        || piece
            .iptables
            .as_ref()
            .is_some_and(|text| text.starts_with("-j"))
}

#[derive(Default)]
struct Printer<'a> {
    header: [Vec<String>; HEADER.len()],
    rest: Vec<Cow<'a, str>>,
    protocol: Option<String>,
    /// Native expressions of one protocol share a `-m`.
    open_match: Option<String>,
}

impl<'a> Printer<'a> {
    fn print(&mut self, piece: &'a Piece) {
        let text = match (&piece.iptables, &piece.steps[..]) {
            (Some(text), _) => Some(Cow::from(text)),
            (None, [Step::If(condition)]) if self.condition(condition).is_some() => return,
            (None, [Step::Jump(chain)]) => Some(["-j ", chain].concat().into()),
            (None, [Step::Goto(chain)]) => Some(["-g ", chain].concat().into()),
            (None, [step @ (Step::Accept | Step::Drop | Step::Return | Step::Queue)]) => step
                .verdict()
                .map(|verdict| format!("-j {}", verdict.to_string().to_uppercase()).into()),
            (None, [Step::SetMark { keep, flip }]) => {
                Some(format!("-j MARK --set-xmark {flip:#x}/{:#x}", !keep).into())
            }
            _ if piece.nft.is_empty() => None,
            _ => Some(format!("<{}>", piece.nft.trim_matches(['<', '>'])).into()),
        };
        self.rest.extend(text.filter(|text| !text.is_empty()));
        self.open_match = None;
    }

    fn condition(&mut self, condition: &Condition) -> Option<()> {
        let (Condition::Is(field, patterns), negated) = condition.positive() else {
            return None;
        };
        let not = if negated { "! " } else { "" };
        let (name, option) = match (field, &patterns[..]) {
            (Field::State, _) => {
                let has = |state: &&str| {
                    patterns
                        .iter()
                        .any(|pattern| pattern.is_keyword(&state.to_lowercase()))
                };
                let order = ["INVALID", "NEW", "RELATED", "ESTABLISHED", "UNTRACKED"];
                let states: Vec<_> = order.into_iter().filter(has).collect();
                (
                    "conntrack".into(),
                    format!("--ctstate {}", states.join(",")),
                )
            }
            (Field::Mark, [Pattern::Number(value)]) => {
                ("mark".into(), mark_option(*value, u32::MAX))
            }
            (Field::Mark, [Pattern::Bits { mask, value }]) => {
                ("mark".into(), mark_option(*value, *mask))
            }
            (Field::TcpFlags, [Pattern::Bits { mask, value }]) => {
                ("tcp".into(), tcp_flags_option(*mask, *value))
            }
            (Field::SourcePort, [ports]) => (
                self.protocol.clone()?,
                format!("--sport {}", pattern_text(ports)?),
            ),
            (Field::DestinationPort, [ports]) => (
                self.protocol.clone()?,
                format!("--dport {}", pattern_text(ports)?),
            ),
            (_, [pattern]) => return self.header_option(*field, not, pattern),
            _ => return None,
        };
        if self.open_match.as_ref() != Some(&name) {
            self.rest.push(format!("-m {name}").into());
        }
        // Native expressions test TCP's flags before its ports, but flags are printed last.
        let follows_flags = self
            .rest
            .last()
            .is_some_and(|last| last.contains("--tcp-flags"));
        self.rest.insert(
            self.rest.len() - usize::from(follows_flags),
            format!("{not}{option}").into(),
        );
        self.open_match = Some(name).filter(|name| self.protocol.as_ref() == Some(name));
        Some(())
    }

    fn header_option(&mut self, field: Field, not: &str, pattern: &Pattern) -> Option<()> {
        let place = HEADER.iter().position(|(known, _)| *known == field)?;
        let value = match (field, pattern) {
            (Field::Protocol, Pattern::Number(number)) => self
                .protocol
                .insert(name_or_number(*number, &PROTOCOLS))
                .clone(),
            _ => pattern_text(pattern)?,
        };
        self.header[place].push(format!("{not}{} {value}", HEADER[place].1));
        Some(())
    }
}

pub fn pattern_text(pattern: &Pattern) -> Option<String> {
    Some(match pattern {
        Pattern::Network(network) => network.to_string(),
        Pattern::Masked { address, mask } => format!("{address}/{mask}"),
        Pattern::Number(number) => number.to_string(),
        Pattern::Numbers(first, last) => format!("{first}:{last}"),
        Pattern::Name(name) => name.to_string(),
        Pattern::NamePrefix(prefix) => format!("{prefix}+"),
        _ => return None,
    })
}

pub fn mark_option(value: u32, mask: u32) -> String {
    match mask {
        u32::MAX => format!("--mark {value:#x}"),
        _ => format!("--mark {value:#x}/{mask:#x}"),
    }
}

pub fn tcp_flags_option(mask: u32, value: u32) -> String {
    let names = |bits| match &flag_names(bits, &TCP_FLAGS)[..] {
        [] => "NONE".into(),
        names => names.join(",").to_uppercase(),
    };
    format!("--tcp-flags {} {}", names(mask), names(value))
}

pub fn quoted(text: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-');
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.into();
    }
    let mut quoted = String::with_capacity(text.len() + 2);
    quoted.push('"');
    for letter in text.chars() {
        if matches!(letter, '\\' | '"' | '\'') {
            quoted.push('\\');
        }
        quoted.push(letter);
    }
    quoted + "\""
}

/// iptables-nft writes this target as a native `log`.
pub fn nflog_text(prefix: Option<&str>, group: u32) -> String {
    let mut words = vec!["-j NFLOG".to_owned()];
    words.extend(prefix.map(|prefix| format!("--nflog-prefix {}", quoted(prefix))));
    words.extend((group != 0).then(|| format!("--nflog-group {group}")));
    words.join(" ")
}
