//! A file for each cause or family of causes.

pub mod bpf;
pub mod bridge;
pub mod conntrack;
pub mod controller;
pub mod dns_client;
pub mod dns_server;
pub mod fallback;
pub mod firewall;
mod firewall_fix;
pub mod kube_proxy;
pub mod kubelet;
pub mod listener;
pub mod mtu;
pub mod neighbour;
pub mod overlap;
pub mod policy;
pub mod proxy;
pub mod routing;
pub mod service;
pub mod stale;
pub mod tunnel;
pub mod untraced;

use super::case::Case;
use super::finding::Finding;

type Check = fn(&Case) -> Option<Finding>;

/// A reply came, and something is wrong all the same.
const DESPITE_A_REPLY: [Check; 2] = [dns_server::bad_answer, proxy::intercepted];

/// The first that fits wins, so the more specific come first.
const FOR_A_FAILURE: [Check; 27] = [
    bridge::netfilter_off,
    tunnel::other_hosts_frame,
    tunnel::bad_checksum,
    overlap::swallowed_host,
    stale::pinned_exchange,
    service::refused_by_kube_proxy,
    service::port_undefined,
    service::wrong_node_port_address,
    service::rules_missing,
    policy::denied,
    firewall::dropped,
    conntrack::full,
    conntrack::insert_failed,
    bpf::dropped,
    listener::missing,
    listener::overwhelmed,
    bridge::hairpin_off,
    routing::forwarding_off,
    routing::reverse_path,
    routing::no_route,
    routing::left_bare,
    neighbour::table_full,
    neighbour::unreachable,
    routing::unmasqueraded,
    dns_server::silent,
    fallback::refused_elsewhere,
    untraced::predicted,
];

pub fn explain(case: &Case) -> Option<Finding> {
    if case.exchange.is_midstream {
        return conntrack::invalid(case).or_else(|| firewall::cut_connection(case));
    }
    if case.fate.outcome.is_success() {
        return DESPITE_A_REPLY.iter().find_map(|check| check(case));
    }
    let finding = FOR_A_FAILURE
        .iter()
        .find_map(|check| check(case))
        .unwrap_or_else(|| fallback::last_seen(case));
    let root = dns_client::wrong_nameserver(case, &finding)
        .or_else(|| kube_proxy::behind(case.node, &finding))
        .or_else(|| dns_server::behind(case, &finding));
    Some(match root {
        Some(root) => root.behind(finding),
        None => finding,
    })
}
