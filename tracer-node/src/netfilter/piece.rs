//! What the decoders of both rule formats make and need.

use tracer_model::netfilter::{Condition, Step};
use tracer_model::text::Comment;

/// One match or statement of a rule.
#[derive(Default)]
pub struct Piece {
    /// In `nft` syntax. Empty where `nft` leaves it out as implied.
    pub nft: String,
    /// In `iptables-save` syntax, where that does not follow from the steps.
    pub iptables: Option<String>,
    pub steps: Vec<Step>,
    pub comment: Option<String>,
}

impl Piece {
    pub fn new(nft: impl Into<String>, steps: impl IntoIterator<Item = Step>) -> Self {
        Self {
            nft: nft.into(),
            steps: steps.into_iter().collect(),
            ..Self::default()
        }
    }

    pub fn condition(nft: impl Into<String>, condition: Condition) -> Self {
        Self::new(nft, [Step::If(condition)])
    }
}

/// Calico gives a rule two: its hash, and what it is for.
pub fn joined_comments(pieces: &[Piece], beside: Option<&str>) -> Option<Comment> {
    let comments = pieces.iter().filter_map(|piece| piece.comment.as_deref());
    let comments: Vec<_> = comments.chain(beside).collect();
    (!comments.is_empty()).then(|| comments.join("; ").into())
}

/// With no room to spare, since a large node keeps 100,000 of these.
pub fn steps_of(pieces: Vec<Piece>) -> Vec<Step> {
    let mut steps = Vec::with_capacity(pieces.iter().map(|piece| piece.steps.len()).sum());
    for mut piece in pieces {
        steps.append(&mut piece.steps);
    }
    steps
}

/// Finds the names of things that rules know by number.
#[derive(Clone, Copy)]
pub struct Names {
    pub interface: fn(u32) -> Option<String>,
    pub ipset: fn(u16) -> Option<String>,
}

/// The names of the flags that are set in `bits`.
pub fn flag_names<'a>(bits: u32, flags: &[(u32, &'a str)]) -> Vec<&'a str> {
    let set = flags.iter().filter(|(bit, _)| bits & bit != 0);
    set.map(|(_, name)| *name).collect()
}

pub fn name_of<'a>(number: u32, names: &[(u32, &'a str)]) -> Option<&'a str> {
    names
        .iter()
        .find(|(known, _)| *known == number)
        .map(|(_, name)| *name)
}

pub fn name_or_number(number: u32, names: &[(u32, &str)]) -> String {
    name_of(number, names).map_or_else(|| number.to_string(), String::from)
}

pub const PROTOCOLS: [(u32, &str); 13] = [
    (1, "icmp"),
    (2, "igmp"),
    (4, "ipencap"),
    (6, "tcp"),
    (17, "udp"),
    (41, "ipv6"),
    (47, "gre"),
    (50, "esp"),
    (51, "ah"),
    (58, "ipv6-icmp"),
    (112, "vrrp"),
    (132, "sctp"),
    (136, "udplite"),
];

pub const TCP_FLAGS: [(u32, &str); 8] = [
    (1, "fin"),
    (2, "syn"),
    (4, "rst"),
    (8, "psh"),
    (16, "ack"),
    (32, "urg"),
    (64, "ecn"),
    (128, "cwr"),
];
