//! kube-proxy rejects a Service that has no ready endpoint.

use std::net::SocketAddr;

use tracer_model::errno::describe_errno;
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::netfilter::{ProxyMode, Refusal};
use tracer_model::node::Node;
use tracer_model::record::{DropNote, EmptyService, LossKind, Role, Topic};
use tracer_model::text::{ServiceName, Term, Text, text};

use super::dns_name_unknown;
use crate::evidence::{Api, Asked, Case, controller};
use crate::finding::{
    Cause, Checks, Confidence, Finding, Manual, Rank, Section, Subject, advice, vacancy,
};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "no-endpoints",
    manual: Manual {
        section: Section::OneNode,
        symptom: "Connections to a Service are refused at once.",
        evidence: "kube-proxy's own rule or Cilium rejected the request, because the Service has no \
            ready endpoint. Cilium's socket load balancer fails the call and sends no packet, so \
            that is only likely. For the DNS Service, nettrace looks for the reason on this node first. IPVS \
            holds the same for a Local traffic policy with no pod on this node, so there one node \
            names both.",
        fix: "The network is not at fault. Look at the Service's EndpointSlices: its pods are \
            missing or unready, or its selector matches none. The fleet reads the API, and gives the \
              one reason: the selector and the nearest labels, a targetPort that names no port, \
              a failing probe, a crash, or a workload at zero.",
    },
    rank: Rank::Service,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        behind: Some(behind),
        node: Some(node),
        api: Some(api),
        cluster: Some(cluster),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    refusal(case).filter(|refusal| *refusal == Refusal::NoEndpoints)?;
    let (node, server) = (case.node, case.exchange.server);
    let name = node.service_name(case.exchange.protocol, server);
    let start = |summary| refused(case, &CAUSE, summary);
    Some(without_endpoints(
        node,
        case.describe(server),
        name,
        refuser(case),
        start,
    ))
}

/// No deeper cause was found, but the DNS server's pod is here and has something to say.
fn behind(case: &Case, consequence: &Finding) -> Option<Finding> {
    let mut servers = case.node.kubernetes.dns_servers.iter();
    let server = servers.find(|server| !server.node_local)?;
    if consequence.cause != &CAUSE || !case.is_for_cluster_dns() {
        return None;
    }
    let line = server.last_line.as_ref().or(server.api_line.as_ref());
    let unanswered = case
        .with_role(Role::ApiServer)
        .find(|probe| !case.succeeded(probe));
    let unanswered = unanswered.map(|probe| {
        text!(
            "Its connection to the API server at {} got no answer.",
            probe.backend()
        )
    });
    let state = match server.running {
        true => "is running but not ready",
        false => "is not running",
    };
    let summary = text!("The DNS Service has no endpoints: {} {state}.", server.pod);
    let finding = case
        .finding_by_rule(&CAUSE, summary)
        .about(Subject::Address(case.exchange.server.ip()))
        .evidence(line.map(|line| text!("Its log: {line}")))
        .evidence(unanswered);
    Some(finding.fix(text!("Next: {}", advice::describe_pod(&server.pod))))
}

/// Of all Services, a node's state speaks only against that of DNS.
fn node(node: &Node) -> Option<Finding> {
    let address = node.dns_service().into_iter().next()?;
    by_its_state(node, Protocol::Udp, (address, DNS_PORT).into())
}

/// A socket load balancer fails the call itself, so a watch has no packet to go by.
pub(crate) fn in_a_watch(node: &Node, topic: &Topic) -> Option<Finding> {
    node.services().datapath.as_ref()?;
    let finding = match topic {
        Topic::Service { ports, .. } => {
            (ports.iter()).find_map(|(protocol, address)| by_its_state(node, *protocol, *address))
        }
        Topic::Dns { .. } => self::node(node),
        Topic::Traffic { .. } | Topic::Node | Topic::Cluster => None,
    };
    Some(finding?.evidence([text!(
        "A call that fails at the socket sends no packet, so the watch cannot count those."
    )]))
}

