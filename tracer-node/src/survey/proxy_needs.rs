//! Which mode kube-proxy is trying to run in, and whether this kernel lets it.

use tracer_model::netfilter::{Backend, ProxyMode};
use tracer_model::node::Node;

use crate::netfilter::missing_features;

const EITHER_IPTABLES: [ProxyMode; 2] = [ProxyMode::IptablesNft, ProxyMode::IptablesLegacy];
/// kubelet makes these with the host's iptables, and kube-proxy's image follows them.
const HINT_CHAINS: [&str; 2] = ["KUBE-IPTABLES-HINT", "KUBE-KUBELET-CANARY"];

pub(super) fn add_missing_features(node: &mut Node) {
    let Some(mode) = node
        .kubernetes
        .kube_proxy
        .as_ref()
        .and_then(|proxy| proxy.mode.as_deref())
    else {
        return;
    };
    let iptables = iptables_modes(node);
    let (wanted, other) = match mode {
        "nftables" => (vec![ProxyMode::Nftables], iptables),
        "ipvs" => (vec![ProxyMode::Ipvs], iptables),
        _ => (iptables, vec![ProxyMode::Nftables]),
    };
    // Rules that it did write prove its mode to work.
    let services = node.services();
    let has_endpoints = services.ports.iter().any(|port| !port.endpoints.is_empty());
    if has_endpoints && services.mode.is_some_and(|mode| wanted.contains(&mode)) {
        return;
    }
    node.missing_features = missing_features(&wanted);
    node.lacks_the_other_mode =
        !node.missing_features.is_empty() && !missing_features(&other).is_empty();
}

/// The backends that iptables mode may use here.
fn iptables_modes(node: &Node) -> Vec<ProxyMode> {
    let in_use = node
        .services()
        .mode
        .filter(|mode| EITHER_IPTABLES.contains(mode));
    let hints =
        (node.host.rules.chains()).filter(|chain| HINT_CHAINS.contains(&chain.name.as_str()));
    let is_legacy = hints.map(|chain| chain.backend == Backend::IptablesLegacy);
    let hinted = is_legacy
        .min()
        .map(|is_legacy| EITHER_IPTABLES[usize::from(is_legacy)]);
    in_use
        .or(hinted)
        .map_or(EITHER_IPTABLES.to_vec(), |mode| vec![mode])
}
