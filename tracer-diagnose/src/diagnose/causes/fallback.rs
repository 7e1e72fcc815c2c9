//! What can be said when no known cause fits: the last place, the direction, and the kernel's words.

use tracer_model::net::{Direction, Protocol};
use tracer_model::record::{IcmpError, Loss, Point, Role};

use crate::diagnose::case::Case;
use crate::diagnose::{Cause, Confidence, Finding};
use crate::journey::Outcome;

const MEANINGS: [(&str, &str); 28] = [
    (
        "NETFILTER_DROP",
        "netfilter dropped it, though by no rule that could be found",
    ),
    ("NO_SOCKET", "no socket was waiting for it"),
    (
        "OTHERHOST",
        "it was addressed to another MAC address, as after a stale neighbour entry",
    ),
    (
        "NEIGH_FAILED",
        "the next hop did not answer the neighbour look-up",
    ),
    (
        "NEIGH_QUEUEFULL",
        "too many packets were waiting for the next hop's address",
    ),
    (
        "IP_INHDR",
        "its header was refused, as when its TTL runs out",
    ),
    ("IP_INADDRERRORS", "routing refused its destination"),
    ("IP_INNOROUTES", "the route for it discards packets"),
    ("IP_CSUM", "its IP checksum was wrong"),
    ("UDP_CSUM", "its UDP checksum was wrong"),
    ("TCP_CSUM", "its TCP checksum was wrong"),
    ("PKT_TOO_BIG", "it was larger than the MTU"),
    (
        "QDISC_DROP",
        "the device's queueing discipline had no room for it",
    ),
    ("CPU_BACKLOG", "the CPU's receive queue was full"),
    ("TC_INGRESS", "a tc ingress filter dropped it"),
    ("TC_EGRESS", "a tc egress filter dropped it"),
    (
        "SOCKET_FILTER",
        "a filter on the socket or its cgroup dropped it",
    ),
    ("BPF_CGROUP_EGRESS", "a cgroup's eBPF program dropped it"),
    ("XFRM_POLICY", "an IPsec policy refused it"),
    (
        "BRIDGE_INGRESS_STP_STATE",
        "the bridge port is not forwarding",
    ),
    (
        "NO_TX_TARGET",
        "there was no port or tunnel peer to send it to",
    ),
    ("DEV_READY", "the device was not ready"),
    ("QDISC_DROP_OVERLIMIT", "the device's queue was full"),
    ("OVS_DROP_EXPLICIT", "an Open vSwitch flow says to drop it"),
    (
        "OVS_DROP_LAST_ACTION",
        "its Open vSwitch flow sends it nowhere",
    ),
    ("OVS_DROP_METER", "it was over an Open vSwitch meter's rate"),
    (
        "OVS_DROP_CONNTRACK",
        "Open vSwitch's conntrack action failed",
    ),
    ("OVS_DROP_IP_TTL", "its TTL ran out in Open vSwitch"),
];

fn meaning(loss: &Loss) -> Option<&'static str> {
    let of_reason = MEANINGS
        .iter()
        .find(|(reason, _)| loss.reason.as_deref() == Some(reason));
    of_reason.map(|(_, meaning)| *meaning).or_else(|| {
        let function = loss.function.as_deref()?;
        function
            .starts_with("br_")
            .then_some("the bridge did not forward it")
    })
}

fn whereabouts(case: &Case, finding: &Finding) -> String {
    let owner = finding.place.pod.as_deref().unwrap_or(case.node.name());
    finding
        .place
        .interface
        .as_ref()
        .map_or(format!("in {owner}"), |name| {
            format!("at {name} in {owner}")
        })
}

/// A reset or an ICMP error from beyond the node.
pub fn refused_elsewhere(case: &Case) -> Option<Finding> {
    let backend =
        Some(case.exchange.backend()).filter(|_| case.fate.outcome == Outcome::Refused)?;
    let port = format!("{}/{}", backend.port(), case.exchange.protocol);
    let there = format!(
        "To see why, run `{}` on the machine that holds {}.",
        watch_command(case),
        backend.ip()
    );
    let finding = match case.icmp_error() {
        Some((IcmpError::Prohibited, from)) => case.finding(Cause::FirewallDrop, format!("A firewall on {from} rejected the request for {backend} as administratively prohibited.")),
        Some((error, from)) if error != IcmpError::PortUnreachable || from != backend.ip() && from != case.exchange.server.ip() => {
            case.finding(Cause::PacketDropped, format!("{from} could not deliver the request for {backend}, and sent ICMP \"{error}\"."))
        }
        _ => case
            .finding(Cause::NoListener, format!("{} refused the request: nothing listens there on port {port}.", backend.ip()))
            .evidence(["A firewall that rejects with a reset or \"port unreachable\" looks the same from here.".to_owned()]),
    };
    Some(
        finding
            .at_most(Confidence::Likely)
            .about(backend)
            .fix(there),
    )
}

fn watch_command(case: &Case) -> String {
    let suffix = if case.exchange.protocol == Protocol::Udp {
        "/udp"
    } else {
        ""
    };
    let backend = case.exchange.backend();
    match case.exchange.is_dns() && backend.port() == tracer_model::net::DNS_PORT {
        true => "nettrace dns --watch --deep".to_owned(),
        false if backend.is_ipv6() => {
            format!("nettrace service '{backend}{suffix}' --watch --deep")
        }
        false => format!("nettrace service {backend}{suffix} --watch --deep"),
    }
}