fn by_its_state(node: &Node, protocol: Protocol, address: SocketAddr) -> Option<Finding> {
    let port = node.service_port(protocol, address)?;
    let name = port.name.as_ref();
    let shown = text!("{}{}", address.ip(), name.map(|name| text!(" ({name})")));
    let start = |summary| Finding {
        service: name.cloned(),
        ..Finding::on_node(node, &CAUSE, summary).about(Subject::Address(address.ip()))
    };
    (port.refusal == Some(Refusal::NoEndpoints))
        .then(|| without_endpoints(node, shown, name, node.services().proxy(), start))
}

/// The nodes see only that the Service is empty, or if it is headless that its name is unknown.
/// The API knows why.
fn api(seen: &Finding, asked: &Asked) -> Option<Finding> {
    let facts = asked.api.facts;
    let service = match asked.port() {
        _ if seen.cause == &dns_name_unknown::CAUSE => facts
            .service
            .as_ref()
            .filter(|_| facts.ports.iter().all(|it| it.addresses.is_empty())),
        _ if seen.cause != &CAUSE => return None,
        Some(port) => Some(&port.service).filter(|_| port.endpoints.is_empty()),
        None => seen.service.as_ref(),
    };
    let states = facts.why_no_endpoints.iter().cloned();
    let Some(empty) = service.and_then(|service| asked.api.empty(service)) else {
        let evidence = Vec::from_iter(states.chain(seen.evidence.clone()));
        let has_more = seen.cause == &CAUSE && evidence.len() > seen.evidence.len();
        return has_more.then(|| Finding {
            evidence,
            ..seen.clone()
        });
    };
    let finding = Finding {
        confidence: seen.confidence,
        place: seen.place.clone(),
        rule: seen.rule.clone(),
        subject: seen.subject.clone(),
        ..for_its_reason(empty)
    };
    // The node's own sentence for IPVS is a guess that the API has settled.
    let consequence = match seen.cause == &CAUSE && seen.rule.is_none() {
        true => Finding {
            summary: text!("The request was refused, as the node has no endpoint for it."),
            ..seen.clone()
        },
        false => seen.clone(),
    };
    Some(
        finding
            .evidence(states)
            .evidence(seen.evidence.clone())
            .behind(consequence),
    )
}

fn cluster(api: &Api) -> Vec<Finding> {
    let faulty = api
        .facts
        .empty
        .iter()
        .filter(|empty| !empty.vacancy.is_ordinary());
    faulty.map(for_its_reason).collect()
}

fn for_its_reason(empty: &EmptyService) -> Finding {
    let vacancy::Worded {
        reason,
        detail,
        fix,
    } = vacancy::word(empty);
    let port = empty
        .port
        .map(|(protocol, number)| text!(" for port {number}/{protocol}"));
    let summary = text!(
        "Service {} has no ready endpoints{port}: {reason}.{}",
        empty.service,
        detail.map(|detail| text!(" {detail}"))
    );
    Finding {
        gist: Some(reason),
        ..Finding::of_service(&empty.service, &CAUSE, summary).fix(fix)
    }
}

/// Why the Service proxy stopped the request, if it did.
pub(super) fn refusal(case: &Case) -> Option<Refusal> {
    let (node, protocol, server) = (case.node, case.exchange.protocol, case.exchange.server);
    // The external traffic policy leaves the endpoints that pods reach, so only its rule shows it.
    let is_external_drop = case.dropping_rule().is_some_and(|rule| {
        controller::is_kube_proxys(rule)
            && (rule.text.contains("has no local endpoints") || rule.text.contains("@no-endpoint-"))
    });
    // A node-local DNS cache answers on the Service's address whatever kube-proxy thinks.
    let was_stopped = case.lost_to(LossKind::Netfilter)
        || case.fate.outcome == Outcome::Unseen
        || was_stopped_by_a_datapath(case);
    (node
        .service_port(protocol, server)
        .and_then(|port| port.refusal))
    .or_else(|| node.node_port(protocol, server)?.refusal)
    .filter(|_| case.exchange.origin.is_none() || node.endpoints(protocol, server).is_empty())
    .or(is_external_drop.then_some(Refusal::NoLocalEndpoints))
    .filter(|_| was_stopped && case.passed_untranslated())
}

