//! What is odd about a node but hurt no packet.

use tracer_model::netfilter::{Backend, Verdict};
use tracer_model::node::{BridgeNetfilter, Link, Node};
use tracer_model::text::{count, list, sorted_set};

const PRESSURE_PERCENT: u64 = 80;

/// `thorough` adds what only matters to someone checking the whole node.
pub fn node_notes(node: &Node, thorough: bool) -> Vec<String> {
    let mut notes = node.gaps.clone();
    notes.extend(table_pressure(node));
    notes.extend(datapath(node));
    if thorough {
        notes.extend(both_iptables(node));
        notes.extend(bridge_netfilter(node));
        notes.extend(dropping_forward_policy(node));
        notes.extend(kubernetes(node));
        notes.extend(resolver_files(node));
        notes.extend(super::causes::stale::notes(node, &node.dns_service(), &[]));
        notes.extend(super::causes::kubelet::dns_loop_note(node));
    }
    notes
}

fn table_pressure(node: &Node) -> Vec<String> {
    let conntrack = node
        .conntrack
        .iter()
        .map(|table| ("conntrack", table.count, table.max));
    let neighbours = node.neighbour_tables.iter();
    let neighbours = neighbours.map(|table| {
        (
            if table.ipv6 { "IPv6 neighbour" } else { "ARP" },
            table.entries.into(),
            table.limit.into(),
        )
    });
    let pressed = conntrack.chain(neighbours).filter(|(_, used, limit)| {
        *limit > 0 && used.saturating_mul(100) >= limit.saturating_mul(PRESSURE_PERCENT)
    });
    pressed
        .map(|(name, used, limit)| {
            format!("The {name} table holds {used} entries, with a limit of {limit}.")
        })
        .collect()
}

fn datapath(node: &Node) -> Option<String> {
    let who = node.kubernetes.datapath.as_deref().unwrap_or("eBPF");
    (node.services().mode.is_none() && node.kubernetes.datapath.is_some()).then(|| {
        format!("{who} handles Services here. nettrace follows the addresses that it translates to, but cannot list its endpoints or see its policies.")
    })
}

/// Whether `doctor` would count rules, or look among all endpoints for one on a bridge.
pub fn needs_every_service(node: &Node) -> bool {
    both_iptables(node).is_some() || bridge_netfilter(node).is_some()
}

fn both_iptables(node: &Node) -> Option<String> {
    let rules_in = |backend| {
        node.host
            .rules
            .chains()
            .filter(|chain| chain.backend == backend)
            .map(|chain| chain.rules)
            .sum::<usize>()
    };
    let (nft, legacy) = (
        rules_in(Backend::IptablesNft),
        rules_in(Backend::IptablesLegacy),
    );
    (nft > 0 && legacy > 0).then(|| {
        format!("Both iptables backends are in use: iptables-nft has {} and iptables-legacy {legacy}. Packets pass through both, and `iptables -S` shows only one.", count(nft, "rule"))
    })
}

fn bridge_netfilter(node: &Node) -> Option<String> {
    let is_off = |bridge: &&Link| {
        let mut used = bridge
            .addresses
            .iter()
            .map(|address| address.addr())
            .filter(|address| !tracer_model::net::is_link_local(*address));
        used.any(|address| node.bridge_netfilter(bridge, address.is_ipv6()) != BridgeNetfilter::On)
    };
    let bridge = node
        .pod_bridges()
        .find(is_off)
        .filter(|_| super::causes::bridge::netfilter_off_on(node).is_none())?;
    Some(format!(
        "Bridge netfilter is off. A Service will fail once one of its pods shares {} with a client.",
        bridge.name
    ))
}

fn dropping_forward_policy(node: &Node) -> Vec<String> {
    let rules = &node.host.rules;
    let forward = rules.chains().filter(|chain| {
        chain.backend != Backend::IptablesLegacy
            && rules.hook_of(chain.family, chain.table, chain.name)
                == Some(tracer_model::net::Hook::Forward)
    });
    let policies = forward.filter_map(|chain| rules.policy(chain.family, chain.table, chain.name));
    let dropping = policies.filter(|policy| policy.verdict == Some(Verdict::Drop));
    dropping.map(|policy| format!("Chain {} of {} {} drops what no rule accepts; `nettrace dns` shows whether pods get through.", policy.chain, policy.family, policy.table)).collect()
}

fn kubernetes(node: &Node) -> Vec<String> {
    let Some(kubelet) = &node.kubernetes.kubelet else {
        return vec![
            "No kubelet or kubelet configuration was found, so its DNS settings were not checked."
                .to_owned(),
        ];
    };
    let stopped = (!kubelet.running)
        .then(|| "kubelet is not running; its settings were read from its files.".to_owned());
    let failures = node
        .kubernetes
        .kube_proxy
        .as_ref()
        .and_then(|proxy| proxy.sync_failures)
        .filter(|failures| *failures > 0);
    let failures = failures.map(|failures| {
        format!(
            "kube-proxy has had {} since it started.",
            count(failures, "failed sync")
        )
    });
    stopped
        .into_iter()
        .chain(kubelet.problems.iter().cloned())
        .chain(failures)
        .collect()
}

fn resolver_files(node: &Node) -> Vec<String> {
    let files = || {
        node.namespaces()
            .filter_map(|namespace| Some((namespace, namespace.resolv_conf.as_ref()?)))
    };
    let remarks = sorted_set(files().flat_map(|(_, file)| &file.remarks));
    let mut notes: Vec<_> = remarks
        .into_iter()
        .map(|remark| {
            let owners = files()
                .filter(|(_, file)| file.remarks.contains(remark))
                .map(|(namespace, _)| &namespace.name);
            format!("resolv.conf of {}: {remark}", list(owners))
        })
        .collect();
    let expected = [&node.dns_service()[..], node.kubelet_dns()].concat();
    let strays = files().filter(|(_, file)| {
        file.cluster_domain().is_some()
            && file
                .nameservers
                .first()
                .is_some_and(|first| !expected.contains(first))
    });
    let strays: Vec<_> = strays.map(|(namespace, _)| &namespace.name).collect();
    if !expected.is_empty() && !strays.is_empty() {
        notes.push(format!(
            "The nameserver of {} is not the cluster's; `nettrace dns --pod` tests it.",
            list(strays)
        ));
    }
    notes
}
