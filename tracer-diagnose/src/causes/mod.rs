//! The registry of causes, each of which is one file. The manual, the schema and the test that
//! each has a scenario follow from it.

use crate::finding::Cause;

/// rustfmt does not follow modules through a macro, so `cargo xtask fmt` names their files.
macro_rules! register {
    ($($cause:ident,)+) => {
        $(pub mod $cause;)+

        /// In the manual's order, which also settles ties within a rank.
        pub static ALL: &[&Cause] = &[$(&$cause::CAUSE),+];
    };
}

register! {
    bridge_netfilter_off,
    kernel_feature_missing,
    kube_proxy_not_syncing,
    no_endpoints,
    no_local_endpoints,
    service_port_undefined,
    nodeport_wrong_address,
        service_rules_missing,
    host_port_stale,
    service_hijacked,
    host_port_missing,
    no_listener,
    listener_wrong_address,
    accept_queue_full,
    connection_reset,
    udp_buffer_full,
    firewall_drop,
    network_policy_drop,
    endpoint_not_programmed,
    bpf_program_drop,
    intercepted_by_proxy,
    hairpin_off,
    forwarding_off,
    rp_filter_drop,
    route_missing,
    masquerade_missing,
    cidr_overlap,
    mtu_blackhole,
    conntrack_stale,
    ipvs_stale_destination,
    conntrack_full,
    conntrack_insert_failed,
    conntrack_invalid,
    neighbour_table_full,
    endpoint_unreachable,
    pod_address_duplicate,
    pod_link_detached,
    pod_route_bypasses_node,
    ipsec_policy_drop,
    policy_route_diverts,
    policy_route_missing,
    route_conflict,
    address_taken_for_local,
    gateway_unanswered,
    neighbour_unanswered,
    neighbour_stale,
    resolv_conf_missing,
    dns_loop,
    kubelet_config_invalid,
    dns_wrong_nameserver,
    dns_upstream_unreachable,
    dns_server_error,
    dns_server_silent,
    dns_search_hijack,
    dns_replicas_disagree,
    dns_truncated,
    dns_type_unanswered,
    dns_search_stops_early,
    dns_name_unknown,
    dns_slow,
    source_ports_exhausted,
    tls_failed,
    application_error,
    underlay_loss,
    tunnel_stale_mac,
    tunnel_bad_checksum,
    tunnel_wrong_peer,
    tunnel_peer_missing,
    pod_cidr_duplicate,
    asymmetric_return,
    pod_ended,
    packet_dropped,
    unanswered_beyond_node,
}

pub fn with_id(id: &str) -> Option<&'static Cause> {
    ALL.iter().copied().find(|cause| cause.id == id)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn each_id_is_kebab_case_and_finds_its_own_cause() {
        let is_a_word = |word: &str| {
            !word.is_empty()
                && word
                    .bytes()
                    .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
        };
        for cause in ALL {
            assert!(cause.id.split('-').all(is_a_word), "{cause}");
            assert!(
                std::ptr::eq(with_id(cause.id).unwrap(), *cause),
                "{cause} is taken twice"
            );
        }
    }

    #[test]
    fn each_file_is_registered_and_named_after_its_id_and_has_tests() {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/causes");
        for cause in ALL {
            let file = directory
                .join(cause.id.replace('-', "_"))
                .with_extension("rs");
            let source = std::fs::read_to_string(file).expect(cause.id);
            assert!(source.contains(&format!("id: \"{cause}\"")), "{cause}");
            assert!(
                source.matches("#[test]").count() >= 2,
                "{cause} needs a test of its fault and one of a look-alike"
            );
        }
        let files = directory
            .read_dir()
            .unwrap()
            .map(|file| file.unwrap().path());
        let causes = files.filter(|file| {
            file.extension().is_some_and(|it| it == "rs") && !file.ends_with("mod.rs")
        });
        assert_eq!(causes.count(), ALL.len(), "a file is not registered");
    }

    #[test]
    fn each_manual_entry_has_a_symptom_evidence_and_a_fix() {
        for Cause { id, manual, .. } in ALL {
            for part in [manual.symptom, manual.evidence, manual.fix] {
                assert!(part.ends_with('.'), "{id}: {part:?} is no sentence");
            }
        }
    }
}
