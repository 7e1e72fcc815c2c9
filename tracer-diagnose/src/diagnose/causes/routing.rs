//! The node's routing refused the packet, or sent it the wrong way.

use std::net::IpAddr;

use tracer_model::net::{Direction, is_private};
use tracer_model::node::{Link, Namespace, Node, Route};
use tracer_model::record::{IcmpError, LossKind, Point, Role};

use crate::diagnose::case::Case;
use crate::diagnose::shell::{Change, sysctl_name};
use crate::diagnose::{Cause, Confidence, Finding};
use crate::journey::{Exchange, Outcome};

pub fn forwarding_off(case: &Case) -> Option<Finding> {
    let (host, event) = (
        &case.node.host,
        case.last().filter(|_| case.is_on_the_node())?,
    );
    let destination = event.outermost().destination.ip();
    // Bridge netfilter does its own route look-up after DNAT, and gives no reason.
    let is_in_bridge = case
        .loss()?
        .function
        .as_deref()
        .is_some_and(|name| name.starts_with("br_nf_pre_routing_finish"));
    if !(case.lost_to(LossKind::NotForwarded) || is_in_bridge) || host.owns(destination) {
        return None;
    }
    let link = host.routing_link(event.input_device)?;
    let finding = case.finding(Cause::ForwardingOff, String::new());
    with_forwarding_setting(finding, case.node, link, destination.is_ipv6())
}

/// Completes the finding, unless the node forwards what comes in on `link`.
pub fn with_forwarding_setting(
    finding: Finding,
    node: &Node,
    link: &Link,
    ipv6: bool,
) -> Option<Finding> {
    let sysctls = &node.host.sysctls;
    let own = format!("net/ipv4/conf/{}/forwarding", link.name);
    let path = match ipv6 {
        true => "net/ipv6/conf/all/forwarding",
        false if sysctls.get(&own)? != 0 => return None,
        false if sysctls.get("net/ipv4/ip_forward")? == 0 => "net/ipv4/ip_forward",
        false => &own,
    };
    let name = sysctl_name(
        sysctls
            .get(path)
            .filter(|value| *value == 0)
            .map(|_| path)?,
    );
    let summary = format!(
        "The node does not forward packets from {}, because {name} is 0.",
        link.name
    );
    let relies_on_advertisements = ipv6 && node.host.routes.iter().any(|route| route.advertised);
    let risk = relies_on_advertisements.then(|| {
        "A forwarding node ignores router advertisements, and this one's routes come from them. Set accept_ra to 2 on the uplink first.".to_owned()
    });
    let fix = format!(
        "Turn forwarding on. To keep that, put `{name} = 1` in /etc/sysctl.d/k8s.conf, and remove whatever sets it to 0."
    );
    Some(
        Finding { summary, ..finding }
            .about(&name)
            .on_interface(&link.name)
            .fix(fix)
            .changes([Change::sysctl(path, 1, 0)])
            .risk(risk),
    )
}

