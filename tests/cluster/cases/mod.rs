//! The tests, in the order that changes the cluster least between them.

mod everyday;
mod fleet;
mod harness;
mod reports;

use anyhow::Result;
use lab::proxy::Mode;

use crate::cluster::Cluster;

const MODES: [Mode; 3] = [Mode::Nftables, Mode::IptablesNft, Mode::IptablesLegacy];

/// These run in every mode even without the full matrix.
const READ_THE_RULES: [&str; 3] = ["dns_picks_real_pods", "node_port", "doctor_is_content"];

type Body = fn(&mut Cluster) -> Result<()>;

pub struct Case {
    pub name: String,
    pub mode: Mode,
    pub body: Body,
}

pub fn all() -> Vec<Case> {
    if std::env::var_os("NETTRACE_CLUSTER_BENCH").is_some() {
        return vec![Case {
            name: "bench_check".to_owned(),
            mode: MODES[0],
            body: fleet::checking::bench::run,
        }];
    }
    let once: [(&str, Body); 6] = [
        ("harness_never_skips", harness::never_skips),
        ("report_5_resolv_conf_missing", reports::resolv_conf_missing),
        ("outside_name", everyday::outside_name),
        ("from_a_debug_pod", everyday::from_a_debug_pod),
        ("coredns_cut_off_from_the_api", reports::coredns_cut_off),
        ("report_4_dns_loop", reports::dns_loop),
    ];
    let in_each_mode: [(&str, Body); 9] = [
        ("dns_picks_real_pods", everyday::dns_picks_real_pods),
        ("named_pod", everyday::named_pod),
        ("node_port", everyday::node_port),
        ("doctor_is_content", everyday::doctor_is_content),
        (
            "report_6_health_check_fails_on_a_good_path",
            reports::health_check_fails,
        ),
        (
            "report_1_bridge_netfilter_off",
            reports::bridge_netfilter_off,
        ),
        ("host_network_pod", everyday::host_network_pod),
        (
            "no_false_alarm_under_traffic",
            everyday::no_false_alarm_under_traffic,
        ),
        (
            "report_3_kube_proxy_not_syncing",
            reports::kube_proxy_not_syncing,
        ),
    ];
    let mut cases = Vec::new();
    let is_full = std::env::var("NETTRACE_LAB_MATRIX").is_ok_and(|matrix| matrix == "full");
    let slow = fleet::checking::SLOW.into_iter().filter(|_| is_full);
    for (name, body) in (fleet::checking::ALL.into_iter().chain(slow))
        .chain(fleet::ALL)
        .chain(fleet::installing::ALL)
        .chain(once)
    {
        cases.push(Case {
            name: name.to_owned(),
            mode: MODES[0],
            body,
        });
    }
    for mode in MODES {
        let is_wanted =
            |(name, _): &(&str, _)| is_full || mode == MODES[0] || READ_THE_RULES.contains(name);
        for (name, body) in in_each_mode.into_iter().filter(is_wanted) {
            cases.push(Case {
                name: format!("{name}/{}", mode.name()),
                mode,
                body,
            });
        }
    }
    cases
}
