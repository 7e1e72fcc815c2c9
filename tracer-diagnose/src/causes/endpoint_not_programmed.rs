//! The network plugin drops a pod's traffic because it does not know the pod.

use tracer_model::netfilter::Purpose;
use tracer_model::node::Namespace;
use tracer_model::record::DropNote;
use tracer_model::text::{Text, text};

use crate::evidence::{Case, Owner, controller};
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, Trait};

pub static CAUSE: Cause = Cause {
    id: "endpoint-not-programmed",
    manual: Manual {
        section: Section::OneNode,
        symptom: "New pods on one node are cut off, while older ones work.",
        evidence: "The packet met the drop that Calico, kube-router or Cilium keeps for a pod \
            that it has not set up, or was queued for a policy agent that is not there. No \
            policy is involved.",
        fix: "See whether the plugin's agent runs on this node and reaches the API server, and \
            what its log says of the pod. No command is printed: that would bypass its policies.",
    },
    rank: Rank::Policy,
    traits: &[Trait::ByARule],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    (by_a_rule(case).or_else(|| by_cilium(case))).or_else(|| for_want_of_an_agent(case))
}

fn for_want_of_an_agent(case: &Case) -> Option<Finding> {
    let rule = case
        .dropping_rule()
        .filter(|rule| controller::is_policy_chain(&rule.table, &rule.chain))?;
    let summary = text!(
        "Table {} queues the {} for the policy agent's verdict, and no program reads the queue. No policy denied it.",
        rule.table,
        case.direction()
    );
    let is_certain = case.decision()?.is_certain;
    (case.was_queued_for_nobody()).then(|| blame(case, summary, None).likely_unless(is_certain))
}

fn by_cilium(case: &Case) -> Option<Finding> {
    let (drop, unknown) = (case.cilium_drop()?, case.pod_unknown_to_cilium());
    let (summary, pod) = match (drop.code, unknown) {
        (
            DropNote::ENDPOINT_NOT_READY | DropNote::MISSED_TAIL_CALL | DropNote::UNROUTABLE,
            Some(pod),
        ) => (
            text!(
                "Cilium has no record of {}, so it drops that pod's traffic. No policy is involved.",
                pod.name
            ),
            pod,
        ),
        (DropNote::ENDPOINT_NOT_READY, None) => {
            let pod = case
                .node
                .pod_at(case.last()?.headers.tuple.destination.ip())?;
            let summary = text!(
                "Cilium has not loaded its programs for {}, so it drops that pod's traffic. No policy is involved.",
                pod.name
            );
            (summary, pod)
        }
        _ => return None,
    };
    Some(
        blame(case, summary, Some(pod))
            .likely_unless(drop.is_confirmed)
            .evidence(drop.evidence),
    )
}

fn by_a_rule(case: &Case) -> Option<Finding> {
    let (rule, tuple) = (case.dropping_rule()?, case.last()?.headers.tuple);
    let why = match rule.purpose? {
        Purpose::UnknownPod => "has not set up",
        Purpose::InactivePod => "has switched off",
        _ => return None,
    };
    let [sender, receiver] =
        [tuple.source, tuple.destination].map(|end| case.node.pod_at(end.ip()));
    let is_the_sender = match controller::is_for_egress(&rule.chain) {
        Some(is_egress) => is_egress,
        None if rule.chain.contains("cali-") => !rule.chain.contains("cali-to-"),
        None => receiver.is_none() || sender.is_some() && !rule.text.contains(" -d "),
    };
    let (pod, end) = match is_the_sender {
        true => (sender, tuple.source),
        false => (receiver, tuple.destination),
    };
    let plugin =
        Owner::of_chain(&rule.table, &rule.chain).map_or("The network plugin", Owner::name);
    let name = pod.map_or(text!("the pod at {}", end.ip()), |pod| {
        Text::from(&pod.name)
    });
    let summary =
        text!("{plugin} {why} {name}, so it drops that pod's traffic. No policy is involved.");
    Some(blame(case, summary, pod).likely_unless(case.decision()?.is_certain))
}

fn blame(case: &Case, summary: Text, pod: Option<&Namespace>) -> Finding {
    let subject = pod.map_or(Subject::Place, |pod| Subject::Host(pod.name.clone()));
    (case.finding_by_rule(&CAUSE, summary).in_pod(pod).about(subject)).fix(
        "If the pod is more than a few seconds old, the plugin's agent on this node is down, stuck or cut \
         off from the API server: read its log, and restart it. Then recreate the pod if need be.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn dropped_for(purpose: Option<Purpose>) -> Verdict {
        let (mut node, chain) = (TestNode::a().routed(), "cali-fw-veth10");
        node.dropping_chain(chain, Match::Any);
        let tables = node.state.host.rules.tables.iter_mut();
        for chain in tables.filter_map(|table| table.chains.get_mut(chain)) {
            chain.rules[0].purpose = purpose;
        }
        node.connect(CLIENT, WEB).dropped_by(chain);
        node.verdict()
    }

    #[test]
    fn the_drop_for_an_inactive_pod_proves_it() {
        dropped_for(Some(Purpose::InactivePod))
            .assert_cause(&CAUSE, Proven)
            .says("switched off shop/client");
    }

    #[test]
    fn any_other_drop_in_that_chain_is_a_denial() {
        dropped_for(None).assert_cause(&network_policy_drop::CAUSE, Proven);
    }
}
