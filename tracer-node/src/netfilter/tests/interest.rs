use tracer_model::net::DNS_PORT;
use tracer_model::netfilter::{
    API_SERVICE, Interest, Ipvs, Ruleset, Services, belongs_to_a_service,
};

use super::{RECORDINGS, ruleset};

/// The Services as a reading would have them that began without their own chains.
fn skimmed(whole: &Ruleset, interest: &Interest) -> Services {
    let mut rules = whole.clone();
    for (table, whole) in rules.tables.iter_mut().zip(&whole.tables) {
        table
            .chains
            .retain(|name, _| !belongs_to_a_service(&whole.name, name));
        while let missing = interest.missing_chains(table)
            && !missing.is_empty()
        {
            table.chains.extend(
                missing
                    .into_iter()
                    .map(|name| (name.clone(), whole.chains[&name].clone())),
            );
        }
    }
    Services::of(&rules, &Ipvs::default())
}

fn kube_proxys() -> impl Iterator<Item = (Ruleset, Services)> {
    let recordings = RECORDINGS
        .into_iter()
        .filter(|name| name.starts_with("kube-proxy"));
    recordings.map(ruleset).map(|rules| {
        let services = Services::of(&rules, &Ipvs::default());
        (rules, services)
    })
}

#[test]
fn a_service_of_interest_reads_as_it_does_in_full() {
    for (rules, whole) in kube_proxys() {
        for port in &whole.ports {
            let by_address = Interest {
                addresses: vec![port.address.ip()],
                ..Interest::default()
            };
            assert!(
                skimmed(&rules, &by_address).ports.contains(port),
                "{port:?}"
            );
            let by_name = Interest {
                name: port.name.clone(),
                ..Interest::default()
            };
            assert!(skimmed(&rules, &by_name).ports.contains(port), "{port:?}");
        }
        for port in &whole.node_ports {
            let interest = Interest {
                node_ports: vec![port.port],
                ..Interest::default()
            };
            assert!(
                skimmed(&rules, &interest).node_ports.contains(port),
                "{port:?}"
            );
        }
    }
}

#[test]
fn the_others_keep_all_but_their_endpoints() {
    for (rules, mut expected) in kube_proxys() {
        let others = expected.ports.iter_mut().filter(|port| {
            port.address.port() != DNS_PORT && port.name.as_deref() != Some(API_SERVICE)
        });
        let cleared: usize = others.map(|port| port.endpoints.drain(..).count()).sum();
        assert!(cleared > 0);
        let found = skimmed(&rules, &Interest::default());
        assert_eq!(
            (found.ports, found.pod_ranges),
            (expected.ports, expected.pod_ranges)
        );
    }
}
