//! What can be said when no other cause fits: the last place, the direction, and the kernel's words.

use tracer_model::errno::describe_errno;
use tracer_model::node::Way;
use tracer_model::record::{Loss, Point};
use tracer_model::text::{Text, text};

use super::unanswered_beyond_node;
use crate::evidence::{Case, Transit};
use crate::finding::{Cause, Checks, Confidence, Finding, Manual, Place, Rank, Section, Trait};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "packet-dropped",
    manual: Manual {
        section: Section::NothingElseFits,
        symptom: "Anything that no other cause explains.",
        evidence: "The last place where the packet was seen, its direction, and the kernel's drop \
            reason and function. It is proven only if the kernel reported a drop.",
        fix: "Start from that place. -v shows every hop, --functions adds the kernel's own functions to \
            them, and --write saves the capture for a bug report.",
    },
    rank: Rank::LastSighting,
    traits: &[Trait::Symptom, Trait::Unexplained],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        refusal: Some(refusal),
        transit: Some(transit),
        ..Checks::NONE
    },
};

/// A netkit pair with no program, whose policy is then to drop.
fn failure(case: &Case) -> Option<Finding> {
    let (here, link, stage, end) = case.netkit_end()?;
    if !end.programs.as_ref()?.is_empty() || !end.drops_by_default {
        return None;
    }
    let summary = text!(
        "{} dropped the {}: it has no {stage} program, and its policy is to drop without one.",
        link.name,
        case.direction()
    );
    let finding = case
        .finding(&CAUSE, summary)
        .in_pod(case.node.pod(here.id))
        .on_interface(&link.name);
    Some(finding.fix(
        "The CNI's agent attaches that program. See whether it runs on this node, and what its log says of this pod.",
    ))
}

fn refusal(case: &Case) -> Option<Finding> {
    let ((error, from), backend) = (case.icmp_error()?, case.exchange.backend());
    let summary =
        text!("{from} could not deliver the request for {backend}, and sent ICMP \"{error}\".");
    Some(case.finding(&CAUSE, summary))
}

fn transit(transit: &Transit) -> Option<Finding> {
    let (port, name) = (
        transit.lost_outside().and(transit.port_with_no_tunnel())?,
        &transit.to.name,
    );
    let summary = text!(
        "{} tunnels to UDP port {port}, and {name} has no tunnel on that port.",
        transit.from.name
    );
    let mut finding = transit.finding(&CAUSE, summary).at_most(Confidence::Likely);
    (finding.place.node, finding.place.interface) = (name.clone(), None);
    Some(finding.fix(text!(
        "Check that the CNI's agent runs on {name}, with the same port."
    )))
}

/// It fits any failure, so it is asked last.
pub(crate) fn last_seen(case: &Case) -> Finding {
    let (exchange, direction) = (case.exchange, case.direction());
    let Place {
        node,
        pod,
        interface,
        ..
    } = case.finding(&CAUSE, Text::default()).place;
    let place = text!(
        "{}in {}",
        interface.map(|name| text!("at {name} ")),
        pod.unwrap_or(node)
    );
    let (summary, confidence) = match (case.fate.outcome, case.loss(), case.errno()) {
        (Outcome::Left, ..) => return reply_left(case),
        (Outcome::Misaddressed, ..) => return misaddressed(case),
        (Outcome::Stalled, ..) => (
            text!(
                "The connection opened, and data in its {direction} was last seen {place} and never acknowledged."
            ),
            Confidence::Likely,
        ),
        (Outcome::Unanswered, ..) => (
            text!("The request arrived {place}, and nothing was sent back."),
            Confidence::Likely,
        ),
        (Outcome::Unseen, _, errno) => {
            let (what, confidence) = match errno {
                Some(errno) => (
                    text!("failed with \"{}\"", describe_errno(errno)),
                    Confidence::Likely,
                ),
                None => (text!("got no answer"), Confidence::Possible),
            };
            let server = case.describe(exchange.server);
            (
                text!("The probe to {server} {what}, and its packets were not seen."),
                confidence,
            )
        }
        (_, Some(loss), _) => {
            let meaning = meaning(loss).map(|meaning| text!(": {meaning}"));
            (
                text!("The kernel dropped the {direction} {place}{meaning} ({loss})."),
                Confidence::Proven,
            )
        }
        (_, None, _) => (
            text!("The {direction} was last seen {place}, and the kernel reported no drop."),
            Confidence::Likely,
        ),
    };
    case.finding(&CAUSE, summary).at_most(confidence).evidence(surroundings(case)).evidence(last_call(case)).fix(text!(
        "No known cause fits. Start from that place; -v shows every hop{}, and --write saves it all for a bug report.",
        exchange.calls.is_empty().then(|| text!(", `--functions '{}'` the kernel's functions on the way", functions_to_probe(case)))
    ))
}

