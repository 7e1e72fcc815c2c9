//! The path to the DNS server works, and its answer is of no use.

use tracer_model::record::{Answer, Role, response_code_name};
use tracer_model::text::{DnsName, text};

use crate::evidence::{Case, LookUpCase};
use crate::finding::{
    Cause, Checks, Confidence, Finding, Manual, Rank, Section, Subject, Trait, advice,
};

pub static CAUSE: Cause = Cause {
    id: "dns-server-error",
    manual: Manual {
        section: Section::Dns,
        symptom: "Look-ups fail at once.",
        evidence: "The server answered SERVFAIL or REFUSED over a working path, or denied that \
            a Service exists which this node has rules for. If it serves another zone than the pods \
            ask for, the finding gives that zone.",
        fix: "Read the server's log, and check its configuration and cluster domain.",
    },
    rank: Rank::Inference,
    traits: &[Trait::Symptom],
    explains: &[],
    checks: Checks {
        reply: Some(reply),
        look_up: Some(look_up),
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
    if let Some(zone) = other_zone(case) {
        let domain = DnsName::from(case.node.cluster_domain());
        let summary = text!(
            "The DNS server at {} serves the zone {zone}, but pods ask for {domain}: it {flaw}.",
            case.describe(backend)
        );
        return Some(case.finding(&CAUSE, summary).about(Subject::SearchSuffix(domain.clone())).fix(text!(
            "Make the zone on the Corefile's `kubernetes` line the same as kubelet's clusterDomain, which \
             the pods have as {domain}. Next: `kubectl -n kube-system get configmap coredns -o yaml`"
        )));
    }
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

/// The zone that the server has its Services in, by its Corefile or by its own address's name.
fn other_zone(case: &Case) -> Option<DnsName> {
    let (node, (name, _)) = (case.node, case.exchange.question()?);
    let pod = node.pod_at(case.exchange.backend().ip());
    let zones = pod
        .and_then(|pod| node.dns_server_in(pod))
        .into_iter()
        .flat_map(|server| &server.zones);
    let mut served: Vec<_> = zones
        .filter(|zone| zone.is_kubernetes)
        .map(|zone| zone.name.clone())
        .collect();
    served.extend(case.with_role(Role::Zone).filter_map(|query| {
        let own_name = query.answer()?.alias.as_ref()?.bare();
        Some(DnsName::from(own_name.split_once(".svc.")?.1))
    }));
    let is_served = served
        .iter()
        .any(|zone| zone.eq_ignore_ascii_case(node.cluster_domain()));
    served
        .into_iter()
        .next()
        .filter(|_| !is_served && node.is_cluster_name(name))
}

/// It knows the `kubernetes` Service, and not one that has come since.
fn look_up(case: &LookUpCase, _: &[Finding]) -> Option<Finding> {
    let (node, service) = (case.node, case.service_named()?);
    let in_full = format!("{}.svc.{}.", service.as_a_host(), node.cluster_domain());
    let run = case
        .runs
        .first()
        .filter(|_| case.resolving_run().is_none())?;
    let denial = case.queries_of(run).find(|query| {
        query.question().is_some_and(|(name, _)| {
            name.eq_ignore_ascii_case(&in_full) && *name != node.default_dns_name()
        }) && query.response_code() == Some(Answer::NO_SUCH_NAME)
    })?;
    let mut controls = case.own(Role::Main).filter(|it| !case.is_of_the_walk(it));
    if controls.any(|control| !case.case(control).is_served()) {
        return None;
    }
    let (denial, backend) = (case.case(denial), denial.backend());
    let summary = text!(
        "The DNS server at {} says that {service} does not exist, though this node has rules for it.",
        denial.describe(backend)
    );
    let finding = (denial.finding(&CAUSE, summary).at_most(Confidence::Likely))
        .about(Subject::Address(backend.ip()));
    Some(finding.fix(text!(
        "Unless the Service was only just made or deleted, either the server or kube-proxy has lost \
         the API server. Next: {}",
        advice::dns_logs(node.pod_at(backend.ip()))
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
