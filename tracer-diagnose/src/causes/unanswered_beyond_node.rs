//! The request left the node as it should, and nothing came back.

use tracer_model::net::{Direction, Protocol};
use tracer_model::text::{Text, count, joined, text};

use crate::evidence::{Asked, Case};
use crate::finding::{
    Cause, Checks, Confidence, Finding, Manual, Rank, Section, Subject, Trait, advice,
};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "unanswered-beyond-node",
    manual: Manual {
        section: Section::NothingElseFits,
        symptom: "A request to another machine times out.",
        evidence: "It left this node properly and nothing came back. One node cannot say more, so \
            the result is inconclusive.",
        fix: "Run the printed --watch command on the other node, and repeat the probe. With \
            --write on both, `nettrace replay` joins the two. `nettrace fleet` does all of that.",
    },
    rank: Rank::LastSighting,
    traits: &[Trait::Inconclusive, Trait::Unexplained],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        stall: Some(stall),
        api: Some(api),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    if case.fate.outcome != Outcome::Left || case.direction() != Direction::Request {
        return None;
    }
    let backend = case.exchange.backend();
    let summary = text!(
        "The request for {} left on {}, and nothing came back.",
        case.describe(backend),
        exit(case)
    );
    let finding = case.finding(&CAUSE, summary).at_most(Confidence::Possible);
    let Some(host) = case.way_back() else {
        let doubt = text!(
            "One node cannot tell these apart: {}.",
            joined(candidates(case), "; ")
        );
        return Some(to_follow_there(case, finding.evidence([doubt])));
    };
    let routed = text!(
        "It left with the pod's own address, {}, which {host} does answer, so this network routes to pods.",
        case.exchange.client.ip()
    );
    let finding = finding
        .about(Subject::Address(backend.ip()))
        .evidence(from_the_node(case))
        .evidence([routed]);
    Some(finding.fix(text!(
        "See whether {}, or a firewall on the way to it, admits the pods' addresses on port {}, and \
         whether it has a route to them.",
        backend.ip(), backend.port()
    )))
}

/// The connection opened, and something beyond this node lets no more through.
fn stall(case: &Case) -> Option<Finding> {
    let (exchange, stall) = (case.exchange, case.exchange.stall(case.node)?);
    let is_for_a_far_client = exchange.is_midstream && stall.direction == Direction::Reply;
    let is_within_the_node = match is_for_a_far_client {
        true => case
            .node
            .namespaces()
            .any(|here| here.owns(exchange.client.ip())),
        false => exchange.server_namespace(case.node).is_some(),
    };
    if case.loss().is_some() || is_within_the_node {
        return None;
    }
    if exchange.is_midstream {
        return Some(stall_midstream(
            case,
            stall.missing_bytes,
            is_for_a_far_client,
        ));
    }
    let (server, bytes) = (
        case.describe(exchange.backend()),
        count(stall.missing_bytes, "byte"),
    );
    let summary = match stall.direction {
        Direction::Request => {
            text!(
                "The connection to {server} opened, but the {bytes} that were then sent were never acknowledged."
            )
        }
        Direction::Reply => {
            text!("The connection to {server} opened, but {bytes} that it sent never arrived.")
        }
    };
    let doubt = text!(
        "Nothing on this node dropped them. A firewall on the way that reads the data does this."
    );
    let finding = case.finding(&CAUSE, summary).at_most(Confidence::Possible);
    Some(to_follow_there(case, finding.evidence([doubt])))
}

fn stall_midstream(case: &Case, bytes: u32, is_for_a_far_client: bool) -> Finding {
    let exchange = case.exchange;
    let peer = if is_for_a_far_client {
        exchange.client.ip()
    } else {
        exchange.backend().ip()
    };
    let summary = text!(
        "The connection from {} to {} has stalled: {} for {peer} left on {}, and no acknowledgement came back.",
        case.client_name(),
        case.describe(exchange.server),
        count(bytes, "byte"),
        exit(case)
    );
    let doubt = text!(
        "Nothing on this node dropped them. The peer may have gone, or a firewall or a NAT on the way may have forgotten the connection."
    );
    let finding = case
        .finding(&CAUSE, summary)
        .at_most(Confidence::Possible)
        .about(Subject::Address(peer));
    finding.evidence([doubt]).fix(text!(
        "Run `nettrace watch host {peer}` on the machine that holds {peer}; `nettrace fleet watch` does that on every node. \
         If the connection had been idle, TCP keep-alives stop a NAT from forgetting it."
    ))
}

