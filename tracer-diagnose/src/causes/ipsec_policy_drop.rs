//! An XFRM policy blocks the packet, or wants it encrypted and has no state to do that with.

use tracer_model::node::{IpsecPolicy, Namespace, Way};
use tracer_model::text::{Term, Text, list, text};

use crate::evidence::{Case, Passage};
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, Trait};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "ipsec-policy-drop",
    manual: Manual {
        section: Section::Routes,
        symptom: "Traffic to one peer vanishes on a node that encrypts with IPsec.",
        evidence: "The kernel dropped the packet for an XFRM policy, or XFRM's error counters rose \
            as a policy took it. The policy blocks, has no state for its peer, or wanted the \
            packet to arrive encrypted. nettrace never reads states, which hold keys.",
        fix: "Have the agent or the IKE daemon set the peer up again. No command is printed: that \
            would send the traffic in the clear.",
    },
    rank: Rank::Wiring,
    traits: &[Trait::MayBeDeliberate],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let passage = case.failed_passages().pop()?;
    let risen = risen_errors(case, passage.here);
    let is_named = (case.loss()).is_some_and(|loss| loss.reason.as_deref() == Some("XFRM_POLICY"));
    let ended_here = matches!(case.fate.outcome, Outcome::Dropped | Outcome::Unseen)
        && case.dropping_rule().is_none();
    let policy = policy_at_fault(&passage, &risen);
    let was_counted = ended_here && policy.is_some() && !risen.is_empty();
    if !is_named && !was_counted {
        return None;
    }
    let (direction, tuple) = (case.direction(), passage.query.tuple);
    let what = text!(
        "the {direction} from {} to {}",
        tuple.source.ip(),
        tuple.destination.ip()
    );
    let summary = match policy {
        Some(policy) if policy.blocks => text!("An IPsec policy blocks {what}."),
        Some(policy) if policy.direction == "out" => text!(
            "An IPsec policy wants {what} encrypted, and has no state for {}.",
            policy.peer.unwrap_or(tuple.destination.ip())
        ),
        Some(_) => text!(
            "An IPsec policy wants {what} to arrive encrypted by a state that it names, and it did not."
        ),
        None => text!("IPsec refused {what}, for which no policy was found."),
    };
    let finding = (case
        .finding(&CAUSE, summary)
        .likely_unless(is_named || case.loss().is_some()))
    .about(policy.map_or(Subject::Place, |policy| Subject::Range(policy.destination)))
    .evidence(policy.map(|policy| text!("The policy is `{policy}`.")))
    .evidence((!risen.is_empty()).then(|| {
        text!(
            "{} rose meanwhile.",
            list(risen.iter().map(|it| Text::from(*it)))
        )
    }));
    Some(finding.fix(match policy.is_some_and(|policy| policy.blocks) {
        true => "Find what added the policy, such as the CNI's agent or an IKE daemon, and why. It may hold \
                 traffic back until it can be encrypted. Next: `ip xfrm policy`",
        false => "Whatever sets up IPsec here, the CNI's agent or an IKE daemon, has not done so for this peer: read \
         its log on both nodes. Removing the policy would send the traffic in the clear. Next: `ip xfrm policy`",
    }))
}

fn risen_errors<'a>(case: &Case, here: &'a Namespace) -> Vec<&'a Term> {
    let before = case
        .baseline
        .namespace(here.id)
        .map(|then| &then.ipsec.errors);
    let errors = here.ipsec.errors.iter();
    let risen = errors.filter(|(name, count)| before.and_then(|it| it.get(*name)) != Some(count));
    risen.map(|(name, _)| name).collect()
}

/// A packet that is forwarded meets one policy as it comes in, and another as it leaves.
fn policy_at_fault<'a>(passage: &Passage<'a>, risen: &[&Term]) -> Option<&'a IpsecPolicy> {
    let directions: &[_] = match (passage.query.input, passage.choice.way) {
        (None, _) => &["out"],
        (Some(_), Way::In) => &["in"],
        _ if risen.iter().all(|name| name.starts_with("XfrmIn")) => &["fwd", "out"],
        _ => &["out", "fwd"],
    };
    let ipsec = &passage.here.ipsec;
    let policies = directions
        .iter()
        .filter_map(|one| ipsec.policy_for(one, &passage.query));
    policies
        .filter(|policy| policy.blocks || policy.encrypts)
        .min_by_key(|policy| !policy.blocks)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn dropped_under_a_policy(errors: &[&str]) -> Verdict {
        let mut node = TestNode::a();
        node.state.host.ipsec.policies.push(IpsecPolicy {
            direction: "out".into(),
            destination: range("10.244.2.0/24"),
            encrypts: true,
            ..IpsecPolicy::default()
        });
        node.connect(CLIENT, API).dropped_after_routing("IP_INHDR");
        node.state
            .host
            .ipsec
            .errors
            .extend(errors.iter().map(|name| (Term::from(*name), 1)));
        node.verdict()
    }

    #[test]
    fn a_counter_that_rose_with_the_drop_proves_it() {
        dropped_under_a_policy(&["XfrmOutNoStates"])
            .assert_cause(&CAUSE, Proven)
            .says("has no state");
    }

    #[test]
    fn a_policy_that_takes_the_packet_is_no_fault_by_itself() {
        dropped_under_a_policy(&[]).assert_cause(&packet_dropped::CAUSE, Proven);
    }
}
