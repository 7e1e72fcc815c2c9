//! The cluster's DNS servers give different answers, so a look-up goes by which one it meets.

use std::net::SocketAddr;

use tracer_model::node::Node;
use tracer_model::record::Answer;
use tracer_model::text::{Text, list, text};

use super::dns_server_error;
use crate::evidence::replicas::{Disagreement, disagreement};
use crate::evidence::{Case, History, LookUpCase, ProbeRun};
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, advice};
use crate::journey::Exchange;

pub static CAUSE: Cause = Cause {
    id: "dns-replicas-disagree",
    manual: Manual {
        section: Section::Dns,
        symptom: "A Service's name is not found, or has an old address, on some tries only.",
        evidence: "Two of the DNS Service's endpoints each gave the same answer twice or more for a \
            cluster name, and the two differ. The order of addresses does not count, nor do those \
            of an outside name.",
        fix: "One of them has lost the API server or has another configuration. Read its log, and \
            restart it.",
    },
    rank: Rank::Client,
    traits: &[],
    explains: &[],
    checks: Checks {
        run: Some(run),
        look_up: Some(look_up),
        behind: Some(behind),
        history: Some(history),
        ..Checks::NONE
    },
};

fn run(run: &ProbeRun) -> Option<Finding> {
    among(run.exchanges, run.node, run.baseline)
}

fn look_up(case: &LookUpCase, _: &[Finding]) -> Option<Finding> {
    case.failing_runs().next()?;
    among(case.exchanges, case.node, case.baseline)
}

/// A server that denies the `kubernetes` Service, beside one that does not.
fn behind(case: &Case, consequence: &Finding) -> Option<Finding> {
    let is_a_denial = consequence.cause == &dns_server_error::CAUSE
        && case.exchange.response_code() == Some(Answer::NO_SUCH_NAME);
    is_a_denial.then(|| among(case.others, case.node, case.baseline))?
}

fn history(case: &Case, history: &History) -> Option<Finding> {
    let is_a_denial = case.exchange.response_code() == Some(Answer::NO_SUCH_NAME);
    let other = is_a_denial.then(|| history.known_meanwhile_to(case.exchange))??;
    finding(case, other, text!("has it"))
}

fn among(exchanges: &[Exchange], node: &Node, baseline: &Node) -> Option<Finding> {
    let Disagreement { odd, other } = disagreement(exchanges, node, 2)?;
    let finding = finding(
        &Case::new(odd, node, baseline, exchanges),
        other.backend(),
        claim(other),
    )?;
    Some(finding.likely_unless(!odd.packets.is_empty()))
}

fn finding(odd: &Case, other: SocketAddr, others_claim: Text) -> Option<Finding> {
    let (backend, (name, _)) = (odd.exchange.backend(), odd.exchange.question()?);
    let summary = text!(
        "For {}, the DNS server at {} {}, and the one at {} {others_claim}.",
        name.bare(),
        odd.describe(backend),
        claim(odd.exchange),
        odd.describe(other)
    );
    let pod = odd.node.pod_at(backend.ip());
    let line = pod.and_then(|pod| odd.node.dns_server_in(pod)?.api_line.as_ref());
    let finding = (odd
        .finding(&CAUSE, summary)
        .in_pod(pod)
        .about(Subject::Address(backend.ip())))
    .evidence(line.map(|line| text!("Its log: {line}")));
    Some(finding.fix(text!(
        "Whichever is wrong has probably lost the API server, or has an older configuration. Read its \
         log, and restart it. Next: {}",
        advice::dns_logs(pod)
    )))
}

fn claim(query: &Exchange) -> Text {
    match query.answer() {
        Some(Answer {
            alias: Some(alias), ..
        }) => text!("gives the alias {}", alias.bare()),
        Some(answer) if !answer.addresses.is_empty() => text!("gives {}", list(&answer.addresses)),
        Some(answer) if answer.code == Answer::NO_ERROR => text!("gives no address"),
        _ => text!("says that it does not exist"),
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::CAUSE;
    use crate::testing::*;

    const NAME: &str = "web.shop.svc.cluster.local.";
    const OTHER: SocketAddr = port_of(API, 53);

    fn ask_in_turn(mut node: TestNode, name: &str, rounds: &[[Says; 2]]) -> Verdict {
        for (server, says) in rounds
            .iter()
            .flat_map(|round| [COREDNS, OTHER].into_iter().zip(round))
        {
            node.query_for(name, CLIENT, DNS_SERVICE)
                .translated_to(server)
                .says(says.clone());
        }
        node.verdict()
    }

    fn twice(round: [Says; 2]) -> [[Says; 2]; 2] {
        [round.clone(), round]
    }

    #[test]
    fn the_one_that_denies_the_name_or_has_no_services_address_is_named() {
        for wrong in [NO_SUCH_NAME, Says::Address(OUTSIDE)] {
            let rounds = twice([Says::Address(WEB_SERVICE), wrong]);
            (ask_in_turn(TestNode::a(), NAME, &rounds).assert_cause(&CAUSE, Proven))
                .about(Subject::Address(OTHER.ip()));
        }
    }

    #[test]
    fn a_name_that_is_made_during_the_run_is_none() {
        let made = Says::Address(WEB_SERVICE);
        let rounds = [[NO_SUCH_NAME, made.clone()], [made.clone(), made]];
        ask_in_turn(TestNode::a(), NAME, &rounds).assert_healthy();
        ask_in_turn(TestNode::a().watching(DNS_SERVICE), NAME, &rounds).assert_healthy();
    }

    #[test]
    fn an_outside_name_may_vary() {
        let rounds = twice([Says::Address(OUTSIDE), Says::Address(GATEWAY)]);
        ask_in_turn(TestNode::a(), OUTSIDE_NAME, &rounds).assert_healthy();
    }

    #[test]
    fn a_watch_sees_a_denial_on_both_sides_of_an_answer() {
        let rounds = twice([NO_SUCH_NAME, Says::Address(WEB_SERVICE)]);
        ask_in_turn(TestNode::a().watching(DNS_SERVICE), NAME, &rounds)
            .assert_cause(&CAUSE, Proven);
    }
}
