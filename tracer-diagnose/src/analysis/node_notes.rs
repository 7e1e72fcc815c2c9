//! What is odd about a node but hurt no packet.

use tracer_model::netfilter::{Backend, Verdict};
use tracer_model::node::Node;
use tracer_model::text::{Text, count, list, sorted_set, text};

use crate::causes::bridge_netfilter_off;
use crate::evidence::flows;
use crate::ranking::warnings;

const PRESSURE_PERCENT: u64 = 80;

/// `thorough` adds what only matters to someone checking the whole node.
pub fn node_notes(node: &Node, thorough: bool) -> Vec<Text> {
    let mut notes = node.gaps.clone();
    notes.extend(table_pressure(node));
    notes.extend(datapath(node));
    if thorough {
        notes.extend(both_iptables(node));
        notes.extend(warnings(node));
        notes.extend(dropping_forward_policy(node));
        notes.extend(kubernetes(node));
        notes.extend(resolver_files(node));
        notes.extend(flows::notes(node, &node.dns_service(), &[]));
    }
    notes
}

fn table_pressure(node: &Node) -> Vec<Text> {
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
            text!("The {name} table holds {used} entries, with a limit of {limit}.")
        })
        .collect()
}

fn datapath(node: &Node) -> Option<Text> {
    let who = node.kubernetes.datapath.as_ref()?;
    (!node.services().are_known() && node.ebpf_datapath.is_none()).then(|| {
        text!("{who} handles Services here. nettrace follows the addresses that it translates to, but cannot list its endpoints or see its policies.")
    })
}

/// Whether `doctor` would count rules, or look among all endpoints for one on a bridge.
pub fn needs_every_service(node: &Node) -> bool {
    both_iptables(node).is_some() || bridge_netfilter_off::note(node).is_some()
}

fn both_iptables(node: &Node) -> Option<Text> {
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
        text!("Both iptables backends are in use: iptables-nft has {} and iptables-legacy {legacy}. Packets pass through both, and `iptables -S` shows only one.", count(nft, "rule"))
    })
}

fn dropping_forward_policy(node: &Node) -> Vec<Text> {
    let rules = &node.host.rules;
    let forward = rules.chains().filter(|chain| {
        chain.backend != Backend::IptablesLegacy
            && rules.hook_of(chain.family, chain.table, chain.name)
                == Some(tracer_model::net::Hook::Forward)
    });
    let policies = forward.filter_map(|chain| rules.policy(chain.family, chain.table, chain.name));
    let dropping = policies.filter(|policy| policy.verdict == Some(Verdict::Drop));
    dropping.map(|policy| text!("Chain {} of {} {} drops what no rule accepts; `nettrace dns` shows whether pods get through.", policy.chain, policy.family, policy.table)).collect()
}

fn kubernetes(node: &Node) -> Vec<Text> {
    let Some(kubelet) = &node.kubernetes.kubelet else {
        return vec![text!(
            "No kubelet or kubelet configuration was found, so its DNS settings were not checked."
        )];
    };
    let stopped = (!kubelet.running)
        .then(|| text!("kubelet is not running; its settings were read from its files."));
    let failures = node
        .kubernetes
        .kube_proxy
        .as_ref()
        .and_then(|proxy| proxy.sync_failures)
        .filter(|failures| *failures > 0);
    let failures = failures.map(|failures| {
        text!(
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

fn resolver_files(node: &Node) -> Vec<Text> {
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
            text!("resolv.conf of {}: {remark}", list(owners))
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
        notes.push(text!(
            "The nameserver of {} is not the cluster's; `nettrace dns --pod` tests it.",
            list(strays)
        ));
    }
    notes
}
