//! The ipsets that iptables rules test.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::condition::Pattern;
use crate::text::{Redact, SetName};

pub type Ipsets = BTreeMap<SetName, Ipset>;

#[derive(Clone, Debug, PartialEq, Redact)]
pub enum Ipset {
    Keyed {
        parts: Vec<KeyPart>,
        /// By their first address, which a set of ports alone has as `0.0.0.0/0`.
        members: BTreeMap<IpNet, Vec<IpsetMember>>,
    },
    /// It holds what any of these holds.
    List(Vec<SetName>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Redact)]
pub enum KeyPart {
    Address,
    Port,
    ProtocolAndPort,
}

#[derive(Clone, Debug, Default, PartialEq, Redact)]
pub struct IpsetMember {
    /// A pattern for each field of its key but the first address.
    pub rest: Vec<Pattern>,
    /// `nomatch`: it takes its range out of a wider member's.
    pub is_exception: bool,
}

/// Which of the packet's ends a rule gives to one part of a set's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Redact)]
pub enum PacketEnd {
    Source,
    Destination,
}
