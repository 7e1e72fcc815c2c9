//! The path to the DNS server works, and its answer is of no use.

use tracer_model::record::{Answer, response_code_name};
use tracer_model::text::text;

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, Trait, advice};

pub static CAUSE: Cause = Cause {
    id: "dns-server-error",
    manual: Manual {
        section: Section::Dns,
        symptom: "Look-ups fail at once.",
        evidence: "The server answered SERVFAIL or REFUSED over a working path, or denied that \
            the `kubernetes` Service exists.",
        fix: "Read the server's log, and check its configuration and cluster domain.",
    },
    rank: Rank::Inference,
    traits: &[Trait::Symptom],
    explains: &[],
    checks: Checks {
        reply: Some(reply),
        ..Checks::NONE
    },
};

fn reply(case: &Case) -> Option<Finding> {
    let (flaw, backend) = (case.flaw_in_the_answer()?, case.exchange.backend());
    let summary = text!(
        "The DNS server at {} {flaw}, over a working network path.",
        case.describe(backend)
    );
    let pod = case.node.pod_at(backend.ip());
    let server = pod.and_then(|pod| case.node.dns_server_in(pod));
    let lines = server
        .into_iter()
        .flat_map(|server| [&server.api_line, &server.upstream_line])
        .flatten();
    let relayed = case.upstream_queries().find_map(|query| {
        let code = query
            .response_code()
            .filter(|code| Answer::is_server_error(*code))?;
        Some(text!(
            "Its own resolver, {}, answered {} too.",
            query.server,
            response_code_name(code)
        ))
    });
    let finding = case
        .finding(&CAUSE, summary)
        .about(Subject::Address(backend.ip()))
        .evidence(relayed)
        .evidence(lines.map(|line| text!("Its log: {line}")));
    Some(finding.fix(text!(
        "Look at the server's configuration, its cluster domain and its log. Next: {}",
        advice::dns_logs(pod)
    )))
}

#[cfg(test)]
mod tests {
    use tracer_model::record::Answer;

    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn servfail_over_a_working_path_proves_it() {
        let mut node = TestNode::a();
        node.query(CLIENT, DNS_SERVICE)
            .translated_to(COREDNS)
            .answered_with(SERVFAIL);
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Address(COREDNS.ip()));
    }

    #[test]
    fn denying_the_name_that_every_cluster_has_proves_it() {
        let mut node = TestNode::a();
        node.query(CLIENT, DNS_SERVICE)
            .translated_to(COREDNS)
            .answered_with(Answer::NO_SUCH_NAME);
        node.verdict().assert_cause(&CAUSE, Proven);
    }

    #[test]
    fn any_other_name_may_well_not_exist() {
        let mut node = TestNode::a().watching(DNS_SERVICE);
        node.query_for(OUTSIDE_NAME, CLIENT, DNS_SERVICE)
            .translated_to(COREDNS)
            .answered_with(Answer::NO_SUCH_NAME);
        node.verdict().assert_healthy();
    }
}
