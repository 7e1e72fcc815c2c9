use std::collections::BTreeSet;
use std::net::IpAddr;

use tracer_model::record::{Difference, Lag, NodeBehind, Spared};

use super::*;
use crate::fleet::api::ClusterNode;
use crate::fleet::intent::Backend;
use crate::fleet::intent::fixture::{draining, pod_address, ready, service};
use crate::live::checking::Closed;

const NODE_PORT: u16 = 30080;

#[derive(Default)]
struct Cluster {
    nodes: Vec<ClusterNode>,
    services: Vec<Service>,
    readings: BTreeMap<HostName, Reading>,
    facts: ClusterFacts,
}

impl Cluster {
    fn of(nodes: u16, services: Vec<Service>) -> Self {
        let node = |number: u16| {
            let [high, low] = number.to_be_bytes();
            let addresses = vec![IpAddr::from([172, 16, high, low])];
            ClusterNode {
                name: format!("node-{number}").into(),
                internal_addresses: addresses.clone(),
                addresses,
                ..ClusterNode::default()
            }
        };
        Self {
            nodes: (0..nodes).map(node).collect(),
            services,
            ..Self::default()
        }
    }

    /// Each Service has three endpoints of its own, dealt out over the nodes.
    fn spread(nodes: u16, services: u16) -> Self {
        let backend = |number: u16| {
            let [high, low] = number.to_be_bytes();
            let mut backend = ready(0, &format!("node-{}", number % nodes));
            backend.endpoint.address.set_ip([10, 244, high, low].into());
            backend
        };
        let numbered = |number: u16| {
            let backends = [0, 1, 2].map(|replica| backend(number * 3 + replica));
            service(&format!("app-{number}"), number, &backends)
        };
        Self::of(nodes, (0..services).map(numbered).collect())
    }

    fn reading(&mut self, node: &str) -> &mut Reading {
        self.readings.entry(node.into()).or_default()
    }

    fn plan_within(&self, scope: Scope, max_probes: usize) -> Planned {
        let planner = Planner {
            ring: Ring::new(self.nodes.iter().collect()),
            services: self.services.iter().collect(),
            readings: &self.readings,
            facts: &self.facts,
        };
        planner.plan(scope, max_probes)
    }

    fn plan(&self) -> Planned {
        self.plan_within(Scope::Everything, usize::MAX)
    }

    fn names(&self) -> BTreeSet<&str> {
        self.nodes.iter().map(|node| &*node.name).collect()
    }
}

impl Planned {
    /// Those that are within the limit.
    fn sent(&self, aims: &[Aim]) -> impl Iterator<Item = &Trial> {
        let sent = self.attempts.iter().filter(|it| it.errand.is_some());
        sent.map(|it| &it.trial).filter(|it| aims.contains(&it.aim))
    }

    fn senders(&self, aim: Aim) -> BTreeSet<&str> {
        self.sent(&[aim]).map(|trial| &*trial.from).collect()
    }

    fn receivers(&self, aim: Aim) -> BTreeSet<&str> {
        self.sent(&[aim]).flat_map(|it| it.to.as_deref()).collect()
    }

    fn servers(&self, aims: &[Aim]) -> BTreeSet<SocketAddr> {
        self.sent(aims).flat_map(|trial| trial.server).collect()
    }

    fn errands(&self) -> impl Iterator<Item = &Errand> {
        self.attempts.iter().flat_map(|attempt| &attempt.errand)
    }

    fn probes(&self) -> usize {
        self.errands().map(|errand| errand.tries).sum()
    }
}

fn with_a_node_port(backends: &[Backend]) -> Service {
    let mut service = service("web", 1, backends);
    service.ports[0].node_port = Some(NODE_PORT);
    service
}

fn speaking(protocol: Protocol, mut service: Service) -> Service {
    let port = &mut service.ports[0];
    port.protocol = protocol;
    for backend in &mut port.backends {
        backend.endpoint.protocol = protocol;
    }
    service
}

#[test]
fn every_node_asks_dns_and_is_at_both_ends_of_a_path() {
    for nodes in [2, 3, 7, 40] {
        let cluster = Cluster::spread(nodes, 20);
        let planned = cluster.plan();
        assert_eq!(planned.senders(Aim::Dns), cluster.names());
        assert_eq!(planned.senders(Aim::Path), cluster.names());
        assert_eq!(planned.receivers(Aim::Path), cluster.names());
    }
}