pub fn last_seen(case: &Case) -> Finding {
    let (mut finding, direction) = (
        case.finding(Cause::PacketDropped, String::new()),
        case.direction(),
    );
    let place = whereabouts(case, &finding);
    let advice = "No known cause fits. Start from that place; -v shows every hop, and --write saves it all for a bug report.";
    match case.fate.outcome {
        Outcome::Left => return beyond_the_node(case),
        Outcome::Misaddressed => {
            let source = case
                .last()
                .map_or(case.exchange.backend(), |event| event.headers.tuple.source);
            finding.summary = format!(
                "The reply reached {} from {source} instead of {}, so it was thrown away.",
                case.client_name(),
                case.exchange.expected_source()
            );
            return finding.fix("Its address was not translated back. Look for a notrack rule, a conntrack zone, or a route that takes the reply around this node's conntrack.");
        }
        Outcome::Unanswered => {
            finding.summary = format!("The request arrived {place}, and nothing was sent back.");
            finding.confidence = Confidence::Likely;
        }
        Outcome::Unseen => {
            let why = case.errno().map_or("got no answer".to_owned(), |errno| {
                format!(
                    "failed with \"{}\"",
                    tracer_model::errno::describe_errno(errno)
                )
            });
            finding.summary = format!(
                "The probe to {} {why}, and its packets were not seen.",
                case.describe(case.exchange.server)
            );
            finding.confidence = if case.errno().is_some() {
                Confidence::Likely
            } else {
                Confidence::Possible
            };
        }
        _ => match case.loss() {
            Some(loss) => {
                let meaning = meaning(loss)
                    .map(|meaning| format!(": {meaning}"))
                    .unwrap_or_default();
                finding.summary =
                    format!("The kernel dropped the {direction} {place}{meaning} ({loss}).");
            }
            None => {
                finding.summary = format!(
                    "The {direction} was last seen {place}, and the kernel reported no drop."
                );
                finding.confidence = Confidence::Likely;
            }
        },
    }
    finding.evidence(surroundings(case)).fix(advice)
}

/// Facts about the place that often turn out to be the cause.
fn surroundings(case: &Case) -> Vec<String> {
    let (Some(here), Some(event)) = (case.here(), case.last()) else {
        return Vec::new();
    };
    let destination = event.outermost().destination.ip();
    let onward = case
        .node
        .pod_at(destination)
        .and_then(|pod| case.node.port_of(pod.id))
        .filter(|_| case.is_on_the_node());
    let down = case
        .link()
        .into_iter()
        .chain(onward)
        .find(|link| !link.up)
        .map(|link| format!("{} is down.", link.name));
    let discarding = here.route_to(destination).filter(|route| route.discards);
    let discarding = discarding.map(|route| {
        format!(
            "The route for {} is a blackhole, unreachable or prohibit route.",
            route.destination
        )
    });
    let queued = (event.point == Point::Queue)
        .then(|| "It was queued for a program in user space.".to_owned());
    [down, discarding, queued].into_iter().flatten().collect()
}

fn beyond_the_node(case: &Case) -> Finding {
    let (backend, event) = (case.exchange.backend(), case.last());
    let interface = case.link().map_or("an interface", |link| &link.name);
    let summary = match case.direction() {
        Direction::Request => format!(
            "The request for {} left on {interface}, and nothing came back.",
            case.describe(backend)
        ),
        Direction::Reply => format!(
            "The reply left on {interface} instead of returning to {}.",
            case.client_name()
        ),
    };
    let tunnel = event.and_then(|event| event.tunnel);
    let mut candidates = vec![match tunnel {
        Some(outer) if outer.destination.port() != 0 => format!(
            "a firewall or security group that blocks UDP port {} between the nodes",
            outer.destination.port()
        ),
        _ => "a firewall or security group on the way, or no route back".to_owned(),
    }];
    candidates.push("a fault on the far machine".to_owned());
    if case.exchange.protocol == Protocol::Udp && !case.exchange.is_dns() {
        candidates.push("a server that simply does not answer this datagram".to_owned());
    }
    let peer = tunnel.map_or(format!("the node that holds {}", backend.ip()), |outer| {
        format!("the node at {}", outer.destination.ip())
    });
    let control = case
        .with_role(Role::FromNode)
        .find(|control| control.server == backend)
        .map(|control| {
            format!(
                "The same probe from the node itself is {}.",
                if case.succeeded(control) {
                    "answered"
                } else {
                    "not answered either"
                }
            )
        });
    if let Some(host) = super::routing::way_back(case) {
        let client = case.exchange.client.ip();
        let finding = case.finding(Cause::UnansweredBeyondNode, summary);
        return finding
            .at_most(Confidence::Possible)
            .about(backend.ip())
            .evidence(control)
            .evidence([format!("It left with the pod's own address, {client}, which {host} does answer, so this network routes to pods.")])
            .fix(format!("See whether {}, or a firewall on the way to it, admits the pods' addresses on port {}, and whether it has a route to them.", backend.ip(), backend.port()));
    }
    let finding = case
        .finding(Cause::UnansweredBeyondNode, summary)
        .at_most(Confidence::Possible)
        .about(backend.ip());
    let finding = match case.direction() {
        Direction::Reply => Finding {
            cause: Cause::PacketDropped,
            confidence: Confidence::Likely,
            ..finding
        },
        Direction::Request => finding.evidence([format!(
            "One node cannot tell these apart: {}.",
            candidates.join("; ")
        )]),
    };
    finding.evidence(control).fix(format!(
        "Run `{}` on {peer}, and repeat this command meanwhile. With --write on both, \
         `nettrace replay` joins them; `nettrace fleet` does all of that.",
        watch_command(case)
    ))
}
