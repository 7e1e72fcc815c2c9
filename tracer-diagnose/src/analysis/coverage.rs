//! Works out what a run tested.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use tracer_model::net::Protocol;
use tracer_model::node::Node;
use tracer_model::record::{Question, Role};
use tracer_model::text::sorted_set;

use crate::evidence::LookUpCase;
use crate::journey::{Exchange, Outcome};
use crate::report::{Coverage, Report};

pub fn of_doctor(report: &mut Report, node: &Node) {
    let (services, kubernetes) = (node.services(), &node.kubernetes);
    report.tested = vec![
        Coverage::KernelSettings {
            release: node.kernel.clone(),
            pods: node.pods.len(),
        },
        match services.datapath.clone() {
            Some(name) => Coverage::DatapathMaps {
                name,
                ports: services.ports.len(),
            },
            None => Coverage::ProxyRules {
                mode: services.mode,
                ports: services.ports.len(),
            },
        },
    ];
    report.tested.extend(
        kubernetes
            .kube_proxy
            .is_some()
            .then_some(Coverage::ProxyState),
    );
    report.not_tested = vec![Coverage::AnyRealPacket];
    report
        .not_tested
        .extend(services.are_known().then_some(Coverage::RulesAgainstTheApi));
    match &kubernetes.kubelet {
        Some(kubelet) if kubelet.problems.is_empty() => report.tested.push(Coverage::DnsSettings),
        Some(_) => report.not_tested.push(Coverage::UnreadDnsSettings),
        None => {}
    }
}

pub fn of_probes(
    report: &mut Report,
    question: &Question,
    exchanges: &[&Exchange],
    look_ups: &[&LookUpCase],
    node: &Node,
) {
    let succeeded = |role| {
        (exchanges.iter())
            .filter(move |one| one.role() == Some(role) && one.fate(node).outcome.is_success())
    };
    let mut reached: BTreeMap<_, (BTreeSet<_>, BTreeSet<SocketAddr>)> = BTreeMap::new();
    for exchange in succeeded(Role::Main) {
        let (protocols, backends) = reached.entry(exchange.server).or_default();
        protocols.insert(exchange.protocol);
        let is_past_any_proxy = exchange.proxy_by_the_client(node).is_none();
        backends
            .extend((exchange.is_translated() && is_past_any_proxy).then(|| exchange.backend()));
    }
    // A proxy's own connection shows which backend the one that it took came to.
    for leg in exchanges
        .iter()
        .filter(|one| one.onward.is_some() && one.is_translated())
    {
        if let Some((_, backends)) = reached.get_mut(&leg.server) {
            backends.insert(leg.backend());
        }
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
    let asked_dns = look_ups
        .iter()
        .filter(|one| one.record.from_hosts.is_empty());
    let resolvers = sorted_set(asked_dns.map(|one| one.record.resolver));
    report
        .tested
        .extend(resolvers.into_iter().map(Coverage::Resolver));
    let users = succeeded(Role::Main)
        .filter_map(|one| Some(one.probe.as_ref().filter(|it| !it.is_a_repeat)?.user));
    report.tested.extend(
        sorted_set(users.filter(|user| *user != 0))
            .into_iter()
            .map(Coverage::User),
    );
    report.not_tested.extend(
        [true, false]
            .into_iter()
            .filter_map(|of_queries| rare_loss(exchanges, of_queries, node)),
    );
    let has_a_page = question
        .dialled()
        .is_some_and(|dialled| dialled.page.is_some());
    let has_a_mesh = node.pods.iter().any(|pod| pod.rules.redirects_every_port());
    let is_elsewhere = |one: &&&Exchange| {
        one.protocol == Protocol::Tcp
            && !one.is_dns()
            && one.server_namespace(node).is_none()
            && node.is_pod_address(one.backend().ip())
    };
    if has_a_mesh && !has_a_page && exchanges.iter().any(|one| is_elsewhere(&one)) {
        report.not_tested.push(Coverage::BehindProxiesElsewhere);
    }
    let mut asked = exchanges.iter().filter_map(|one| one.question());
    report.not_tested.extend(if question.is_about_dns() {
        asked
            .all(|(name, _)| node.is_cluster_name(name))
            .then_some(Coverage::OutsideNames)
    } else if succeeded(Role::Main).any(|one| one.fate(node).outcome == Outcome::Delivered) {
        Some(Coverage::WayBackOfADatagram)
    } else {
        (!has_a_page).then_some(Coverage::Application)
    });
    report.not_tested.push(Coverage::OtherPodsAndNodes);
}

/// By the client and port that had the fewest probes. One that a proxy took tests no path.
fn rare_loss(exchanges: &[&Exchange], of_queries: bool, node: &Node) -> Option<Coverage> {
    let mut sent = BTreeMap::<_, usize>::new();
    for one in exchanges {
        let is_answered = one.fate(node).outcome == Outcome::Answered;
        let is_asked_for = one.role() == Some(Role::Main) || one.onward.is_some();
        let is_on_the_path =
            one.proxy_by_the_client(node).is_none() && !one.server.ip().is_loopback();
        if is_asked_for && is_answered && is_on_the_path && one.is_dns() == of_queries {
            *sent.entry((one.origin, one.server.port())).or_default() += 1;
        }
    }
    // A server's own proxy dials once, inside its pod.
    let clients = sent.iter().filter(|((origin, _), _)| {
        exchanges
            .iter()
            .any(|one| one.role() == Some(Role::Main) && one.origin == *origin)
    });
    let probes = clients.map(|(_, probes)| *probes).min()?;
    Some(Coverage::RareLoss { of_queries, probes })
}
