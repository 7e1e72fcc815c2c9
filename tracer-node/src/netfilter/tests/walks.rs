use tracer_model::net::Hook;
use tracer_model::net::Protocol::{Tcp, Udp};
use tracer_model::netfilter::{ConntrackState, Entry, PacketFacts, Ruleset, Step};

use super::{packet, ruleset};

const POD: &str = "10.244.1.9:41022";
const IPTABLES_FIREWALLS: [&str; 2] = ["firewall.iptables-nft", "firewall.iptables-legacy"];

/// Each as its chains and position, followed by `!` if certain and `?` if not.
fn stops(rules: &Ruleset, hook: Hook, packet: &PacketFacts) -> Vec<String> {
    let stops = rules.walk(hook, packet).stops.into_iter();
    stops
        .map(|stop| {
            let position = stop
                .rule
                .position
                .map_or("policy".into(), |position| position.to_string());
            format!(
                "{} {position}{}",
                stop.chains.join(">"),
                if stop.certain { "!" } else { "?" }
            )
        })
        .collect()
}

fn through(input: &str, output: &str, packet: PacketFacts) -> PacketFacts {
    PacketFacts {
        input: Some(input.into()),
        output: Some(output.into()),
        ..packet
    }
}

#[test]
fn a_service_packet_is_followed_until_chance_decides() {
    for recording in [
        "kube-proxy.nft",
        "kube-proxy.iptables-nft",
        "kube-proxy.iptables-legacy",
    ] {
        let rules = ruleset(recording);
        let last_matched = |packet: &PacketFacts| {
            let walk = rules.walk(Hook::Prerouting, packet);
            assert_eq!(walk.stops, []);
            walk.matched
                .last()
                .map(|rule| rule.text.to_lowercase())
                .unwrap_or_default()
        };
        let query = packet(Udp, POD, "10.96.0.10:53");
        assert!(
            last_matched(&query).ends_with(" 10.244.1.2:53"),
            "{recording}"
        );
        assert!(
            !last_matched(&packet(Tcp, POD, "10.96.0.20:80")).contains("dnat"),
            "{recording}"
        );
        assert_eq!(
            last_matched(&PacketFacts {
                state: Some(ConntrackState::Established),
                ..query
            }),
            ""
        );
    }
}

#[test]
fn kube_proxys_refusals_are_certain() {
    let (native, empty) = (ruleset("kube-proxy.nft"), packet(Tcp, POD, "10.96.0.30:80"));
    assert_eq!(
        stops(&native, Hook::Forward, &empty),
        ["filter-forward>service-endpoints-check>reject-chain 1!"]
    );
    assert_eq!(
        stops(&native, Hook::Forward, &packet(Tcp, POD, "10.96.0.20:81")),
        ["filter-forward>cluster-ips-check 1!"]
    );
    assert_eq!(
        stops(&native, Hook::Forward, &packet(Tcp, POD, "10.96.9.9:80")),
        ["filter-forward>cluster-ips-check 2!"]
    );
    assert_eq!(
        stops(
            &ruleset("kube-proxy.iptables-legacy"),
            Hook::Forward,
            &empty
        ),
        ["FORWARD>KUBE-SERVICES 1!"]
    );
}

#[test]
fn chains_after_dnat_see_the_endpoint() {
    let request = packet(Tcp, "172.30.0.11:41022", "10.96.0.20:80");
    assert!(stops(&ruleset("kube-proxy.nft"), Hook::Output, &request).is_empty());
}

#[test]
fn an_undecidable_accept_takes_certainty_away_and_a_detour_does_not() {
    for rules in IPTABLES_FIREWALLS.map(ruleset) {
        let query = packet(Udp, POD, "10.244.2.2:53");
        assert_eq!(stops(&rules, Hook::Input, &query), ["INPUT 6!"]);
        assert_eq!(
            stops(
                &rules,
                Hook::Forward,
                &through("cni0", "eth0", query.clone())
            ),
            ["FORWARD policy!"]
        );
        assert_eq!(
            stops(
                &rules,
                Hook::Forward,
                &through("cni0", "eth1", query.clone())
            ),
            ["FORWARD policy?"]
        );
        assert!(
            stops(
                &rules,
                Hook::Forward,
                &through("docker0", "eth0", query.clone())
            )
            .is_empty()
        );
        assert_eq!(
            stops(
                &rules,
                Hook::Input,
                &PacketFacts {
                    state: None,
                    ..query
                }
            ),
            ["INPUT 3?", "INPUT 6?"]
        );
        assert!(stops(&rules, Hook::Input, &packet(Tcp, POD, "10.0.0.1:8042")).is_empty());
    }
}

