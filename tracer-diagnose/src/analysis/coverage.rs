//! What a run tested and what it did not, so that "healthy" claims no more than was seen.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use tracer_model::node::Node;
use tracer_model::record::{Question, Role, Subject};
use tracer_model::text::{count, list};

use crate::journey::{Exchange, Outcome};
use crate::report::Report;

pub const OTHER_CLIENTS: &str = "other pods and other nodes as clients";

pub fn of_doctor(report: &mut Report, node: &Node) {
    let services = node.services();
    let rules = match services.mode {
        Some(mode) => format!(
            "kube-proxy's rules ({mode}, {})",
            count(services.ports.len(), "Service port")
        ),
        None => "kube-proxy's rules (there are none)".to_owned(),
    };
    report.tested = vec![
        format!(
            "Linux {} with {}: forwarding, bridge netfilter, table sizes, address ranges",
            node.kernel,
            count(node.pods.len(), "pod")
        ),
        rules,
    ];
    report.tested.extend(
        node.kubernetes
            .kube_proxy
            .is_some()
            .then(|| "kube-proxy's state, and the kernel features it needs".to_owned()),
    );
    report.not_tested =
        vec!["any real packet: `nettrace dns` and `nettrace service` send some".to_owned()];
    if let Some(kubelet) = &node.kubernetes.kubelet {
        let (list, line) = match kubelet.problems.is_empty() {
            true => (&mut report.tested, "kubelet's and the pods' DNS settings"),
            false => (
                &mut report.not_tested,
                "kubelet's DNS settings, which could not all be read",
            ),
        };
        list.push(line.to_owned());
    }
}

pub fn of_probes(report: &mut Report, question: &Question, exchanges: &[&Exchange], node: &Node) {
    let succeeded = |role| {
        exchanges
            .iter()
            .filter(move |one| one.role() == Some(role) && one.fate(node).outcome.is_success())
    };
    let mut reached: BTreeMap<_, (BTreeSet<_>, BTreeSet<SocketAddr>)> = BTreeMap::new();
    for exchange in succeeded(Role::Main) {
        let (protocols, backends) = reached.entry(exchange.server).or_default();
        protocols.insert(exchange.protocol);
        backends.extend(exchange.is_translated().then(|| exchange.backend()));
    }
    let is_local = |backend: &SocketAddr| {
        node.namespaces()
            .any(|namespace| namespace.owns(backend.ip()))
    };
    let mut missed = BTreeSet::<SocketAddr>::new();
    for (server, (protocols, backends)) in &reached {
        let placed = backends.iter().map(|one| {
            format!(
                "{one} ({})",
                if is_local(one) {
                    "this node"
                } else {
                    "off this node"
                }
            )
        });
        let reaching = if backends.is_empty() {
            String::new()
        } else {
            format!(", reaching {}", list(placed))
        };
        report
            .tested
            .push(format!("{server} over {}{reaching}", list(protocols)));
        let endpoints = protocols
            .iter()
            .flat_map(|protocol| node.endpoints(*protocol, *server));
        missed.extend(endpoints.filter(|endpoint| !backends.contains(endpoint)));
    }
    let direct: BTreeSet<_> = succeeded(Role::Endpoint)
        .map(|exchange| exchange.server)
        .collect();
    report.tested.extend(
        (!direct.is_empty()).then(|| format!("{} directly", count(direct.len(), "endpoint"))),
    );
    let largest = |server| {
        let sizes = exchanges
            .iter()
            .filter(move |echo| echo.server == server)
            .filter_map(|echo| echo.probe.as_ref()?.size);
        sizes.max()
    };
    let full_size = succeeded(Role::Size)
        .filter_map(|echo| {
            echo.probe
                .as_ref()?
                .size
                .filter(|size| Some(*size) == largest(echo.server))
        })
        .min();
    match full_size {
        Some(size) => report
            .tested
            .push(format!("full-size packets ({size} bytes)")),
        None => report.not_tested.push("full-size packets".to_owned()),
    }

    if !missed.is_empty() && report.visibility.tracepoints {
        report.not_tested.push(format!(
            "{} through the Service: {}",
            count(missed.len(), "endpoint"),
            list(&missed)
        ));
    }
    let asked_outside = exchanges
        .iter()
        .filter_map(|one| one.question())
        .any(|(name, _)| !node.is_cluster_name(name));
    report.not_tested.extend(match question.subject {
        Subject::Dns => (!asked_outside).then(|| "names outside the cluster".to_owned()),
        _ if succeeded(Role::Main).any(|one| one.fate(node).outcome == Outcome::Delivered) => {
            Some("the way back: the datagram was delivered, and drew no reply".to_owned())
        }
        _ => {
            Some("the application: TLS, HTTP, and the client's own version and settings".to_owned())
        }
    });
    report.not_tested.push(OTHER_CLIENTS.to_owned());
}
