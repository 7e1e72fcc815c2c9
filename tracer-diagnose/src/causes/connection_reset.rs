//! A reset cut an open connection while its client was waiting for the server.

use tracer_model::net::Direction;
use tracer_model::record::Content;
use tracer_model::text::text;

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, Trait, advice};

pub static CAUSE: Cause = Cause {
    id: "connection-reset",
    manual: Manual {
        section: Section::OneNode,
        symptom: "\"Connection reset by peer\", on a connection that had opened.",
        evidence: "A reset ended a client's socket that had sent something and had no answer yet. \
            The reset shows whether the server's end gave the connection up, or did not know of it. \
            It is proven if it was made on this node. Only `nettrace watch` and monitor mode see this.",
        fix: "If the server gave it up, read its log. If it did not know of it, find what forgot \
            it: a restart, a flush of conntrack, or the idle time-out of a NAT or a load balancer.",
    },
    rank: Rank::Socket,
    traits: &[Trait::Symptom],
    explains: &[],
    checks: Checks {
        open_connection: Some(open_connection),
        ..Checks::NONE
    },
};

fn open_connection(case: &Case) -> Option<Finding> {
    let exchange = Some(case.exchange).filter(|it| it.was_cut_off())?;
    let reset =
        (exchange.going(Direction::Reply)).find(|reply| reply.content().has_flag(Content::RST))?;
    let (first, backend) = (reset.first(), exchange.backend());
    let maker = case
        .node
        .namespace(first.netns)
        .filter(|here| first.came_in_by().is_none() && here.owns(backend.ip()));
    let server = maker.map_or(
        text!("{}, or something on the way to it,", backend.ip()),
        |here| text!("{}", here.name),
    );
    let summary = text!(
        "{server} reset the connection from {} to {}, which was waiting for an answer.",
        case.client_name(),
        case.describe(exchange.server)
    );
    let next = maker
        .and_then(|here| case.node.pod(here.id))
        .map(|pod| text!(" Next: {}", advice::logs(&pod.name)));
    // A socket that aborts acknowledges what it had. A kernel with no such socket cannot.
    let (meaning, fix) = match reset.content().has_flag(Content::ACK) {
        true => (
            "The reset is that of a socket which was closed with the request unread, or on purpose.",
            text!(
                "Find out why the server, or a proxy or a firewall before it, gives connections up.{next}"
            ),
        ),
        false => (
            "The reset is that of a machine which knew of no such connection.",
            text!(
                "Find what forgot it: a server that restarted, a flush of conntrack, or the idle time-out \
                 of a NAT or a load balancer. TCP keep-alives below that time-out prevent the last.{next}"
            ),
        ),
    };
    let mut finding = case
        .finding(&CAUSE, summary)
        .likely_unless(maker.is_some())
        .about(Subject::Port(backend));
    finding.place.interface = case
        .node
        .link(first.netns, first.device)
        .map(|link| link.name.clone());
    Some(
        finding
            .in_pod(case.node.pod(first.netns))
            .evidence([text!("{meaning}")])
            .fix(fix),
    )
}

#[cfg(test)]
mod tests {
    use tracer_model::record::Mishap;

    use super::CAUSE;
    use crate::testing::*;

    fn reset_by(server: std::net::SocketAddr, was_waiting: bool) -> Verdict {
        let mut node = TestNode::a().watching_everything();
        node.connect(CLIENT, server).answered();
        node.send_segment(CLIENT, server).reset();
        node.tell_of(server, Mishap::Reset { was_waiting });
        node.verdict()
    }

    #[test]
    fn it_is_proven_only_where_the_reset_was_made() {
        reset_by(WEB, true)
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Port(WEB));
        reset_by(API, true)
            .assert_cause(&CAUSE, Likely)
            .says("or something on the way");
    }

    #[test]
    fn a_reset_after_the_last_answer_is_a_way_to_close() {
        reset_by(WEB, false).assert_healthy();
    }
}
