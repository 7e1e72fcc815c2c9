//! The network delivered the request, and the server failed it.

use tracer_model::net::Direction;
use tracer_model::node::Namespace;
use tracer_model::record::{Dialogue, Ending, Stage};
use tracer_model::text::{Text, count, span, text};

use crate::evidence::Case;
use crate::finding::{
    Cause, Checks, Confidence, Finding, Manual, Rank, Section, Subject, Trait, advice,
};
use crate::journey::Exchange;

pub static CAUSE: Cause = Cause {
    id: "application-error",
    manual: Manual {
        section: Section::Application,
        symptom: "Requests fail or hang, though connections open.",
        evidence: "The server answered 5xx, hung up, or acknowledged the request and said nothing, \
            and no data was lost either way. Any other status is healthy. It is only likely where a \
            proxy or a firewall could have done it in the server's place.",
        fix: "The network is not at fault. Read the server's log.",
    },
    rank: Rank::Inference,
    traits: &[Trait::Symptom],
    explains: &[],
    checks: Checks {
        reply: Some(reply),
        ..Checks::NONE
    },
};

/// Just under the time after which the first keep-alive is sent.
const QUIET_NS: u64 = 900_000_000;

fn reply(case: &Case) -> Option<Finding> {
    let dialogue = case
        .exchange
        .dialogue()
        .filter(|dialogue| !dialogue.is_served())?;
    let last = last_leg(case);
    let server = name_of_the_server(case);
    let waited = || {
        span(std::time::Duration::from_nanos(
            case.exchange
                .ended_ns
                .saturating_sub(case.exchange.started_ns),
        ))
    };
    let body = count(dialogue.body_bytes, "byte");
    let summary = match (dialogue.stage, dialogue.status, &dialogue.ending) {
        (_, Some(status @ 500..), _) => {
            text!("{server} answered the request with status {status}.")
        }
        (Stage::Tls, ..) | (Stage::Open, _, Ending::Silence) => return None,
        // With no connection of its own, it is the proxy that hung up, and why is not known.
        (Stage::Open, ..) if last.proxy(case.node).is_some() => return None,
        (Stage::Open, ..) => text!("{server} took the connection and hung up at once."),
        (_, Some(status), Ending::Silence) => {
            text!(
                "{server} began to answer with status {status}, and stopped after {body} of the body."
            )
        }
        (_, Some(status), _) => {
            text!(
                "{server} began to answer with status {status}, and broke off after {body} of the body."
            )
        }
        (_, None, Ending::Silence) => {
            text!(
                "{server} acknowledged the request, and said nothing for {}.",
                waited()
            )
        }
        (_, None, Ending::Closed | Ending::Reset) => {
            text!("{server} hung up without answering the request.")
        }
        (_, None, _) => text!("{server} answered with something that is not HTTP/1."),
    };
    let (confidence, doubt) = certainty(case, dialogue);
    let hint = match (&dialogue.ending, dialogue.status) {
        (Ending::Silence, None) => Some(" If it is only slow, --timeout waits longer."),
        (Ending::Garbled | Ending::Closed | Ending::Reset, None)
            if dialogue.stage == Stage::Request =>
        {
            Some(
                " Check that this port speaks what the URL says, and not only TLS, HTTP/2 or another protocol.",
            )
        }
        _ => None,
    };
    let finding = (case.finding(&CAUSE, summary).at_most(confidence))
        .in_pod(pod_of_the_server(case))
        .about(Subject::Port(case.exchange.server))
        .evidence(doubt);
    let verdict = match confidence {
        Confidence::Possible => "Nothing shows a fault in the network.",
        _ => "The network delivered the request.",
    };
    Some(finding.fix(text!("{verdict}{hint}{}", log_of_the_server(case))))
}