pub fn reverse_path(case: &Case) -> Option<Finding> {
    let (here, event, loss) = (case.here()?, case.last()?, case.loss()?);
    let source = Some(event.outermost().source.ip()).filter(IpAddr::is_ipv4)?;
    let link = here.routing_link(event.input_device)?;
    let own = here.sysctls.of_link(&link.name, "rp_filter")?;
    let mode = own.max(here.sysctls.get("net/ipv4/conf/all/rp_filter")?);
    let way_back = here.route_to(source).filter(|route| !route.discards);
    let fails_the_test =
        mode != 0 && way_back.is_none_or(|route| mode == 1 && !route.devices.contains(&link.index));
    let is_at_routing = loss.reason.is_none()
        && loss
            .function
            .as_deref()
            .is_some_and(|name| name.starts_with("ip_rcv_finish"));
    if !(case.lost_to(LossKind::ReversePath) || is_at_routing && fails_the_test) {
        return None;
    }
    let expected = way_back
        .and_then(|route| here.link(*route.devices.first()?))
        .filter(|other| other.index != link.index);
    let why = match (expected, way_back) {
        (Some(expected), _) => format!("the route back to {source} is through {}", expected.name),
        (None, Some(_)) => format!("policy routing sends {source} another way"),
        (None, None) => format!("there is no route back to {source}"),
    };
    let summary = format!(
        "The reverse-path filter dropped the {}: it came in on {}, but {why}.",
        case.direction(),
        link.name
    );
    let path = format!("net/ipv4/conf/{}/rp_filter", link.name);
    let can_loosen = mode == 1 && way_back.is_some() && case.is_on_the_node();
    let finding = case
        .finding(Cause::RpFilterDrop, summary)
        .likely_unless(loss.reason.is_some())
        .on_interface(&link.name)
        .evidence([format!(
            "rp_filter is {mode} there: the larger of the interface's value and that of `all`."
        )]);
    Some(match can_loosen {
        true => finding
            .fix(format!("Make the routes symmetric, or loosen the filter on that interface and keep `{} = 2` in /etc/sysctl.d.", sysctl_name(&path)))
            .changes([Change::sysctl(&path, 2, own)])
            .risk(Some("A loose filter accepts any routable source address on that interface.".to_owned())),
        false => finding.fix(format!("Add a route to {source} through {}.", link.name)),
    })
}

pub fn no_route(case: &Case) -> Option<Finding> {
    let (here, destination) = match case.last() {
        Some(event) => (case.here()?, event.outermost().destination.ip()),
        None => (
            case.node.namespace(case.exchange.origin?)?,
            case.exchange.server.ip(),
        ),
    };
    let route = here.route_to(destination);
    let was_seen = case.lost_to(LossKind::NoRoute)
        || (case.last().is_none() && case.errno() == Some(tracer_model::errno::ENETUNREACH));
    // A discarding route, and any drop on an older kernel, comes with no reason of its own.
    let is_unexplained = case.lost_to(LossKind::NotForwarded)
        || case.loss().is_some_and(|loss| {
            loss.reason.is_none() && loss.function.as_deref().is_some_and(is_routing_function)
        });
    if route.is_some_and(|route| route.discards)
        || !(was_seen || is_unexplained && route.is_none())
        || (case.last().is_none() && route.is_some())
    {
        return None;
    }
    let summary = format!("{} has no route to {destination}.", here.name);
    let fix = match case.node.pod(here.id) {
        Some(_) => "The CNI plugin gives a pod its routes; recreate the pod, and check the plugin if they stay missing.".to_owned(),
        None => route_advice(case.node, destination),
    };
    let mut finding = case
        .finding(Cause::RouteMissing, summary)
        .likely_unless(was_seen)
        .about(here.id)
        .fix(fix);
    finding.place.pod = case.node.pod(here.id).map(|pod| pod.name.clone());
    Some(finding)
}

fn is_routing_function(name: &str) -> bool {
    name.starts_with("ip_rcv_finish") || name.starts_with("br_nf_pre_routing_finish")
}

fn route_advice(node: &Node, destination: IpAddr) -> String {
    match node.is_pod_address(destination) {
        true => "The CNI's agent on this node adds the routes to other nodes' pods: check its log, and restart it. Next: `kubectl get pods -A -o wide | grep -E 'flannel|calico|cilium|kube-router'`".to_owned(),
        false => "Restore the node's route, usually its default one. See `ip route`.".to_owned(),
    }
}

/// The link on which an unanswered request left with no tunnel around it.
fn bare_exit<'a>(case: &Case<'a>) -> Option<&'a Link> {
    let is_unanswered = matches!(case.fate.outcome, Outcome::Left | Outcome::Refused)
        && case.direction() == Direction::Request;
    let request = case.exchange.request().filter(|_| is_unanswered)?;
    let sent = request.seen_at(&Point::Transmit, case.node.host.id);
    let links: Vec<_> = sent
        .filter_map(|event| case.node.host.link(event.device))
        .collect();
    let was_refused_by_it = case.fate.outcome == Outcome::Refused
        && case
            .icmp_error()
            .is_none_or(|(_, from)| from == case.exchange.backend().ip());
    let is_bare = request.last().tunnel.is_none()
        && !links
            .iter()
            .any(|link| link.is_tunnel() || link.pod.is_some());
    links
        .last()
        .copied()
        .filter(|_| is_bare && !was_refused_by_it)
}

