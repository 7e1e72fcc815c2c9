//! Where a node's Services differ from the API's in a way that no proxy would choose.

use std::collections::HashMap;
use std::net::SocketAddr;

use tracer_model::record::{Difference, Lag};

use super::{Intent, Port, Service, Viewpoint};
use crate::live::checking::{Inspection, ProgrammedPort, Serving};

impl Service {
    pub fn is_exempt_under(&self, serving: &Serving) -> bool {
        self.is_anothers || (self.has_cilium_annotations && matches!(serving, Serving::Maps(_)))
    }

    fn holds(&self, port: &Port, address: SocketAddr, at: Viewpoint, what: Difference) -> bool {
        let backend = |endpoint| {
            port.backends
                .iter()
                .find(|it| it.endpoint.address == endpoint)
        };
        match what {
            Difference::StaleEndpoint(endpoint) => backend(endpoint).is_none(),
            Difference::MissingEndpoint(endpoint) => {
                backend(endpoint).is_some_and(|it| it.is_ready)
                    && self.expected(port, address.ip(), at).contains(&endpoint)
            }
            Difference::MissingPort => true,
            Difference::ExtraPort => false,
        }
    }
}

impl Intent {
    /// `frontends` are the API's in the buckets that differ.
    pub fn lags<'a>(
        &self,
        frontends: impl Iterator<Item = (&'a Service, &'a Port, SocketAddr)>,
        inspection: &Inspection,
        at: Viewpoint,
    ) -> Vec<Lag> {
        let key = |port: &ProgrammedPort| (port.protocol, port.address);
        let mut programmed =
            HashMap::<_, _>::from_iter(inspection.ports.iter().map(|it| (key(it), it)));
        let is_by_maps = matches!(inspection.serving, Serving::Maps(_));
        let mut lags = Vec::new();
        for (service, port, address) in frontends {
            let own = programmed.remove(&(port.protocol, address));
            if !service.is_exempt_under(&inspection.serving) {
                lags.extend(
                    differences(service, port, address, at, own, is_by_maps)
                        .into_iter()
                        .map(|difference| Lag {
                            difference,
                            service: Some(service.name.clone()),
                            protocol: port.protocol,
                            address,
                        }),
                );
            }
        }
        // A datapath has frontends of its own making, and an old one gives each port both protocols.
        let extra = programmed.into_values().filter(|port| {
            !is_by_maps && port.is_cluster_ip && !self.outer_addresses.contains(&port.address.ip())
        });
        lags.extend(extra.map(|port| Lag {
            difference: Difference::ExtraPort,
            service: port.name.clone(),
            protocol: port.protocol,
            address: port.address,
        }));
        lags.sort();
        lags
    }

    /// Whether the node would still be wrong, by this reading of the API, to have what it had.
    pub fn upholds(&self, lag: &Lag, at: Viewpoint) -> bool {
        match self.port_at(lag.protocol, lag.address) {
            Some((service, port)) => service.holds(port, lag.address, at, lag.difference),
            None => lag.difference == Difference::ExtraPort,
        }
    }
}

fn differences(
    service: &Service,
    port: &Port,
    address: SocketAddr,
    at: Viewpoint,
    own: Option<&ProgrammedPort>,
    is_by_maps: bool,
) -> Vec<Difference> {
    let Some(own) = own else {
        return vec![Difference::MissingPort];
    };
    let Some(endpoints) = &own.endpoints else {
        return Vec::new();
    };
    let is_listed = |endpoint: &SocketAddr| {
        port.backends
            .binary_search_by_key(endpoint, |it| it.endpoint.address)
            .is_ok()
    };
    // Cilium's local redirect policy puts a pod of the node's own in the endpoints' place.
    if is_by_maps && own.is_local && !endpoints.is_empty() && !endpoints.iter().any(is_listed) {
        return Vec::new();
    }
    let stale = endpoints.iter().filter(|one| !is_listed(one));
    let has_ready = port.backends_like(address.ip()).any(|one| one.is_ready);
    let is_ready = |endpoint: &SocketAddr| {
        port.backends
            .iter()
            .any(|it| it.endpoint.address == *endpoint && it.is_ready)
    };
    let mut missing = service.expected(port, address.ip(), at);
    missing.retain(|one| has_ready && endpoints.binary_search(one).is_err() && is_ready(one));
    (stale.copied().map(Difference::StaleEndpoint))
        .chain(missing.into_iter().map(Difference::MissingEndpoint))
        .collect()
}

