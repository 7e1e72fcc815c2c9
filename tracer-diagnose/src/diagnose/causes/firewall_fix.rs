//! Commands that let the dropped traffic through, and no more than that.
//!
//! They add a rule rather than remove one, since the rule at fault may guard other things too.

use ipnet::IpNet;
use tracer_model::net::{Direction, Family, Hook, Protocol};
use tracer_model::netfilter::{Backend, Rule};
use tracer_model::node::Node;
use tracer_model::text::sorted_set;

use crate::diagnose::case::Case;
use crate::diagnose::decision::Decision;
use crate::diagnose::shell::{Change, command};

const COMMENT: &str = "nettrace";

/// Traffic to accept. An empty list of addresses stands for any.
#[derive(Clone, Default)]
struct Allowance {
    sources: Vec<String>,
    destinations: Vec<String>,
    /// The protocol, "sport" or "dport", and the port.
    port: Option<(Protocol, &'static str, u16)>,
    bridge: Option<String>,
    ipv6: bool,
}

/// The caller has made sure that no controller decided.
pub fn accept(case: &Case, decision: &Decision) -> Vec<Option<Change>> {
    let (Some(rule), Some(event)) = (&decision.rule, case.last()) else {
        return Vec::new();
    };
    let is_policy = rule.position.is_none();
    let tuple = event.outermost();
    let (client, server) = match (case.direction(), event.tunnel) {
        (Direction::Reply, None) => (tuple.destination, tuple.source),
        _ => (tuple.source, tuple.destination),
    };
    let subnet = case
        .node
        .local_pod_subnets()
        .find(|subnet| subnet.contains(&client.ip()));
    let clients = vec![subnet.unwrap_or(IpNet::from(client.ip())).to_string()];
    let any = Allowance {
        ipv6: client.is_ipv6(),
        ..Allowance::default()
    };

    // A node must forward for its pods, so there the whole pod subnet is the narrow choice.
    if is_policy && decision.hook == Some(Hook::Forward) && case.node.is_pod_address(client.ip()) {
        let (from, to) = (
            Allowance {
                sources: clients.clone(),
                ..any.clone()
            },
            Allowance {
                destinations: clients,
                ..any
            },
        );
        return vec![from.change(rule), to.change(rule)];
    }

    let endpoints = case
        .node
        .endpoints(case.exchange.protocol, case.exchange.server);
    let peers = endpoints
        .iter()
        .filter(|_| endpoints.contains(&server) && endpoints.len() <= 8);
    let servers = sorted_set(peers.chain([&server]).map(|one| one.ip().to_string()))
        .into_iter()
        .collect();
    let (allowance, end) = match (case.direction(), event.tunnel) {
        (Direction::Reply, None) => (
            Allowance {
                sources: servers,
                destinations: clients,
                ..any
            },
            "sport",
        ),
        _ => (
            Allowance {
                sources: clients,
                destinations: servers,
                ..any
            },
            "dport",
        ),
    };
    let protocols = match event.tunnel {
        Some(outer) if outer.destination.port() == 0 => return Vec::new(),
        Some(_) => vec![Protocol::Udp],
        None if case.exchange.is_dns() => vec![Protocol::Udp, Protocol::Tcp],
        None => vec![case.exchange.protocol],
    };
    let for_protocol = |protocol| {
        Allowance {
            port: Some((protocol, end, server.port())),
            ..allowance.clone()
        }
        .change(rule)
    };
    protocols.into_iter().map(for_protocol).collect()
}

/// Accepts what stays on one bridge, just ahead of a dropping policy.
pub fn accept_within_bridge(node: &Node, policy: &Rule, bridge: &str) -> Option<Change> {
    if super::controller::sign(node, &node.host, policy).is_some() {
        return None;
    }
    let allowance = Allowance {
        bridge: Some(bridge.to_owned()),
        ipv6: policy.family == Family::Ip6,
        ..Allowance::default()
    };
    allowance
        .change(policy)
        .filter(|_| policy.position.is_none() && policy.table != "firewalld")
}

impl Allowance {
    /// Adds the accepting rule before `rule`, or last in the chain if `rule` is its policy.
    fn change(&self, rule: &Rule) -> Option<Change> {
        match rule.backend {
            Backend::Nftables => self.with_nft(rule),
            Backend::IptablesNft | Backend::IptablesLegacy => self.with_iptables(rule),
        }
    }

    fn with_iptables(&self, rule: &Rule) -> Option<Change> {
        if !matches!(rule.family, Family::Ip | Family::Ip6) {
            return None;
        }
        let program = rule
            .backend
            .to_string()
            .replace("iptables", if self.ipv6 { "ip6tables" } else { "iptables" });
        let mut matches = Vec::new();
        for (flag, addresses) in [("-s", &self.sources), ("-d", &self.destinations)] {
            matches.extend(
                [flag.to_owned(), addresses.join(",")]
                    .into_iter()
                    .filter(|_| !addresses.is_empty()),
            );
        }
        if let Some(bridge) = &self.bridge {
            matches.extend(["-i", bridge, "-o", bridge].map(str::to_owned));
        }
        if let Some((protocol, end, port)) = self.port {
            matches.extend([
                "-p".to_owned(),
                protocol.to_string(),
                format!("--{end}"),
                port.to_string(),
            ]);
        }
        let table = if rule.table == "filter" {
            vec![]
        } else {
            vec!["-t", &rule.table]
        };
        let position = rule.position.map(|position| position.to_string());
        let add = position
            .as_deref()
            .map_or(vec!["-A", &rule.chain], |position| {
                vec!["-I", &rule.chain, position]
            });
        let matches: Vec<_> = matches
            .iter()
            .map(String::as_str)
            .chain(["-j", "ACCEPT"])
            .collect();
        let words =
            |action: &[&'_ str]| command(&[&[&*program], &table[..], action, &matches].concat());
        Some(Change {
            apply: words(&add)?,
            undo: words(&["-D", &rule.chain]),
        })
    }

    fn with_nft(&self, rule: &Rule) -> Option<Change> {
        // nft joins its arguments and parses them again, so quoting for the shell is not enough.
        let is_plain = |name: &str| {
            name.chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        };
        if ![&rule.table, &rule.chain]
            .into_iter()
            .chain(&self.bridge)
            .all(|name| is_plain(name))
        {
            return None;
        }
        let ip = if self.ipv6 { "ip6" } else { "ip" };
        let mut matches = String::new();
        for (field, addresses) in [("saddr", &self.sources), ("daddr", &self.destinations)] {
            matches += &match &addresses[..] {
                [] => String::new(),
                [one] => format!("{ip} {field} {one} "),
                several => format!("{ip} {field} {{{}}} ", several.join(",")),
            };
        }
        if let Some(bridge) = &self.bridge {
            matches += &format!("iifname {bridge} oifname {bridge} ");
        }
        let mut comment = COMMENT.to_owned();
        if let Some((protocol, end, port)) = self.port {
            matches += &format!("{protocol} {end} {port} ");
            comment += &format!("-{protocol}-{port}");
        }
        let chain = format!("{} {} {}", rule.family, rule.table, rule.chain);
        let add = rule.handle.map_or(format!("add rule {chain}"), |handle| {
            format!("insert rule {chain} position {handle}")
        });
        let handle =
            format!("$(nft -a list chain {chain} | awk '/\"{comment}\"/ {{print $NF; exit}}')");
        Some(Change {
            apply: command(
                &format!("nft {add} {matches}accept comment {comment}")
                    .split(' ')
                    .collect::<Vec<_>>(),
            )?,
            undo: Some(format!("nft delete rule {chain} handle {handle}")),
        })
    }
}
