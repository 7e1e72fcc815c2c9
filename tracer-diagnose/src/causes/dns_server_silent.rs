//! The DNS server took the query and said nothing.

use tracer_model::net::Protocol;
use tracer_model::text::{count, text};

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, Trait, advice};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "dns-server-silent",
    manual: Manual {
        section: Section::Dns,
        symptom: "Look-ups time out, all of them or one replica's share.",
        evidence: "The query reached the DNS server, which sent nothing back. It is proven if the \
            server's socket holds what it has not read. If the server's own query failed, that \
            cause is given instead.",
        fix: "See whether the server is frozen, hung or short of CPU, and read its log.",
    },
    rank: Rank::Inference,
    traits: &[Trait::Symptom],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    if case.fate.outcome != Outcome::Unanswered || !case.exchange.is_dns() {
        return None;
    }
    let (here, server) = (case.here()?, case.last()?.headers.tuple.destination);
    let socket = here.socket_for(case.exchange.protocol, server);
    let backlog = socket.filter(|socket| socket.queued > 0).map(|socket| {
        let waiting = match socket.protocol {
            Protocol::Tcp => count(socket.queued, "connection"),
            _ => count(socket.queued, "byte"),
        };
        text!(
            "Its socket on {} holds {waiting} that it has not taken.",
            socket.local
        )
    });
    let state = match backlog {
        Some(_) => "is not reading: it is frozen, hung or short of CPU",
        None => "is hung, overloaded or waiting for its own resolver",
    };
    let summary = text!("The query reached {}, which sent no answer.", here.name);
    let finding = case
        .finding(&CAUSE, summary)
        .likely_unless(backlog.is_some())
        .about(Subject::Host(here.name.clone()))
        .evidence(backlog);
    Some(finding.fix(text!(
        "The network delivered it, and the server {state}. Next: {}",
        advice::dns_logs(case.node.pod(here.id))
    )))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_query_left_unread_in_the_servers_socket_proves_it() {
        let mut node = TestNode::a();
        node.query(CLIENT, COREDNS).delivered();
        node.socket(COREDNS).queued = 768;
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Host("kube-system/coredns".into()));
    }

    #[test]
    fn a_query_that_was_read_and_not_answered_makes_it_likely() {
        let mut node = TestNode::a();
        node.query(CLIENT, COREDNS).delivered();
        node.verdict().assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn a_query_that_found_no_socket_is_not_silence() {
        let mut node = TestNode::a();
        node.close_sockets(COREDNS);
        node.query(CLIENT, COREDNS).delivered().dropped("NO_SOCKET");
        node.verdict().assert_cause(&no_listener::CAUSE, Proven);
    }
}
