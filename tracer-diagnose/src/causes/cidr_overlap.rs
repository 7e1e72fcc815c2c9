//! A real host lies inside the pod or Service range, so the cluster swallows its packets.

use std::net::IpAddr;

use ipnet::IpNet;
use tracer_model::net::Direction;
use tracer_model::node::{Forwarder, Node};
use tracer_model::text::{Text, text};

use crate::evidence::{Case, controller};
use crate::finding::{Cause, Checks, Confidence, Finding, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "cidr-overlap",
    manual: Manual {
        section: Section::OneNode,
        symptom: "One outside host, often the upstream resolver, cannot be reached from the \
            cluster.",
        evidence: "Its address lies inside the pod or Service range.",
        fix: "Move that range, which usually means rebuilding the cluster. Until then, use a host \
            outside it.",
    },
    rank: Rank::Addressing,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        node: Some(node),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let (node, address) = (case.node, case.exchange.server.ip());
    let is_foreign_drop = case
        .dropping_rule()
        .is_some_and(|rule| !controller::is_kube_proxys(rule));
    if case.direction() != Direction::Request || case.exchange.is_translated() || is_foreign_drop {
        return None;
    }
    let range = cluster_ranges(node).find(|(_, range)| range.contains(&address))?;
    let on_uplink =
        uplink_subnets(node).any(|subnet| subnet.contains(&address)) && !is_native(node, range.1);
    let what = match resolvers(node).contains(&address) {
        true => text!("The resolver {address}"),
        false if on_uplink && node.namespaces().all(|one| !one.owns(address)) => {
            text!("{address}, on the node's own network,")
        }
        false => return None,
    };
    Some(swallowed(what, range, |summary| {
        case.finding(&CAUSE, summary)
    }))
}

fn node(node: &Node) -> Option<Finding> {
    let ranges = || cluster_ranges(node).filter(|(_, range)| !is_native(node, *range));
    let of_resolver = resolvers(node).into_iter().find_map(|address| {
        let range = ranges().find(|(_, range)| range.contains(&address))?;
        Some((text!("The resolver {address}"), range))
    });
    let of_subnet = |subnet: IpNet| {
        let range =
            ranges().find(|(_, range)| range.contains(&subnet.addr()) || subnet.contains(range))?;
        Some((text!("Part of the node's own network, {subnet},"), range))
    };
    let (what, range) = of_resolver.or_else(|| uplink_subnets(node).find_map(of_subnet))?;
    Some(swallowed(what, range, |summary| {
        Finding::on_node(node, &CAUSE, summary)
    }))
}

fn swallowed(
    what: Text,
    (kind, range): (&'static str, IpNet),
    start: impl FnOnce(Text) -> Finding,
) -> Finding {
    let summary = text!(
        "{what} lies inside the cluster's {kind} range {range}, so packets for it do not reach it."
    );
    start(summary).at_most(Confidence::Likely).about(Subject::Range(range)).fix(text!(
        "Move the {kind} range off addresses that the network uses, which usually means rebuilding the \
         cluster. Until then, use a host outside {range}."
    ))
}

/// The resolvers that the node and the cluster's DNS rely on, which ought to be real hosts.
fn resolvers(node: &Node) -> Vec<IpAddr> {
    let handed = node
        .kubernetes
        .kubelet
        .iter()
        .filter_map(|kubelet| kubelet.resolv_conf.as_ref()?.contents.as_ref());
    let of_servers = node.dns_pods().filter_map(|pod| pod.resolv_conf.as_ref());
    let files = node
        .host
        .resolv_conf
        .iter()
        .chain(handed)
        .chain(of_servers)
        .filter(|file| file.cluster_domain().is_none());
    let forwarders = node
        .kubernetes
        .dns_servers
        .iter()
        .flat_map(|server| server.forwarders.iter().flatten());
    let forwarders = forwarders.filter_map(|forwarder| match forwarder {
        Forwarder::Address(address) => Some(address.ip()),
        Forwarder::File(_) => None,
    });
    let is_the_clusters = |address: &IpAddr| {
        node.namespaces().any(|namespace| namespace.owns(*address))
            || node.kubelet_dns().contains(address)
            || node.services().ports.iter().any(|port| {
                port.address.ip() == *address
                    || port.endpoints.iter().any(|one| one.ip() == *address)
            })
    };
    files
        .flat_map(|file| file.nameservers.iter().copied())
        .chain(forwarders)
        .filter(|address| !is_the_clusters(address))
        .collect()
}

fn cluster_ranges(node: &Node) -> impl Iterator<Item = (&'static str, IpNet)> {
    node.service_ranges()
        .map(|range| ("Service", range))
        .chain(node.pod_ranges().map(|range| ("pod", range)))
}

fn uplink_subnets(node: &Node) -> impl Iterator<Item = IpNet> {
    let addresses = node
        .host
        .uplinks()
        .filter_map(|index| node.host.link(index))
        .flat_map(|link| &link.addresses);
    addresses
        .filter(|address| !tracer_model::net::is_link_local(address.addr()))
        .map(IpNet::trunc)
}

/// Cloud CNIs give pods addresses from the nodes' own network on purpose, and use no bridge.
fn is_native(node: &Node, range: IpNet) -> bool {
    let has_own_subnet = node.local_pod_subnets().next().is_some()
        || node
            .host
            .links
            .iter()
            .any(|link| link.is_tunnel() && link.up);
    !has_own_subnet && node.service_ranges().all(|service| service != range)
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn an_unanswered_resolver_inside_the_pod_range_makes_it_likely() {
        let mut node = TestNode::a();
        node.kube_proxy().pod_ranges.push(range("198.51.100.0/24"));
        node.query_for(OUTSIDE_NAME, NODE_A, RESOLVER).leaves();
        node.verdict()
            .assert_cause(&CAUSE, Likely)
            .about(Subject::Range(range("198.51.100.0/24")));
    }

    #[test]
    fn an_unanswered_resolver_outside_the_clusters_ranges_is_not_this() {
        let mut node = TestNode::a();
        node.query_for(OUTSIDE_NAME, NODE_A, RESOLVER).leaves();
        node.verdict()
            .assert_cause(&unanswered_beyond_node::CAUSE, Possible);
    }

    #[test]
    fn a_pod_range_that_covers_the_nodes_network_makes_it_likely() {
        let mut node = TestNode::a();
        node.kube_proxy().pod_ranges.push(range("192.0.2.0/24"));
        node.verdict()
            .assert_cause(&CAUSE, Likely)
            .about(Subject::Range(range("192.0.2.0/24")));
    }

    #[test]
    fn routed_pods_may_have_addresses_from_the_nodes_network() {
        let mut node = TestNode::a().routed();
        node.kube_proxy().pod_ranges.push(range("192.0.2.0/24"));
        node.verdict().assert_healthy();
    }
}
