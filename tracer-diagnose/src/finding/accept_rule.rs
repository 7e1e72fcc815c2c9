//! Commands that let the dropped traffic through, and no more than that.
//!
//! They add a rule rather than remove one, since the rule at fault may guard other things too.

use ipnet::IpNet;
use tracer_model::net::{Direction, Family, Hook, Protocol};
use tracer_model::netfilter::{Backend, Rule};
use tracer_model::node::Node;
use tracer_model::text::{InterfaceName, Text, joined, sorted_set, text};

use super::shell::{Change, command, words};
use crate::evidence::{Case, Decision, controller};

/// An empty list of addresses stands for any.
#[derive(Clone, Default)]
struct Traffic {
    sources: Vec<Text>,
    destinations: Vec<Text>,
    /// The protocol, "sport" or "dport", and the port.
    port: Option<(Protocol, &'static str, u16)>,
    bridge: Option<InterfaceName>,
    ipv6: bool,
}

/// The caller has made sure that no controller decided.
pub fn accept(case: &Case, decision: &Decision) -> Vec<Option<Change>> {
    let (Some(rule), Some(event)) = (&decision.rule, case.last()) else {
        return Vec::new();
    };
    let (node, exchange, tuple) = (case.node, case.exchange, event.outermost());
    let is_a_bare_reply = case.direction() == Direction::Reply && event.tunnel.is_none();
    let (client, server) = match is_a_bare_reply {
        true => (tuple.destination, tuple.source),
        false => (tuple.source, tuple.destination),
    };
    let subnet = node
        .local_pod_subnets()
        .find(|subnet| subnet.contains(&client.ip()));
    let clients = words![subnet.unwrap_or(IpNet::from(client.ip()))];
    let between = |sources, destinations| Traffic {
        sources,
        destinations,
        ipv6: client.is_ipv6(),
        ..Traffic::default()
    };

    // A node must forward for its pods, so there the whole pod subnet is the narrow choice.
    let is_policy = rule.position.is_none();
    if is_policy && decision.hook == Some(Hook::Forward) && node.is_pod_address(client.ip()) {
        let both_ways = [
            between(clients.clone(), Vec::new()),
            between(Vec::new(), clients),
        ];
        return both_ways
            .iter()
            .map(|traffic| traffic.accept(rule))
            .collect();
    }

    let endpoints = node.endpoints(exchange.protocol, exchange.server);
    let peers = endpoints
        .iter()
        .filter(|_| endpoints.contains(&server) && endpoints.len() <= 8);
    let servers = Vec::from_iter(sorted_set(
        peers.chain([&server]).map(|one| text!("{}", one.ip())),
    ));
    let (traffic, end) = match is_a_bare_reply {
        true => (between(servers, clients), "sport"),
        false => (between(clients, servers), "dport"),
    };
    let protocols = match event.tunnel {
        Some(outer) if outer.destination.port() == 0 => return Vec::new(),
        Some(_) => vec![Protocol::Udp],
        None if exchange.is_dns() => vec![Protocol::Udp, Protocol::Tcp],
        None => vec![exchange.protocol],
    };
    let for_protocol = |protocol| {
        let port = Some((protocol, end, server.port()));
        Traffic {
            port,
            ..traffic.clone()
        }
        .accept(rule)
    };
    protocols.into_iter().map(for_protocol).collect()
}

/// Accepts what stays on one bridge, just ahead of a dropping policy.
pub fn accept_within_bridge(node: &Node, policy: &Rule, bridge: &InterfaceName) -> Option<Change> {
    if controller::sign(node, &node.host, policy).is_some() {
        return None;
    }
    let traffic = Traffic {
        bridge: Some(bridge.clone()),
        ipv6: policy.family == Family::Ip6,
        ..Traffic::default()
    };
    traffic
        .accept(policy)
        .filter(|_| policy.position.is_none() && policy.table != "firewalld")
}

/// The start of a command on the rule's own table.
pub fn iptables_for(rule: &Rule) -> Option<Vec<Text>> {
    let version = match rule.family {
        Family::Ip => "",
        Family::Ip6 => "6",
        _ => return None,
    };
    let backend = match rule.backend {
        Backend::IptablesLegacy => "legacy",
        _ => "nft",
    };
    let mut program = words![text!("ip{version}tables-{backend}")];
    if rule.table != "filter" {
        program.extend(words!["-t", rule.table]);
    }
    Some(program)
}

impl Traffic {
    /// Adds the accepting rule before `rule`, or last in the chain if `rule` is its policy.
    fn accept(&self, rule: &Rule) -> Option<Change> {
        match rule.backend {
            Backend::Nftables => self.with_nft(rule),
            Backend::IptablesNft | Backend::IptablesLegacy => self.with_iptables(rule),
        }
    }

    fn with_iptables(&self, rule: &Rule) -> Option<Change> {
        let program = iptables_for(rule)?;
        let mut matches = Vec::new();
        for (flag, addresses) in [("-s", &self.sources), ("-d", &self.destinations)] {
            if !addresses.is_empty() {
                matches.extend(words![flag, joined(addresses, ",")]);
            }
        }
        if let Some(bridge) = &self.bridge {
            matches.extend(words!["-i", bridge, "-o", bridge]);
        }
        if let Some((protocol, end, port)) = self.port {
            matches.extend(words!["-p", protocol, text!("--{end}"), port]);
        }
        matches.extend(words!["-j", "ACCEPT"]);
        let add = match rule.position {
            Some(position) => words!["-I", rule.chain, position],
            None => words!["-A", rule.chain],
        };
        let with = |action: Vec<Text>| [&program[..], &action, &matches].concat();
        Change::new(&with(add), &with(words!["-D", rule.chain]))
    }

    fn with_nft(&self, rule: &Rule) -> Option<Change> {
        // nft joins its arguments and parses them again, so quoting for the shell is not enough.
        let is_plain = |name: &str| {
            name.chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        };
        if ![&*rule.table, &rule.chain]
            .into_iter()
            .chain(self.bridge.as_deref())
            .all(is_plain)
        {
            return None;
        }
        let chain = words![rule.family, rule.table, rule.chain];
        let mut add = match rule.handle {
            Some(handle) => [
                words!["nft", "insert", "rule"],
                chain.clone(),
                words!["position", handle],
            ]
            .concat(),
            None => [words!["nft", "add", "rule"], chain.clone()].concat(),
        };
        let ip = if self.ipv6 { "ip6" } else { "ip" };
        for (field, addresses) in [("saddr", &self.sources), ("daddr", &self.destinations)] {
            add.extend(match &addresses[..] {
                [] => Vec::new(),
                [one] => words![ip, field, one],
                several => words![ip, field, text!("{}{}}", "{", joined(several, ","))],
            });
        }
        if let Some(bridge) = &self.bridge {
            add.extend(words!["iifname", bridge, "oifname", bridge]);
        }
        let mut comment = text!("nettrace");
        if let Some((protocol, end, port)) = self.port {
            add.extend(words![protocol, end, port]);
            comment = text!("{comment}-{protocol}-{port}");
        }
        add.extend(words!["accept", "comment", comment]);
        let (chain, print_handle) = (joined(chain, " "), "{print $NF; exit}");
        Some(Change {
            apply: command(&add)?,
            undo: Some(text!(
                "nft delete rule {chain} handle $(nft -a list chain {chain} | awk '/\"{comment}\"/ {print_handle}')"
            )),
        })
    }
}
