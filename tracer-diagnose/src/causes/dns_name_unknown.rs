//! DNS works, and has no such name.

use tracer_model::node::Node;
use tracer_model::record::{Answer, Role};
use tracer_model::text::{DnsName, list, text};

use crate::evidence::LookUpCase;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, Trait};
use crate::journey::Exchange;

pub static CAUSE: Cause = Cause {
    id: "dns-name-unknown",
    manual: Manual {
        section: Section::Dns,
        symptom: "One name is not found, and others are.",
        evidence: "The nameserver works, and has no address for the name with or without a search \
            suffix. The nearest Service's name is offered. If the name looks like a cluster's, it \
            does not matter what an upstream resolver makes of it.",
        fix: "Correct the name, or add its namespace. A headless Service has no name while none of \
            its pods is ready.",
    },
    // Every other reason for a failed look-up comes first.
    rank: Rank::LastSighting,
    traits: &[Trait::Symptom],
    explains: &[],
    checks: Checks {
        look_up: Some(look_up),
        ..Checks::NONE
    },
};

fn look_up(case: &LookUpCase, _: &[Finding]) -> Option<Finding> {
    let (node, name) = (case.node, case.record.name.bare());
    let run = case
        .runs
        .first()
        .filter(|_| case.resolving_run().is_none())?;
    let is_in_the_cluster = |query: &&Exchange| {
        query
            .question()
            .is_some_and(|(asked, _)| node.is_cluster_name(asked))
    };
    let is_denied = |query: &Exchange| {
        query
            .answer()
            .is_some_and(|it| !Answer::is_server_error(it.code))
    };
    let (inside, outside): (Vec<_>, Vec<_>) = case.queries_of(run).partition(is_in_the_cluster);
    let is_up_to_the_cluster = !inside.is_empty() && case.looks_like_a_cluster_name();
    let is_sound = inside.iter().all(|query| is_denied(query))
        && (is_up_to_the_cluster || outside.iter().all(|query| is_denied(query)));
    let mut controls = (case.own(Role::Main)).filter(|query| {
        query
            .question()
            .is_some_and(|(asked, _)| *asked == node.default_dns_name())
    });
    if !is_sound || controls.any(|control| !control.answer().is_some_and(Answer::resolves)) {
        return None;
    }

    let has_more = |query: &&Exchange| {
        query
            .answer()
            .is_some_and(|it| it.alias.is_some() || it.code == Answer::NO_ERROR)
    };
    let telling = case.queries_of(run).find(has_more);
    let shown = telling
        .or(inside.last().copied().filter(|_| is_up_to_the_cluster))
        .or(case.deciding(run))?;
    let nearest = case.nearest_service().map(|service| service.as_a_host());
    let offer = nearest
        .as_ref()
        .map(|host| text!(" The nearest Service is {host}."));
    let summary = match (
        telling,
        shown.answer().and_then(|answer| answer.alias.as_ref()),
    ) {
        (_, Some(alias)) => text!(
            "{name} is an alias of {}, which has no address.",
            alias.bare()
        ),
        (Some(_), None) => text!(
            "{} exists, but has no address.{offer}",
            shown.question()?.0.bare()
        ),
        (None, None) => text!("The nameserver works, and says that {name} does not exist.{offer}"),
    };
    let mut tried: Vec<DnsName> = run
        .attempt
        .asked
        .iter()
        .map(|ask| ask.name.bare())
        .collect();
    tried.dedup();
    let fix = match (nearest, is_up_to_the_cluster) {
        (Some(host), _) => text!("The network is not at fault. If {host} is meant, use that name."),
        (None, true) => text!(
            "The network is not at fault. Check the name and its namespace. A headless Service has no \
             name while none of its pods is ready. Next: `kubectl get services -A`"
        ),
        (None, false) => {
            text!("The network is not at fault. Check the name, and the zone that should have it.")
        }
    };
    let finding = (case.case(shown).finding(&CAUSE, summary))
        .likely_unless(!shown.packets.is_empty())
        .about(Subject::SearchSuffix(name))
        .evidence([text!("It was tried as {}.", list(tried))]);
    Some(finding.fix(fix))
}

/// For a watch of one name, in which no query for it got any other answer.
pub(crate) fn in_a_watch(node: &Node, name: &DnsName, denials: u64) -> Finding {
    let summary = text!(
        "Every query for {} was answered NXDOMAIN, with any search suffix.",
        name.bare()
    );
    let finding = Finding {
        count: denials,
        exchange: Some(0),
        ..Finding::on_node(node, &CAUSE, summary)
    };
    (finding.about(Subject::SearchSuffix(name.bare()))).fix(
        "Check the name and its namespace. Without --watch, nettrace offers the nearest Service.",
    )
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    const WEB_NAME: &str = "web.shop.svc.cluster.local.";

    fn verdict_on(name: &str, outside: Says) -> Verdict {
        let mut node = TestNode::a();
        node.look_up(Some(Resolver::Glibc), RESOLV_CONF, name, |ask| {
            match ask.name.ends_with("cluster.local.") {
                true => only(WEB_NAME, WEB_SERVICE, ask),
                false => outside.clone(),
            }
        });
        node.verdict()
    }

    #[test]
    fn a_slip_or_a_wrong_namespace_gets_the_nearest_service() {
        for typed in [
            "wbe",
            "wbe.shop",
            "web.shpo",
            "web.default",
            "wbe.shop.svc.cluster.local.",
        ] {
            let verdict = verdict_on(typed, NO_SUCH_NAME);
            let summary = verdict
                .assert_cause(&CAUSE, Proven)
                .first()
                .summary
                .to_string();
            assert!(
                summary.ends_with("The nearest Service is web.shop."),
                "{summary}"
            );
        }
    }

    #[test]
    fn an_outside_name_is_not_taken_for_a_service() {
        let verdict = verdict_on("web.com", NO_SUCH_NAME);
        assert!(
            !verdict
                .assert_cause(&CAUSE, Proven)
                .first()
                .summary
                .to_string()
                .contains("nearest")
        );
    }

    #[test]
    fn the_upstreams_trouble_counts_only_for_an_outside_name() {
        verdict_on("wbe.shop", Says::Code(SERVFAIL)).assert_cause(&CAUSE, Proven);
        verdict_on("wbe.shop", Says::Nothing).assert_cause(&CAUSE, Proven);
        verdict_on("example.com", Says::Code(SERVFAIL))
            .assert_cause(&dns_server_error::CAUSE, Proven);
    }

    #[test]
    fn misses_on_the_way_to_a_name_are_no_fault() {
        verdict_on("web.shop", NO_SUCH_NAME).assert_healthy();
    }

    #[test]
    fn a_service_that_has_rules_is_not_unknown() {
        verdict_on("api.shop", NO_SUCH_NAME).assert_cause(&dns_server_error::CAUSE, Likely);
    }
}