/// Cilium drops it or sends ICMP, and its oldest releases let it pass as if it were for no Service.
fn was_stopped_by_a_datapath(case: &Case) -> bool {
    case.node.services().datapath.is_some()
        && match case.fate.outcome {
            Outcome::Dropped => case
                .cilium_drop()
                .is_some_and(|drop| drop.code == DropNote::NO_BACKEND),
            outcome => matches!(outcome, Outcome::Refused | Outcome::Left),
        }
}

/// Both may run on one node.
pub(super) fn refuser(case: &Case) -> Term {
    match case.lost_to(LossKind::Netfilter) {
        true => "kube-proxy".into(),
        false => case.node.services().proxy(),
    }
}

pub(super) fn refused(case: &Case, cause: &'static Cause, summary: Text) -> Finding {
    let drop = case.cilium_drop();
    let at_the_socket = case.errno().filter(|_| {
        case.node.services().datapath.is_some() && case.fate.outcome == Outcome::Unseen
    });
    let at_the_socket = at_the_socket.map(|errno| {
        text!(
            "The call failed with \"{}\", and no packet was seen.",
            describe_errno(errno)
        )
    });
    case.finding_by_kube_proxy(cause, summary)
        .about(Subject::Address(case.exchange.server.ip()))
        .likely_unless(case.dropping_rule().is_none_or(controller::is_kube_proxys))
        .likely_unless(
            case.fate.outcome != Outcome::Left
                && drop.as_ref().is_none_or(|drop| drop.is_confirmed),
        )
        .evidence(drop.into_iter().flat_map(|drop| drop.evidence))
        .evidence(at_the_socket)
}

fn without_endpoints(
    node: &Node,
    shown: Text,
    name: Option<&ServiceName>,
    proxy: Term,
    start: impl FnOnce(Text) -> Finding,
) -> Finding {
    if node.services().mode == Some(ProxyMode::Ipvs) && node.services().datapath.is_none() {
        let summary = text!(
            "IPVS has no endpoint for Service {shown}: either none is ready, or its traffic policy is \
             Local and none is on this node."
        );
        return start(summary).at_most(Confidence::Likely).fix(
            "If the Service has ready endpoints, run one of its pods on this node, or set its traffic \
             policy to Cluster. If it has none, find out why its pods are not ready. Next: \
             `kubectl get services,endpointslices -A -o wide`",
        );
    }
    let next = match name {
        Some(_) => advice::endpoint_slices(name),
        None => text!("`kubectl get endpointslices -A`"),
    };
    start(text!("Service {shown} has no ready endpoints, so {proxy} rejects it.")).fix(text!(
        "The network is not at fault: its pods are missing or not ready, or its selector matches none. Next: {next}"
    ))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn kube_proxys_reject_proves_it() {
        let mut node = TestNode::a();
        node.set_endpoints(WEB_SERVICE, &[]);
        node.connect(CLIENT, WEB_SERVICE)
            .dropped_by("KUBE-SERVICES");
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Address(WEB_SERVICE.ip()));
    }

    #[test]
    fn under_ipvs_it_is_only_likely_since_a_local_policy_looks_the_same() {
        let mut node = TestNode::a();
        node.use_proxy(Proxy::Ipvs);
        node.set_endpoints(WEB_SERVICE, &[]);
        node.connect(CLIENT, WEB_SERVICE).dropped_at(Hook::Input);
        node.verdict().assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn another_rules_reject_of_a_service_with_endpoints_is_not_this() {
        let mut node = TestNode::a();
        node.rule("FORWARD", Match::To(API), Step::Reject);
        node.connect(CLIENT, API_SERVICE)
            .translated_to(API)
            .dropped_by("FORWARD");
        node.verdict().assert_cause(&firewall_drop::CAUSE, Proven);
    }

    #[test]
    fn an_empty_service_that_nobody_asked_about_is_harmless() {
        let mut node = TestNode::a();
        node.set_endpoints(WEB_SERVICE, &[]);
        node.verdict().assert_healthy();
    }
}
