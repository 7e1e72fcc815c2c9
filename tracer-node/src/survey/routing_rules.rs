//! Reads `ip rule`s.

use std::io;

use ipnet::IpNet;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::rule::{self, RuleAttribute, RuleFlags, RuleMessage};
use tracer_model::node::{RoutingRule, RuleAction};

use super::link::dump;
use crate::platform::{Connection, abi};

/// Leaves out an IP family whose rules are those that it started with.
pub fn read_routing_rules(route: &Connection) -> Vec<RoutingRule> {
    // A kernel without policy routing has none to list.
    let messages = dump::<RuleMessage>(route, abi::RTM_GETRULE, 12)
        .inspect_err(|error: &io::Error| log::debug!("ip rule: {error}"));
    let rules = messages.into_iter().flatten().filter_map(rule_from);
    let (ipv6, ipv4): (Vec<_>, Vec<_>) = rules.partition(|rule| rule.ipv6);
    let families = [(false, ipv4), (true, ipv6)].into_iter();
    families
        .filter(|(ipv6, rules)| *rules != RoutingRule::initial(*ipv6))
        .flat_map(|(_, rules)| rules)
        .collect()
}

pub(super) fn rule_from(message: RuleMessage) -> Option<RoutingRule> {
    let header = message.header;
    let mut rule = RoutingRule {
        ipv6: match header.family {
            AddressFamily::Inet => false,
            AddressFamily::Inet6 => true,
            _ => return None,
        },
        inverted: header.flags.contains(RuleFlags::Invert),
        is_for_special_packets: header.tos != 0,
        ..RoutingRule::default()
    };
    let (mut table, mut target, mut mark, mut mask) = (header.table.into(), 0, 0, 0);
    for attribute in message.attributes {
        match attribute {
            RuleAttribute::Priority(priority) => rule.priority = priority,
            RuleAttribute::Source(address) => {
                rule.source = IpNet::new(address, header.src_len).ok()
            }
            RuleAttribute::Destination(address) => {
                rule.destination = IpNet::new(address, header.dst_len).ok()
            }
            RuleAttribute::Iifname(name) => rule.input = Some(name.into()),
            RuleAttribute::FwMark(value) => mark = value,
            RuleAttribute::FwMask(value) => mask = value,
            RuleAttribute::IpProtocol(protocol) => rule.protocol = Some(protocol.into()),
            RuleAttribute::SourcePortRange(it) => rule.source_ports = Some((it.start, it.end)),
            RuleAttribute::DestinationPortRange(it) => {
                rule.destination_ports = Some((it.start, it.end))
            }
            RuleAttribute::UidRange(it) => rule.users = Some((it.start, it.end)),
            RuleAttribute::SuppressPrefixLen(length) if length != u32::MAX => {
                rule.suppress_prefix_length = Some(length)
            }
            RuleAttribute::Oifname(_) | RuleAttribute::TunId(_) | RuleAttribute::L3MDev(true) => {
                rule.is_for_special_packets = true
            }
            RuleAttribute::Table(number) => table = number,
            RuleAttribute::Goto(priority) => target = priority,
            _ => {}
        }
    }
    rule.mark = (mask != 0).then_some((mark, mask));
    rule.action = match header.action {
        rule::RuleAction::ToTable => RuleAction::Lookup(table),
        rule::RuleAction::Goto => RuleAction::Goto(target),
        rule::RuleAction::Blackhole => RuleAction::Discard("blackhole".into()),
        rule::RuleAction::Unreachable => RuleAction::Discard("unreachable".into()),
        rule::RuleAction::Prohibit => RuleAction::Discard("prohibit".into()),
        _ => RuleAction::Nothing,
    };
    Some(rule)
}