pub fn left_bare(case: &Case) -> Option<Finding> {
    let (node, backend, link) = (case.node, case.exchange.backend().ip(), bare_exit(case)?);
    let tunnel = node
        .host
        .links
        .iter()
        .find(|link| link.is_tunnel() && link.up && carries_pods(node, link))?;
    if !node.is_pod_address(backend) || !node.host.route_to(backend).is_some_and(Route::is_default)
    {
        return None;
    }
    let summary = format!(
        "The node has no route to pod {backend}, so the request left on {} by the default route instead of through {}.",
        link.name, tunnel.name
    );
    let finding = case
        .finding(Cause::RouteMissing, summary)
        .at_most(Confidence::Likely)
        .about(backend);
    Some(finding.fix(route_advice(node, backend)))
}

fn carries_pods(node: &Node, tunnel: &Link) -> bool {
    let has_pod_route = |host: &Namespace| {
        host.main_routes().any(|route| {
            route.devices.contains(&tunnel.index) && node.is_pod_address(route.destination.addr())
        })
    };
    tunnel
        .addresses
        .iter()
        .any(|address| node.is_pod_address(address.addr()))
        || has_pod_route(&node.host)
}

/// A host outside the cluster that does answer the pod's own address, where that speaks for the
/// way back from the one that failed.
pub fn way_back(case: &Case) -> Option<IpAddr> {
    let (node, failed) = (case.node, case.exchange.backend().ip());
    let is_behind_a_router = node.host.route_to(failed)?.gateway.is_some();
    let needs_nat =
        is_private(case.exchange.client.ip()) && !is_private(failed) && is_behind_a_router;
    let is_answered = |control: &&Exchange| {
        let other = case.of(control);
        let has_refused =
            other.icmp_error() == Some((IcmpError::PortUnreachable, control.server.ip()));
        control.origin == case.exchange.origin
            && control.left_unmasqueraded(node)
            && (other.fate.outcome.is_success() || has_refused)
    };
    let hosts = case.with_role(Role::WayBack).filter(is_answered);
    let hosts = hosts.map(|control| control.server.ip());
    hosts
        .filter(|host| *host == failed || !needs_nat)
        .min_by_key(|host| *host != failed)
}

pub fn unmasqueraded(case: &Case) -> Option<Finding> {
    let (node, backend, link) = (case.node, case.exchange.backend(), bare_exit(case)?);
    let source = case.exchange.request()?.last().headers.tuple.source.ip();
    let pod = node
        .pod_at(source)
        .filter(|_| case.fate.outcome == Outcome::Left)?;
    // Where pod ranges are not known, a Service's endpoint may well be a pod on another node.
    let may_be_a_pod = node.is_pod_address(backend.ip())
        || (case.exchange.is_translated() && node.services().pod_ranges.is_empty());
    let is_same = |control: &&Exchange| {
        (control.protocol, control.server) == (case.exchange.protocol, backend)
    };
    if may_be_a_pod
        || way_back(case).is_some()
        || !case
            .with_role(Role::FromNode)
            .filter(is_same)
            .any(|control| case.succeeded(control))
    {
        return None;
    }
    let summary = format!(
        "Packets from {} leave the cluster on {} with the pod's own address, {source}, and {} does not answer them.",
        pod.name,
        link.name,
        backend.ip()
    );
    let finding = case
        .finding(Cause::MasqueradeMissing, summary)
        .at_most(Confidence::Likely)
        .about("")
        .evidence([format!("The same probe from the node's own address is answered by {backend}.")])
        .fix("Have the CNI masquerade traffic that leaves the pod range (ipMasq, natOutgoing or --ip-masq), or restart its agent if the rule was flushed. If pod addresses are meant to be routable, the far side lacks a route or a firewall rule for them.");
    Some(finding)
}