#[cfg(test)]
mod tests {
    use Difference::{ExtraPort, MissingEndpoint, MissingPort, StaleEndpoint};

    use super::super::fixture::{draining, pod_address, ready, service};
    use super::*;

    fn web() -> Service {
        service("web", 1, &[ready(1, "a"), ready(2, "b"), draining(3, "b")])
    }

    fn programmed(hosts: &[u8]) -> ProgrammedPort {
        ProgrammedPort {
            name: None,
            protocol: web().ports[0].protocol,
            address: (web().cluster_ips[0], 80).into(),
            endpoints: Some(hosts.iter().map(|host| pod_address(*host)).collect()),
            is_local: false,
            is_cluster_ip: true,
        }
    }

    fn compared(
        services: &[Service],
        serving: Serving,
        ports: &[ProgrammedPort],
    ) -> Vec<Difference> {
        let (intent, node) = (Intent::new(services.to_vec()), "a".into());
        let at = Viewpoint {
            node: Some(&node),
            zone: None,
        };
        let inspection = Inspection {
            serving,
            ports: ports.to_vec(),
            ..Inspection::default()
        };
        let lags = intent.lags(intent.frontends(), &inspection, at);
        assert!(lags.iter().all(|lag| intent.upholds(lag, at)));
        lags.iter().map(|lag| lag.difference).collect()
    }

    fn by_rules(service: Service, hosts: &[u8]) -> Vec<Difference> {
        compared(&[service], Serving::Rules, &[programmed(hosts)])
    }

    #[test]
    fn a_terminating_endpoint_may_be_there_or_not() {
        assert_eq!(by_rules(web(), &[1, 2]), []);
        assert_eq!(by_rules(web(), &[1, 2, 3]), []);
        assert_eq!(by_rules(service("web", 1, &[draining(3, "b")]), &[]), []);
    }

    #[test]
    fn each_way_of_being_behind_is_told() {
        let (gone, new) = (pod_address(9), pod_address(2));
        assert_eq!(
            by_rules(web(), &[1, 9]),
            [StaleEndpoint(gone), MissingEndpoint(new)]
        );
        assert_eq!(compared(&[web()], Serving::Rules, &[]), [MissingPort]);
        assert_eq!(
            compared(&[], Serving::Rules, &[programmed(&[1])]),
            [ExtraPort]
        );
    }

    #[test]
    fn a_local_policy_needs_only_the_nodes_own() {
        let local = Service {
            is_internal_local: true,
            ..web()
        };
        assert_eq!(by_rules(local.clone(), &[1]), []);
        assert_eq!(by_rules(local, &[]), [MissingEndpoint(pod_address(1))]);
    }

    #[test]
    fn what_another_proxy_or_cilium_decides_is_left_alone() {
        let cilium = || Serving::Maps("Cilium".into());
        assert_eq!(
            compared(
                &[Service {
                    is_anothers: true,
                    ..web()
                }],
                Serving::Rules,
                &[]
            ),
            []
        );
        let global = Service {
            has_cilium_annotations: true,
            ..web()
        };
        assert_eq!(compared(&[global], cilium(), &[programmed(&[1, 2, 9])]), []);
        let redirected = ProgrammedPort {
            is_local: true,
            ..programmed(&[9])
        };
        assert_eq!(compared(&[web()], cilium(), &[redirected]), []);
        let stale = compared(&[web()], cilium(), &[programmed(&[1, 2, 9])]);
        assert_eq!(stale, [StaleEndpoint(pod_address(9))]);
    }

    #[test]
    fn a_node_that_was_ahead_of_the_first_reading_is_not_behind_the_second() {
        let before = Intent::new(vec![web()]);
        let inspection = Inspection {
            ports: vec![programmed(&[1, 4])],
            ..Inspection::default()
        };
        let lags = before.lags(before.frontends(), &inspection, Viewpoint::default());
        let after = Intent::new(vec![service("web", 1, &[ready(1, "a"), ready(4, "b")])]);
        assert_eq!(lags.len(), 2);
        assert!(
            !lags
                .iter()
                .any(|lag| after.upholds(lag, Viewpoint::default()))
        );
    }
}
