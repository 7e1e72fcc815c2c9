//! A datagram reached the right socket, which had no room for it.

use tracer_model::net::Protocol;
use tracer_model::record::LossKind;
use tracer_model::text::text;

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, advice};

pub static CAUSE: Cause = Cause {
    id: "udp-buffer-full",
    manual: Manual {
        section: Section::OneNode,
        symptom: "Queries are lost under load, or all the time if the server hangs.",
        evidence: "The datagram reached the right socket, whose receive buffer had no room.",
        fix: "See whether the server is hung or short of CPU, and add replicas. A larger buffer \
            helps only with bursts.",
    },
    rank: Rank::Socket,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    if case.exchange.protocol != Protocol::Udp || !case.lost_to(LossKind::SocketFull) {
        return None;
    }
    let (here, was_seen) = (case.here()?, case.loss()?.reason.is_some());
    let socket = here.socket_for(Protocol::Udp, case.last()?.headers.tuple.destination);
    if !was_seen && socket.is_none_or(|socket| socket.queued == 0) {
        return None;
    }
    let summary = text!(
        "The {} reached {}, whose socket has no room: it is not reading fast enough.",
        case.direction(),
        here.name
    );
    let next =
        (case.node.pod(here.id)).map(|pod| text!(" Next: {}", advice::describe_pod(&pod.name)));
    let finding = case
        .finding(&CAUSE, summary)
        .likely_unless(was_seen)
        .about(Subject::Host(here.name.clone()))
        .evidence(socket.map(|socket| {
            text!(
                "{} of its {} bytes are in use.",
                socket.queued,
                socket.capacity
            )
        }));
    Some(finding.fix(text!(
        "See whether it is hung or short of CPU. More replicas help with load; a larger \
         net.core.rmem_default helps only with bursts.{next}"
    )))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_datagram_that_the_socket_has_no_room_for_proves_it() {
        let mut node = TestNode::a();
        node.query(CLIENT, COREDNS)
            .delivered()
            .dropped("SOCKET_RCVBUFF");
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Host("kube-system/coredns".into()));
    }

    #[test]
    fn a_drop_with_no_reason_at_a_socket_with_a_backlog_makes_it_likely() {
        let mut node = TestNode::a();
        node.socket(COREDNS).queued = node.socket(COREDNS).capacity;
        node.query(CLIENT, COREDNS)
            .delivered()
            .dropped_in("udp_queue_rcv_one_skb");
        node.verdict().assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn the_same_drop_at_an_empty_socket_is_not_this() {
        let mut node = TestNode::a();
        node.query(CLIENT, COREDNS)
            .delivered()
            .dropped_in("udp_queue_rcv_one_skb");
        node.verdict().assert_cause(&packet_dropped::CAUSE, Proven);
    }
}