/// How surely it was the server itself that ended the dialogue so, and why no more surely.
pub(super) fn certainty(case: &Case, dialogue: &Dialogue) -> (Confidence, Option<Text>) {
    let (node, exchange, last) = (case.node, case.exchange, last_leg(case));
    let doubt = |confidence, why: &'static str| (confidence, Some(text!("{why}")));
    let is_silent =
        dialogue.ending == Ending::Silence && dialogue.status.is_none_or(|code| code < 500);
    let is_here = last.server_namespace(node).is_some();
    let has_hung_up =
        matches!(dialogue.ending, Ending::Closed | Ending::Reset) && dialogue.status.is_none();
    if exchange.packets.is_empty() || exchange.is_lossy {
        return match is_silent {
            true => doubt(
                Confidence::Possible,
                "Its packets were not all seen, so the network may have lost the answer.",
            ),
            false => (Confidence::Likely, None),
        };
    }
    if let Some(proxy) = last.proxy(node) {
        let why = text!(
            "A proxy in {} took the connection, and no new one of its own was seen, so this may be the proxy's doing.",
            proxy.name
        );
        return (Confidence::Likely, Some(why));
    }
    // A proxy's own connection sends no keep-alive for nettrace.
    let was_probed = std::ptr::eq(last, exchange) && exchange.was_quiet_for(QUIET_NS, node);
    let has_replied = last
        .going(Direction::Reply)
        .filter(|it| it.is_substantial())
        .count()
        > 1;
    match (is_silent, is_here) {
        (true, false) if !was_probed => doubt(
            Confidence::Possible,
            "Nothing shows that it sent no answer, which may have been lost on the way.",
        ),
        (true, false) => doubt(
            Confidence::Proven,
            "It answers keep-alives, and their numbers show that it has sent nothing more.",
        ),
        (false, false) if has_hung_up && !has_replied => doubt(
            Confidence::Likely,
            "A proxy or a firewall on the way that ends connections looks the same from here.",
        ),
        _ if dialogue.stage == Stage::Open => (Confidence::Likely, None),
        _ => (Confidence::Proven, None),
    }
}

pub(super) fn log_of_the_server(case: &Case) -> Text {
    match pod_of_the_server(case) {
        Some(pod) => text!(" Next: {}", advice::logs(&pod.name)),
        None => text!(" Read the server's log."),
    }
}

/// The connection that came nearest to the application.
fn last_leg<'a>(case: &Case<'a>) -> &'a Exchange {
    let legs = std::iter::successors(case.onward(), |leg| case.of(leg).onward());
    legs.last().unwrap_or(case.exchange)
}

pub(super) fn pod_of_the_server<'a>(case: &Case<'a>) -> Option<&'a Namespace> {
    case.node
        .pod(last_leg(case).server_namespace(case.node)?.id)
}

pub(super) fn name_of_the_server(case: &Case) -> Text {
    let last = last_leg(case);
    match (pod_of_the_server(case), last.proxy_by_the_client(case.node)) {
        (Some(pod), None) => text!("{} ({})", last.backend(), pod.name),
        (None, None) => case.describe(last.backend()),
        (_, Some(_)) => case.describe(last.server),
    }
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn only_5xx_is_an_error() {
        for (status, is_an_error) in [
            (200, false),
            (302, false),
            (404, false),
            (500, true),
            (503, true),
        ] {
            let mut node = TestNode::a();
            node.get(API)
                .acknowledged()
                .ends(Stage::Body, Ending::Done, |it| it.status = Some(status));
            match is_an_error {
                true => node.verdict().assert_cause(&CAUSE, Proven),
                false => node.verdict().assert_healthy(),
            };
        }
    }

    /// The server is on another node, and has sent `sent` bytes by its answer to a keep-alive.
    fn silence(sent: Option<u32>) -> Verdict {
        let mut node = TestNode::a();
        let request = node.get(API).acknowledged();
        let request = sent
            .into_iter()
            .fold(request, |request, sent| request.kept_alive(sent));
        request.ends(Stage::Request, Ending::Silence, |_| {});
        node.verdict()
    }

    #[test]
    fn silence_is_the_servers_only_if_its_numbers_show_that_it_sent_nothing() {
        silence(Some(0)).assert_cause(&CAUSE, Proven);
        silence(None).assert_cause(&CAUSE, Possible);
        silence(Some(14_480)).assert_cause(&mtu_blackhole::CAUSE, Likely);
        silence(Some(120)).assert_cause(&unanswered_beyond_node::CAUSE, Possible);
    }

    #[test]
    fn a_request_that_is_never_acknowledged_is_not_the_servers_doing() {
        let mut node = TestNode::a();
        let request = node
            .get(API)
            .segment(Direction::Request, (0, 0), 80)
            .leaves();
        request.ends(Stage::Request, Ending::Silence, |_| {});
        node.verdict()
            .assert_cause(&unanswered_beyond_node::CAUSE, Possible);
    }

    #[test]
    fn a_stream_may_pause_and_a_body_of_known_length_may_not() {
        for is_open_ended in [true, false] {
            let mut node = TestNode::a();
            let head = node
                .get(WEB)
                .acknowledged()
                .segment(Direction::Reply, (0, 80), 90)
                .delivered();
            head.ends(Stage::Body, Ending::Silence, |it| {
                (it.status, it.is_open_ended) = (Some(200), is_open_ended)
            });
            match is_open_ended {
                true => node.verdict().assert_healthy(),
                false => node.verdict().assert_cause(&CAUSE, Proven),
            };
        }
    }
}