#[test]
fn every_service_is_dialled_and_every_endpoint_from_another_node() {
    for nodes in [2, 7, 100] {
        let cluster = Cluster::spread(nodes, 20);
        let (planned, direct) = (cluster.plan(), [Aim::Path, Aim::Endpoint]);
        let intent = Intent::new(cluster.services);
        let frontends = intent.frontends().map(|(.., address)| address);
        assert_eq!(planned.servers(&[Aim::ClusterIp]), frontends.collect());
        let endpoints = intent.frontends().flat_map(|(_, port, _)| port.working());
        let endpoints = sorted_set(endpoints.map(|endpoint| endpoint.address));
        assert_eq!(planned.servers(&direct), endpoints);
        let is_from_afar = |it: &Trial| it.to.as_ref().is_some_and(|to| *to != it.from);
        assert!(planned.sent(&direct).all(is_from_afar));
    }
}

#[test]
fn probes_grow_with_the_sum_of_nodes_and_endpoints() {
    // A node has its look-ups, its peers' paths and the tries for a backend beside its client.
    let (per_node, per_service) = (4 + 3 + 8, 3 + 3);
    for (nodes, services) in [(10, 10), (10, 1000), (1000, 10), (1000, 1000)] {
        let probes = Cluster::spread(nodes, services).plan().probes();
        let most = usize::from(nodes) * per_node + usize::from(services) * per_service;
        assert!(probes <= most, "{nodes} and {services} take {probes}");
    }
}

#[test]
fn an_endpoint_that_services_share_is_dialled_once_for_all() {
    let shared = |number| service(&format!("app-{number}"), number, &[ready(1, "node-1")]);
    let planned = Cluster::of(2, (0..50).map(shared).collect()).plan();
    let direct = planned.sent(&[Aim::Path, Aim::Endpoint]);
    assert_eq!(Vec::from_iter(direct.map(|it| it.services.len())), [50]);
}

#[test]
fn a_node_with_no_open_endpoint_is_tried_at_a_closed_port() {
    let mut cluster = Cluster::of(2, vec![service("web", 1, &[ready(1, "node-1")])]);
    let beacon = SocketAddr::new(pod_address(9).ip(), 33434);
    let inspection = &mut cluster.reading("node-1").inspection;
    inspection.beacons.push(("shop/idle".into(), beacon));
    assert_eq!(
        cluster.plan().servers(&[Aim::Path]),
        [pod_address(1)].into()
    );

    cluster.reading("node-1").inspection.closed.push(Closed {
        protocol: Protocol::Tcp,
        address: pod_address(1),
        bound_to: Vec::new(),
        open: Vec::new(),
        is_behind_a_proxy: false,
    });
    let planned = cluster.plan();
    assert_eq!(planned.servers(&[Aim::Path]), [beacon].into());
    let lenient = planned.errands().filter(|errand| errand.may_be_refused);
    let lenient = Vec::from_iter(lenient.map(|errand| errand.kind));
    assert_eq!(lenient, [ErrandKind::Handshake(beacon)]);
}

#[test]
fn udp_and_sctp_applications_are_sent_nothing() {
    for (protocol, why) in [(Protocol::Udp, Spared::Udp), (Protocol::Sctp, Spared::Sctp)] {
        let mut application = speaking(protocol, with_a_node_port(&[ready(1, "node-1")]));
        application.ports[0].number = DNS_PORT;
        application.outer_addresses.push([192, 0, 2, 1].into());
        let planned = Cluster::of(3, vec![application]).plan();
        assert!(planned.errands().all(|it| it.kind == ErrandKind::LookUp));
        assert!(planned.services[0].spared.contains(&why));
    }
}

#[test]
fn the_clusters_dns_is_asked_over_udp() {
    let mut dns = speaking(Protocol::Udp, service("dns", 10, &[ready(1, "node-1")]));
    (dns.name, dns.ports[0].number) = ("kube-system/kube-dns".into(), DNS_PORT);
    let frontend = SocketAddr::new(dns.cluster_ips[0], DNS_PORT);
    let planned = Cluster::of(2, vec![dns]).plan();
    for server in [frontend, pod_address(1)] {
        let query = ErrandKind::Query(server);
        assert!(planned.errands().any(|errand| errand.kind == query));
    }
}

