//! The DNS server gets no answer from its own resolver, for a reason that lies beyond this node.

use tracer_model::record::Role;
use tracer_model::text::text;

use super::no_listener;
use crate::evidence::Case;
use crate::finding::{Cause, Checks, Confidence, Finding, Manual, Rank, Section, Subject, Trait};
use crate::journey::{Exchange, Outcome};

pub static CAUSE: Cause = Cause {
    id: "dns-upstream-unreachable",
    manual: Manual {
        section: Section::Dns,
        symptom: "Cluster names resolve, and outside names time out or get SERVFAIL.",
        evidence: "The query reached the DNS server, whose own query left the node and got no \
            answer. If that query died on this node, its cause is given instead.",
        fix: "Check the upstream resolver and the firewalls on the way to it, or give the server \
            another.",
    },
    rank: Rank::Inference,
    traits: &[],
    explains: &[],
    checks: Checks {
        behind: Some(behind),
        ..Checks::NONE
    },
};

fn behind(case: &Case, consequence: &Finding) -> Option<Finding> {
    match case.is_an_upstream_query() {
        true => own_query_unanswered(case, consequence),
        false => only_outside_names_fail(case, consequence),
    }
}

fn own_query_unanswered(case: &Case, consequence: &Finding) -> Option<Finding> {
    let is_beyond_this_node = matches!(
        case.fate.outcome,
        Outcome::Left | Outcome::Refused | Outcome::Unseen
    ) && (consequence.cause.is(Trait::Unexplained)
        || consequence.cause == &no_listener::CAUSE);
    let upstream = Some(case.exchange.server).filter(|_| is_beyond_this_node)?;
    let summary = text!(
        "The DNS server {} gets no answer from its own resolver, {upstream}.",
        case.client_name()
    );
    let control = case
        .answers_the_node(upstream)
        .map(|answers| match answers {
            true => text!("The node itself does get an answer from it."),
            false => text!("The node itself gets no answer from it either."),
        });
    let server = case
        .client_pod()
        .and_then(|pod| case.node.dns_server_in(pod));
    let line = server.and_then(|server| server.upstream_line.as_ref());
    let finding = case
        .finding(&CAUSE, summary)
        .at_most(Confidence::Likely)
        .about(Subject::Address(upstream.ip()))
        .evidence(control)
        .evidence(line.map(|line| text!("Its log: {line}")));
    Some(finding.fix(text!(
        "Check {} and the firewalls on the way to it, or give the DNS server another resolver: it takes \
         them from the Corefile's `forward` line, usually the node's resolv.conf.",
        upstream.ip()
    )))
}

/// The server is out of sight, but it answers cluster names over the same path.
fn only_outside_names_fail(case: &Case, consequence: &Finding) -> Option<Finding> {
    let path = |exchange: &Exchange| (exchange.origin, exchange.protocol, exchange.backend());
    let mut controls = case.with_role(Role::ClusterDns);
    let fits = consequence
        .cause
        .is_any(&[Trait::Symptom, Trait::Unexplained])
        && case.needs_an_upstream()?
        && case.fate.outcome != Outcome::Answered
        && case.upstream_queries().next().is_none()
        && controls.any(|control| path(control) == path(case.exchange) && case.succeeded(control));
    fits.then(|| {
        let summary = text!(
            "The DNS server at {} answers cluster names but not outside ones, so its own resolver is probably not answering.",
            case.exchange.backend()
        );
        case.finding(&CAUSE, summary).at_most(Confidence::Likely).about(Subject::WholeNode).fix(
            "Run this on the DNS server's node to follow its own query. Next: \
             `kubectl -n kube-system get pods -l k8s-app=kube-dns -o wide`",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_server_whose_own_query_leaves_and_gets_no_answer_makes_it_likely() {
        let mut node = TestNode::a();
        node.query_for(OUTSIDE_NAME, CLIENT, COREDNS).delivered();
        node.query_for(OUTSIDE_NAME, COREDNS, RESOLVER)
            .real()
            .masqueraded()
            .leaves();
        node.verdict()
            .assert_cause(&CAUSE, Likely)
            .about(Subject::Address(RESOLVER.ip()));
    }

    #[test]
    fn a_rule_here_that_drops_the_servers_own_query_is_blamed_instead() {
        let mut node = TestNode::a();
        node.rule("FORWARD", Match::To(RESOLVER), Step::Drop);
        node.query_for(OUTSIDE_NAME, CLIENT, COREDNS).delivered();
        node.query_for(OUTSIDE_NAME, COREDNS, RESOLVER)
            .real()
            .dropped_by("FORWARD");
        node.verdict().assert_cause(&firewall_drop::CAUSE, Proven);
    }

    #[test]
    fn a_server_whose_resolver_answers_is_itself_at_fault() {
        let mut node = TestNode::a();
        node.query_for(OUTSIDE_NAME, CLIENT, COREDNS).delivered();
        node.query_for(OUTSIDE_NAME, COREDNS, RESOLVER)
            .real()
            .masqueraded()
            .answered();
        node.verdict()
            .assert_cause(&dns_server_silent::CAUSE, Likely);
    }
}
