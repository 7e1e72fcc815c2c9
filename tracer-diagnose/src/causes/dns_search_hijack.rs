//! A search suffix turns an outside name into one that some other zone answers.

use tracer_model::record::{Answer, Role};
use tracer_model::text::{DnsName, count, list, text};

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject};
use crate::journey::Exchange;

pub static CAUSE: Cause = Cause {
    id: "dns-search-hijack",
    manual: Manual {
        section: Section::Dns,
        symptom: "An outside name resolves to the wrong address, in pods only.",
        evidence: "The name was answered with a search suffix appended, and the name as typed has \
            other addresses.",
        fix: "End the name with a dot or lower ndots. For every pod, take the suffix out of the \
            node's search list, or remove that zone's wildcard.",
    },
    rank: Rank::Client,
    traits: &[],
    explains: &[],
    checks: Checks {
        control: Some((Role::AbsoluteName, control)),
        ..Checks::NONE
    },
};

/// `case` is the probe for the name as typed, sent because a search suffix got the answer.
fn control(case: &Case) -> Option<Finding> {
    let (name, kind) = case.exchange.question()?;
    let real = case.exchange.answer().filter(|answer| answer.resolves())?;
    let tried = case
        .with_role(Role::Main)
        .filter(|probe| probe.origin == case.exchange.origin);
    let is_its_type = |probe: &&Exchange| probe.question().map(|(_, kind)| kind) == Some(kind);
    let (misses, hit) = tried
        .filter(is_its_type)
        .enumerate()
        .find(|(_, probe)| probe.answer().is_some_and(Answer::resolves))?;
    let (taken, (longer, _)) = (hit.answer()?, hit.question()?);
    if taken
        .addresses
        .iter()
        .any(|address| real.addresses.contains(address))
    {
        return None;
    }
    let suffix = DnsName::from(longer.strip_prefix(name.as_str())?.trim_end_matches('.'));
    let summary = text!(
        "{} resolves to {} through the search suffix {suffix}, when it really is {}.",
        name.bare(),
        list(&taken.addresses),
        list(&real.addresses)
    );
    let evidence = text!(
        "The name has fewer dots than ndots, so {longer} was tried first, after {} that found nothing.",
        count(misses, "lookup")
    );
    let fix = text!(
        "End the name with a dot, or lower ndots in the pod's dnsConfig. For every pod, take {suffix} out \
         of the search line that kubelet inherits from the node, or remove that zone's wildcard."
    );
    let finding = case
        .of(hit)
        .finding(&CAUSE, summary)
        .about(Subject::SearchSuffix(suffix));
    Some(
        finding
            .in_pod(case.client_pod())
            .evidence([evidence])
            .fix(fix),
    )
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::CAUSE;
    use crate::testing::*;

    fn look_up(suffixed_is_at: SocketAddr) -> Verdict {
        let mut node = TestNode::a();
        node.query_for("www.example.com.corp.example.", CLIENT, DNS_SERVICE)
            .translated_to(COREDNS)
            .resolved_to(suffixed_is_at);
        node.query_for(OUTSIDE_NAME, CLIENT, DNS_SERVICE)
            .role(Role::AbsoluteName)
            .translated_to(COREDNS)
            .resolved_to(OUTSIDE);
        node.verdict()
    }

    #[test]
    fn a_suffix_that_gives_another_address_than_the_name_proves_it() {
        look_up(GATEWAY)
            .assert_cause(&CAUSE, Proven)
            .about(Subject::SearchSuffix("corp.example".into()));
    }

    #[test]
    fn a_suffix_that_gives_the_same_address_is_harmless() {
        look_up(OUTSIDE).assert_healthy();
    }
}
