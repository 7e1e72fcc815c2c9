//! Every cause needs a scenario that shows it, and a look-alike that must not.

use lab::scenario::Scenario;
use libtest_mimic::Trial;

pub const CAUSES: [&str; 47] = [
    "accept-queue-full",
    "asymmetric-return",
    "bpf-program-drop",
    "bridge-netfilter-off",
    "cidr-overlap",
    "conntrack-full",
    "conntrack-insert-failed",
    "conntrack-invalid",
    "conntrack-stale",
    "dns-loop",
    "dns-search-hijack",
    "dns-server-error",
    "dns-server-silent",
    "dns-upstream-unreachable",
    "dns-wrong-nameserver",
    "endpoint-unreachable",
    "firewall-drop",
    "forwarding-off",
    "hairpin-off",
    "intercepted-by-proxy",
    "ipvs-stale-destination",
    "kernel-feature-missing",
    "kube-proxy-not-syncing",
    "kubelet-config-invalid",
    "listener-wrong-address",
    "masquerade-missing",
    "mtu-blackhole",
    "neighbour-table-full",
    "network-policy-drop",
    "no-endpoints",
    "no-listener",
    "no-local-endpoints",
    "nodeport-wrong-address",
    "packet-dropped",
    "pod-cidr-duplicate",
    "pod-ended",
    "resolv-conf-missing",
    "route-missing",
    "rp-filter-drop",
    "service-port-undefined",
    "service-rules-missing",
    "tunnel-bad-checksum",
    "tunnel-stale-mac",
    "tunnel-wrong-peer",
    "udp-buffer-full",
    "unanswered-beyond-node",
    "underlay-loss",
];

pub fn test(scenarios: &[Scenario]) -> Trial {
    let expectations = || scenarios.iter().map(|scenario| &scenario.expectation);
    let mut gaps = Vec::new();
    for cause in CAUSES {
        if !expectations().any(|expected| expected.causes == [cause]) {
            gaps.push(format!("{cause} has no scenario"));
        }
        if !expectations().any(|expected| expected.resembles.contains(&cause)) {
            gaps.push(format!("{cause} has no look-alike"));
        }
    }
    let named =
        expectations().flat_map(|expected| expected.causes.iter().chain(&expected.resembles));
    let unknown = named.filter(|cause| !CAUSES.contains(cause));
    gaps.extend(unknown.map(|cause| format!("{cause} is not in the list of causes")));
    Trial::test(
        "coverage::every_cause_has_a_scenario_and_a_look_alike",
        move || {
            if gaps.is_empty() {
                Ok(())
            } else {
                Err(gaps.join("\n").into())
            }
        },
    )
}
