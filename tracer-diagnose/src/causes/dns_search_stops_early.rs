//! A resolver gives up before it comes to the name that would have resolved.

use tracer_model::record::{Answer, response_code_name};
use tracer_model::resolver::Resolver;
use tracer_model::text::{DnsName, list, text};

use crate::evidence::LookUpCase;
use crate::finding::{Cause, Checks, Confidence, Finding, Manual, Rank, Section, Subject};

pub static CAUSE: Cause = Cause {
    id: "dns-search-stops-early",
    manual: Manual {
        section: Section::Dns,
        symptom: "A name resolves in some images, and not in others such as Alpine's.",
        evidence: "A search suffix was answered with no records or with an error, where the pod's \
            resolver stops, and a later name resolves. musl also searches no name that has ndots \
            dots or more. If nothing tells which resolver the pod has, the result is inconclusive.",
        fix: "End the name with a dot, take the suffix out of the search list, or make its zone \
            answer NXDOMAIN.",
    },
    rank: Rank::Inference,
    traits: &[],
    explains: &[],
    checks: Checks {
        look_up: Some(look_up),
        ..Checks::NONE
    },
};

fn look_up(case: &LookUpCase, _: &[Finding]) -> Option<Finding> {
    let (others, _) = case.runs_of(&Resolver::USUAL);
    let (failing, sound) = (
        case.failing_runs().next()?,
        others.iter().find(|run| run.attempt.resolves())?,
    );
    let (found, _) = case.deciding(sound)?.question()?;
    let asked = &failing.attempt.asked;
    // Silence has a cause of its own.
    if asked.iter().any(|ask| ask.name == *found)
        || case.queries_of(failing).any(|it| it.answer().is_none())
    {
        return None;
    }
    let (name, resolver) = (&case.record.name, failing.resolver);
    let is_searched = |asked: &DnsName| asked.bare() != *name;
    let stop = case.queries_of(failing).rfind(|query| {
        let is_denied = query.response_code() == Some(Answer::NO_SUCH_NAME);
        !is_denied
            && query
                .question()
                .is_some_and(|(asked, _)| is_searched(asked))
    });
    let shown = stop.or(case.deciding(failing))?;
    let (last, code) = (shown.question()?.0.bare(), shown.response_code()?);
    let suffix = DnsName::from(last.strip_prefix(name.as_str())?.trim_start_matches('.'));
    let in_full = text!("Use the name in full, with a final dot: `{found}`");
    let (summary, fix) = match stop {
        Some(_) => (
            text!(
                "{last} is answered with {}, and {resolver} ends its search there, before {}.",
                match code {
                    Answer::NO_ERROR => text!("no records"),
                    error => response_code_name(error),
                },
                found.bare()
            ),
            text!(
                "{in_full} For every pod, take {suffix} out of the search list, or make its zone answer \
                 NXDOMAIN for the names that it lacks."
            ),
        ),
        None => (
            text!(
                "{resolver} never tries {name} as {}, which resolves.",
                found.bare()
            ),
            text!(
                "{in_full} musl searches no name with ndots dots or more, reads no search line of over \
                 254 bytes, and before 1.2.4 stops at a suffix that is only a dot."
            ),
        ),
    };
    let doubt = case.doubt_about_the_resolver();
    let shown_case = case.case(shown);
    let finding = (shown_case.finding(&CAUSE, summary))
        .likely_unless(!shown.packets.is_empty())
        .at_most(
            doubt
                .as_ref()
                .map_or(Confidence::Proven, |_| Confidence::Possible),
        )
        .about(Subject::SearchSuffix(suffix))
        .in_pod(shown_case.client_pod())
        .evidence([text!(
            "{} goes on, and gets {}.",
            sound.resolver,
            list(&sound.attempt.addresses)
        )])
        .evidence(doubt);
    Some(finding.fix(fix))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn verdict_with(resolver: Option<Resolver>, at_the_suffix: Says) -> Verdict {
        let (mut node, file) = (
            TestNode::a(),
            RESOLV_CONF.replace("local\n", "local corp.test\n"),
        );
        node.look_up(resolver, &file, "www.example.com", |ask| {
            match ask.name.ends_with("corp.test.") {
                true => at_the_suffix.clone(),
                false => only(OUTSIDE_NAME, OUTSIDE, ask),
            }
        });
        node.verdict()
    }

    #[test]
    fn musl_stops_at_an_empty_answer_and_at_an_error() {
        for says in [NO_RECORDS, Says::Code(SERVFAIL)] {
            (verdict_with(Some(Resolver::Musl), says).assert_cause(&CAUSE, Proven))
                .about(Subject::SearchSuffix("corp.test".into()));
        }
    }

    #[test]
    fn glibc_and_go_go_on() {
        for resolver in [Resolver::Glibc, Resolver::Go] {
            verdict_with(Some(resolver), Says::Code(SERVFAIL)).assert_healthy();
        }
    }

    #[test]
    fn an_unknown_resolver_leaves_it_open() {
        (verdict_with(None, NO_RECORDS).assert_cause(&CAUSE, Possible))
            .assert_status(Status::Inconclusive);
        verdict_with(None, NO_SUCH_NAME).assert_healthy();
    }

    #[test]
    fn musl_does_not_search_a_name_with_enough_dots() {
        let mut node = TestNode::a();
        let file = RESOLV_CONF.replace("ndots:5", "ndots:1");
        node.look_up(Some(Resolver::Musl), &file, "web.shop", |ask| {
            only("web.shop.svc.cluster.local.", WEB_SERVICE, ask)
        });
        node.verdict().assert_cause(&CAUSE, Proven);
    }
}