#[test]
fn the_limit_cuts_the_least_needed_first() {
    let mut cluster = Cluster::spread(4, 30);
    cluster.services[0].ports[0].node_port = Some(NODE_PORT);
    let by_need = [
        Aim::Dns,
        Aim::Path,
        Aim::ClusterIp,
        Aim::NodePort,
        Aim::Endpoint,
    ];
    let whole = cluster.plan();
    let mut limit = 0;
    for (rank, aim) in by_need.iter().enumerate() {
        let own = whole.attempts.iter().filter(|it| it.trial.aim == *aim);
        let tries: usize = own.flat_map(|it| &it.errand).map(|it| it.tries).sum();
        assert!(tries > 0, "{aim:?} has none");
        limit += tries;
        let cut = cluster.plan_within(Scope::Everything, limit);
        assert_eq!(cut.probes(), limit);
        assert_eq!(cut.sent(&by_need[rank + 1..]).count(), 0);
        // What is cut stays in the plan, for the report to say so.
        assert_eq!(cut.attempts.len(), whole.attempts.len());
    }
    for limit in 0..whole.probes() {
        assert!(cluster.plan_within(Scope::Everything, limit).probes() <= limit);
    }
}

#[test]
fn under_the_limit_each_service_has_one_endpoint_tried_before_any_has_two() {
    let cluster = Cluster::spread(1, 30);
    let cut = cluster.plan_within(Scope::Everything, cluster.plan().probes() - 60);
    let services = Vec::from_iter(cut.sent(&[Aim::Endpoint]).flat_map(|it| &it.services));
    assert_eq!((services.len(), sorted_set(&services).len()), (30, 30));
}

#[test]
fn a_local_internal_policy_is_tried_only_where_it_has_an_endpoint() {
    let local = Service {
        is_internal_local: true,
        ..service("web", 1, &[ready(1, "node-2"), draining(2, "node-5")])
    };
    let planned = Cluster::of(8, vec![local]).plan();
    assert_eq!(planned.senders(Aim::ClusterIp), ["node-2", "node-5"].into());
}

#[test]
fn a_local_external_policy_is_entered_only_where_it_has_an_endpoint() {
    let local = Service {
        is_external_local: true,
        ..with_a_node_port(&[ready(1, "node-2"), ready(2, "node-5")])
    };
    let planned = Cluster::of(8, vec![local]).plan();
    let serving = ["node-2", "node-5"];
    assert_eq!(planned.receivers(Aim::NodePort), serving.into());
    let served_on = serving.map(HostName::from).to_vec();
    assert_eq!(planned.services[0].served_on, Some(served_on));
}

#[test]
fn every_node_is_entered_by_a_node_port_and_from_another_node() {
    let destination = Destination {
        service_ports: [(Protocol::Tcp, 80)].into(),
        ..Destination::default()
    };
    for scope in [Scope::Everything, Scope::Outside(&destination)] {
        for nodes in 2..10 {
            let cluster = Cluster::of(nodes, vec![with_a_node_port(&[ready(1, "node-0")])]);
            let planned = cluster.plan_within(scope, usize::MAX);
            assert_eq!(planned.receivers(Aim::NodePort), cluster.names());
            for trial in planned.sent(&[Aim::NodePort]) {
                let is_entered = |node: &&ClusterNode| Some(&node.name) == trial.to.as_ref();
                let entered = cluster.nodes.iter().find(is_entered).unwrap();
                assert_ne!(trial.from, entered.name);
                assert_eq!(trial.server, Some((entered.addresses[0], NODE_PORT).into()));
            }
        }
    }
}

#[test]
fn a_node_port_is_spared_where_no_other_node_can_send() {
    let planned = Cluster::of(1, vec![with_a_node_port(&[ready(1, "node-0")])]).plan();
    assert_eq!(planned.sent(&[Aim::NodePort]).count(), 0);
    assert_eq!(planned.services[0].spared, [Spared::NodePort]);
}

#[test]
fn a_node_that_balancers_avoid_is_not_entered() {
    let mut cluster = Cluster::of(3, vec![with_a_node_port(&[ready(1, "node-0")])]);
    cluster.nodes[0].is_kept_from_balancers = true;
    let planned = cluster.plan();
    assert_eq!(
        planned.receivers(Aim::NodePort),
        ["node-1", "node-2"].into()
    );
}

#[test]
fn a_node_that_is_behind_tries_what_it_has_wrong() {
    let mut cluster = Cluster::of(20, vec![service("web", 1, &[ready(1, "node-0")])]);
    assert!(!cluster.plan().senders(Aim::ClusterIp).contains("node-17"));
    let lag = Lag {
        difference: Difference::StaleEndpoint(pod_address(9)),
        service: None,
        protocol: Protocol::Tcp,
        address: (cluster.services[0].cluster_ips[0], 80).into(),
    };
    let comparison = cluster.facts.comparison.get_or_insert_default();
    comparison.behind.push(NodeBehind {
        node: "node-17".into(),
        lags: vec![lag],
        ..NodeBehind::default()
    });
    assert!(cluster.plan().senders(Aim::ClusterIp).contains("node-17"));
}