/// For a watch in which `lost` of `all` connections to the server needed a second SYN.
pub(crate) fn first_tries(case: &Case, lost: u64, all: u64) -> Finding {
    let summary = text!(
        "{lost} of {} to {} opened only when the SYN was sent again, a second later.",
        count(all, "connection"),
        case.describe(case.exchange.server)
    );
    let doubt = text!(
        "The first SYN left the node. It or its answer was lost beyond it, or the server's queue was full."
    );
    let mut finding = case
        .finding(&CAUSE, summary)
        .at_most(Confidence::Possible)
        .going(Direction::Request)
        .in_pod(None);
    finding.place.interface = None;
    to_follow_there(case, finding.evidence([doubt]))
}

/// The fleet has done what one node would advise.
fn api(seen: &Finding, asked: &Asked) -> Option<Finding> {
    let request = asked
        .request
        .as_ref()
        .filter(|_| seen.fix.is_to_follow_on)?;
    let is_listed = asked
        .port()
        .is_none_or(|port| port.endpoints.contains(&request.backend));
    let stray = (!is_listed && request.backend != request.server).then(|| {
        text!(
            "The API does not list {} as one of the Service's endpoints.",
            request.backend
        )
    });
    Some(seen.clone().evidence(stray).fix(text!(
        "No agent saw what became of it. See that {} is up, and that the firewalls and security groups \
         on the way admit {} on port {}/{}.",
        request.backend.ip(),
        request.source,
        request.backend.port(),
        request.protocol
    )))
}

pub(super) fn exit(case: &Case) -> Text {
    case.link()
        .map_or(text!("an interface"), |link| Text::from(&link.name))
}

pub(super) fn to_follow_there(case: &Case, finding: Finding) -> Finding {
    let backend = case.exchange.backend().ip();
    let peer = match case.last().and_then(|event| event.tunnel) {
        Some(outer) => text!("the node at {}", outer.destination.ip()),
        None => text!("the node that holds {backend}"),
    };
    let mut finding = finding.about(Subject::Address(backend)).evidence(from_the_node(case)).fix(text!(
        "Run {} on {peer}, and repeat this command meanwhile. With --write on both, `nettrace replay` \
         joins them; `nettrace fleet` does all of that.",
        advice::watch_there(case.exchange)
    ));
    finding.fix.is_to_follow_on = true;
    finding
}

fn candidates(case: &Case) -> Vec<Text> {
    let on_the_way = match case
        .last()
        .and_then(|event| event.tunnel)
        .map(|outer| outer.destination.port())
    {
        Some(port @ 1..) => {
            text!("a firewall or security group that blocks UDP port {port} between the nodes")
        }
        _ => text!("a firewall or security group on the way, or no route back"),
    };
    let mut candidates = vec![on_the_way, text!("a fault on the far machine")];
    if case.exchange.protocol == Protocol::Udp && !case.exchange.is_dns() {
        candidates.push(text!("a server that simply does not answer this datagram"));
    }
    candidates
}

fn from_the_node(case: &Case) -> Option<Text> {
    let outcome = match case.answers_the_node(case.exchange.backend())? {
        true => "answered",
        false => "not answered either",
    };
    Some(text!("The same probe from the node itself is {outcome}."))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_request_that_leaves_and_gets_no_reply_leaves_the_result_open() {
        let mut node = TestNode::a();
        node.connect(CLIENT, API_SERVICE)
            .translated_to(API)
            .leaves();
        node.verdict()
            .assert_cause(&CAUSE, Possible)
            .about(Subject::Address(API.ip()))
            .assert_status(Status::Inconclusive);
    }

    #[test]
    fn a_reply_that_came_back_and_was_dropped_here_is_not_this() {
        let mut node = TestNode::a();
        node.rule("FORWARD", Match::From(API), Step::Drop);
        node.connect(CLIENT, API).replied().dropped_by("FORWARD");
        node.verdict().assert_cause(&firewall_drop::CAUSE, Proven);
    }
}
