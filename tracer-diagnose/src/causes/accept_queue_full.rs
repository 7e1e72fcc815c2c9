//! The server's socket is open, and nothing takes connections from it.

use tracer_model::net::Protocol;
use tracer_model::record::LossKind;
use tracer_model::text::{count, text};

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, advice};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "accept-queue-full",
    manual: Manual {
        section: Section::OneNode,
        symptom: "Connections hang while they open.",
        evidence: "The SYN reached a listening socket whose accept queue is full.",
        fix: "See whether the server is hung or short of CPU. A longer backlog helps only with \
            bursts.",
    },
    rank: Rank::Socket,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        stall: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let here = case
        .here()
        .filter(|_| case.exchange.protocol == Protocol::Tcp)?;
    let socket = here.socket_for(Protocol::Tcp, case.last()?.headers.tuple.destination);
    // The kernel frees a SYN for a full queue without calling it a drop.
    let is_full = case.lost_to(LossKind::ListenOverflow)
        || (case.fate.outcome == Outcome::Unanswered
            && socket.is_some_and(|socket| socket.queued > socket.capacity));
    if !is_full {
        return None;
    }
    let summary = text!(
        "The request reached {}, whose accept queue is full: the server is not accepting connections.",
        here.name
    );
    let waiting = socket.map(|socket| {
        text!(
            "{} wait on {}, whose backlog is {}.",
            count(socket.queued, "connection"),
            socket.local,
            socket.capacity
        )
    });
    let next =
        (case.node.pod(here.id)).map(|pod| text!(" Next: {}", advice::describe_pod(&pod.name)));
    let finding = case
        .finding(&CAUSE, summary)
        .about(Subject::Host(here.name.clone()))
        .evidence(waiting);
    Some(finding.fix(text!(
        "See whether it is hung or short of CPU. A larger listen backlog helps only with bursts.{next}"
    )))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_syn_that_overflows_the_listener_proves_it() {
        let mut node = TestNode::a();
        node.connect(CLIENT, WEB_SERVICE)
            .translated_to(WEB)
            .delivered()
            .dropped("TCP_LISTEN_OVERFLOW");
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Host("shop/web".into()));
    }

    #[test]
    fn a_queue_past_its_backlog_proves_it_where_the_kernel_reports_no_drop() {
        let mut node = TestNode::a();
        node.socket(WEB).queued = node.socket(WEB).capacity + 1;
        node.connect(CLIENT, WEB).delivered();
        node.verdict().assert_cause(&CAUSE, Proven);
    }

    #[test]
    fn silence_from_a_listener_with_room_is_not_this() {
        let mut node = TestNode::a();
        node.socket(WEB).queued = 1;
        node.connect(CLIENT, WEB).delivered();
        node.verdict().assert_cause(&packet_dropped::CAUSE, Likely);
    }
}