fn last_call(case: &Case) -> Option<Text> {
    match &case.exchange.calls_with(case.fate.packet?).last()?.point {
        Point::Function { name } => Some(text!(
            "Of the functions that were probed, {name} had it last."
        )),
        _ => None,
    }
}

/// Those of the layer that had it last. Each of these stays within the limit on their number.
fn functions_to_probe(case: &Case) -> &'static str {
    let function = case
        .loss()
        .and_then(|loss| loss.function.as_deref())
        .unwrap_or_default();
    let is_on_a_bridge =
        case.loss().is_none() && case.link().is_some_and(|link| link.master.is_some());
    let layers = ["br_*", "udp*", "xfrm_*", "neigh_*", "nf_*hook*", "tcp_v?_*"];
    let own = layers.into_iter().find(|glob| {
        glob.split(['*', '?'])
            .next()
            .is_some_and(|start| function.starts_with(start))
    });
    match (own, case.exchange.client.is_ipv6()) {
        (Some(own), _) => own,
        _ if is_on_a_bridge => layers[0],
        (None, true) => "ip6_*",
        (None, false) => "ip_*",
    }
}

fn reply_left(case: &Case) -> Finding {
    let summary = text!(
        "The reply left on {} instead of returning to {}.",
        unanswered_beyond_node::exit(case),
        case.client_name()
    );
    let finding = case.finding(&CAUSE, summary).at_most(Confidence::Likely);
    unanswered_beyond_node::to_follow_there(case, finding)
}

fn misaddressed(case: &Case) -> Finding {
    let source = case
        .last()
        .map_or(case.exchange.backend(), |event| event.headers.tuple.source);
    let summary = text!(
        "The reply reached {} from {source} instead of {}, so it was thrown away.",
        case.client_name(),
        case.exchange.expected_source()
    );
    case.finding(&CAUSE, summary).fix(
        "Its address was not translated back. Look for a notrack rule, a conntrack zone, or a route that \
         takes the reply around this node's conntrack.",
    )
}

/// Facts about the place that often turn out to be the cause.
fn surroundings(case: &Case) -> Vec<Text> {
    let Some(event) = case.last() else {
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
        .map(|link| text!("{} is down.", link.name));
    let discarding = (case.passages_in_question().pop())
        .filter(|passage| passage.choice.way == Way::Discarded)
        .map(|passage| text!("It was discarded by {}.", passage.account()));
    let queued =
        (event.point == Point::Queue).then(|| text!("It was queued for a program in user space."));
    [down, discarding, queued].into_iter().flatten().collect()
}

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

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_drop_that_no_other_cause_explains_is_proven_with_its_place() {
        let mut node = TestNode::a();
        node.connect(CLIENT, WEB).delivered().dropped("TCP_CSUM");
        let verdict = node.verdict();
        verdict.assert_cause(&CAUSE, Proven);
        assert_eq!(verdict.first().place.pod, Some("shop/web".into()));
    }

    #[test]
    fn a_packet_that_vanishes_makes_it_likely() {
        let mut node = TestNode::a();
        node.connect(CLIENT, API).enters_the_node();
        node.verdict().assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn one_that_vanishes_while_events_are_lost_makes_it_only_possible() {
        let mut node = TestNode::a();
        node.connect(CLIENT, API).enters_the_node();
        node.lose_events();
        node.verdict().assert_cause(&CAUSE, Possible);
    }

    #[test]
    fn the_drop_of_a_sniffers_copy_is_no_loss() {
        let mut node = TestNode::a();
        node.query(CLIENT, COREDNS)
            .delivered()
            .dropped_in("packet_rcv");
        node.verdict()
            .assert_cause(&dns_server_silent::CAUSE, Likely);
    }
}
