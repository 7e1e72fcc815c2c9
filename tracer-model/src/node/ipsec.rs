//! XFRM policies. States hold keys, so they are never read: the error counters speak for them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::routing_rule::RouteQuery;
use crate::text::{Phrase, Redact, Term, Text, hex, text};

#[derive(Clone, Debug, Default, PartialEq, Redact)]
pub struct Ipsec {
    pub policies: Vec<IpsecPolicy>,
    /// Those of `/proc/net/xfrm_stat` that are not zero.
    pub errors: BTreeMap<Term, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Redact)]
pub struct IpsecPolicy {
    /// `in`, `out` or `fwd`.
    pub direction: Term,
    pub priority: u32,
    pub source: IpNet,
    pub destination: IpNet,
    /// Zero takes any, here and in the ports.
    pub protocol: u8,
    pub source_port: u16,
    pub destination_port: u16,
    /// A value and a mask.
    pub mark: Option<(u32, u32)>,
    pub blocks: bool,
    /// Its packets must go through a state.
    pub encrypts: bool,
    /// The far end, in tunnel mode.
    pub peer: Option<IpAddr>,
}

impl Ipsec {
    pub fn policy_for(&self, direction: &str, packet: &RouteQuery) -> Option<&IpsecPolicy> {
        let (source, destination) = (packet.tuple.source, packet.tuple.destination);
        let takes = |policy: &&IpsecPolicy| {
            policy.direction == direction
                && policy.source.contains(&source.ip())
                && policy.destination.contains(&destination.ip())
                && [0, packet.protocol.number(source.ip())].contains(&policy.protocol)
                && [0, source.port()].contains(&policy.source_port)
                && [0, destination.port()].contains(&policy.destination_port)
                && (policy.mark).is_none_or(|(value, mask)| packet.mark & mask == value)
        };
        let fitting = self.policies.iter().filter(takes);
        fitting.min_by_key(|policy| policy.priority)
    }
}

/// Much as `ip xfrm policy` prints it.
impl Phrase for IpsecPolicy {
    fn add_to(&self, text: &mut Text) {
        let mark = (self.mark).map(|(value, mask)| text!(" mark {}/{}", hex(value), hex(mask)));
        text!(
            "src {} dst {} dir {}{} priority {}{mark}",
            self.source,
            self.destination,
            self.direction,
            self.blocks.then_some(" action block"),
            self.priority
        )
        .add_to(text);
    }
}
