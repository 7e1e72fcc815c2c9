//! Works out what a run tested.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use tracer_model::node::Node;
use tracer_model::record::{Question, Role};
use tracer_model::text::sorted_set;

use crate::journey::{Exchange, Outcome};
use crate::report::{Coverage, Report};

pub fn of_doctor(report: &mut Report, node: &Node) {
    let (services, kubernetes) = (node.services(), &node.kubernetes);
    report.tested = vec![
        Coverage::KernelSettings {
            release: node.kernel.clone(),
            pods: node.pods.len(),
        },
        Coverage::ProxyRules {
            mode: services.mode,
            ports: services.ports.len(),
        },
    ];
    report.tested.extend(
        kubernetes
            .kube_proxy
            .is_some()
            .then_some(Coverage::ProxyState),
    );
    report.not_tested = vec![Coverage::AnyRealPacket];
    match &kubernetes.kubelet {
        Some(kubelet) if kubelet.problems.is_empty() => report.tested.push(Coverage::DnsSettings),
        Some(_) => report.not_tested.push(Coverage::UnreadDnsSettings),
        None => {}
    }
}

pub fn of_probes(report: &mut Report, question: &Question, exchanges: &[&Exchange], node: &Node) {
    let succeeded = |role| {
        (exchanges.iter())
            .filter(move |one| one.role() == Some(role) && one.fate(node).outcome.is_success())
    };
    let mut reached: BTreeMap<_, (BTreeSet<_>, BTreeSet<SocketAddr>)> = BTreeMap::new();
    for exchange in succeeded(Role::Main) {
        let (protocols, backends) = reached.entry(exchange.server).or_default();
        protocols.insert(exchange.protocol);
        backends.extend(exchange.is_translated().then(|| exchange.backend()));
    }
    let placed = |backend: SocketAddr| {
        (
            backend,
            node.namespaces().any(|here| here.owns(backend.ip())),
        )
    };
    let mut missed = BTreeSet::<SocketAddr>::new();
    for (address, (protocols, backends)) in reached {
        let endpoints = protocols
            .iter()
            .flat_map(|protocol| node.endpoints(*protocol, address));
        missed.extend(endpoints.filter(|endpoint| !backends.contains(endpoint)));
        let backends = backends.into_iter().map(placed).collect();
        report.tested.push(Coverage::Server {
            address,
            protocols,
            backends,
        });
    }
    let direct = sorted_set(succeeded(Role::Endpoint).map(|exchange| exchange.server)).len();
    report
        .tested
        .extend((direct > 0).then_some(Coverage::EndpointsDirectly(direct)));

    let largest = |server| {
        let echoes = exchanges.iter().filter(move |echo| echo.server == server);
        echoes.filter_map(|echo| echo.echo_size()).max()
    };
    let full_sized = succeeded(Role::Size).filter(|echo| echo.echo_size() == largest(echo.server));
    match full_sized.filter_map(|echo| echo.echo_size()).min() {
        None => report.not_tested.push(Coverage::FullSizePackets(None)),
        size => report.tested.push(Coverage::FullSizePackets(size)),
    }

    if !missed.is_empty() && report.visibility.tracepoints {
        report
            .not_tested
            .push(Coverage::EndpointsThroughTheService(missed));
    }
    let mut asked = exchanges.iter().filter_map(|one| one.question());
    report.not_tested.extend(if question.is_about_dns() {
        asked
            .all(|(name, _)| node.is_cluster_name(name))
            .then_some(Coverage::OutsideNames)
    } else if succeeded(Role::Main).any(|one| one.fate(node).outcome == Outcome::Delivered) {
        Some(Coverage::WayBackOfADatagram)
    } else {
        Some(Coverage::Application)
    });
    report.not_tested.push(Coverage::OtherPodsAndNodes);
}