#[test]
fn marks_that_rules_set_are_tracked_even_if_the_rest_is_unknown() {
    let from_pod = |destination| PacketFacts {
        mark: None,
        tcp_flags: Some(2),
        ..through("cali1", "cali2", packet(Tcp, POD, destination))
    };
    for rules in IPTABLES_FIREWALLS.map(ruleset) {
        assert_eq!(
            stops(&rules, Hook::Forward, &from_pod("10.0.0.1:80")),
            ["FORWARD>cali-fw-cali1 4!"]
        );
        assert!(stops(&rules, Hook::Forward, &from_pod("10.0.0.1:443")).is_empty());
    }
    assert_eq!(
        stops(
            &ruleset("firewall.nft"),
            Hook::Forward,
            &from_pod("10.0.0.1:80")
        ),
        ["forward 2!"]
    );
}

#[test]
fn sets_and_maps_are_searched() {
    let rules = ruleset("firewall.nft");
    let input = |protocol, source, destination| {
        stops(&rules, Hook::Input, &packet(protocol, source, destination))
    };
    for blocked in ["192.0.2.255:9", "198.51.100.9:9", "255.255.255.255:9"] {
        assert_eq!(input(Tcp, blocked, "10.0.0.1:22"), ["input 4!"]);
    }
    assert!(input(Tcp, "198.51.100.10:9", "10.0.0.1:8080").is_empty());
    assert_eq!(input(Tcp, POD, "10.0.0.1:8081"), ["input policy!"]);
    assert!(input(Tcp, "[fd00:1::7]:9", "[fd00::1]:8100").is_empty());
    assert_eq!(
        input(Tcp, "[fd00:1::7]:9", "[fd00::1]:8101"),
        ["input policy!"]
    );
    assert_eq!(input(Udp, POD, "10.0.0.1:53"), ["input>public 3!"]);
    // Packets fill the set that this one depends on.
    assert_eq!(input(Udp, POD, "10.0.0.1:5353"), ["input>public 5?"]);
}

#[test]
fn bridge_and_device_chains_apply_only_to_their_packets() {
    let rules = ruleset("firewall.nft");
    let query = PacketFacts {
        bridge_input: Some("veth1".into()),
        ..through("cni0", "cni0", packet(Udp, POD, "10.244.1.2:53"))
    };
    assert!(stops(&rules, Hook::Forward, &query).is_empty());
    assert_eq!(
        stops(
            &rules,
            Hook::Forward,
            &PacketFacts {
                bridged: true,
                ..query.clone()
            }
        ),
        ["forward 1!"]
    );
    assert!(stops(&rules, Hook::Ingress, &query).is_empty());
    assert_eq!(
        stops(&rules, Hook::Ingress, &through("lo", "", query)),
        ["ingress 1!"]
    );
}

#[test]
fn of_two_chains_at_one_priority_neither_is_certain() {
    let rules = Ruleset {
        tables: IPTABLES_FIREWALLS
            .into_iter()
            .flat_map(|name| ruleset(name).tables)
            .collect(),
        ..Ruleset::default()
    };
    let query = through("cni0", "eth0", packet(Udp, POD, "10.244.2.2:53"));
    assert_eq!(
        stops(&rules, Hook::Forward, &query),
        ["FORWARD policy?", "FORWARD policy?"]
    );
}

#[test]
fn a_loop_ends_without_certainty() {
    let mut rules = ruleset("firewall.iptables-legacy");
    let filter = rules
        .tables
        .iter_mut()
        .find(|table| table.name == "filter")
        .unwrap();
    let again = Entry {
        steps: vec![Step::Jump("DOCKER-USER".into())],
        ..Entry::default()
    };
    filter.chains.get_mut("DOCKER-USER").unwrap().rules = vec![again; 3];
    let query = through("cni0", "eth0", packet(Udp, POD, "10.244.2.2:53"));
    assert_eq!(stops(&rules, Hook::Forward, &query), ["FORWARD policy?"]);
}
