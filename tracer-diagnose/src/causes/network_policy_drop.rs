//! A NetworkPolicy engine dropped the packet. No command is offered: that would bypass the policy.

use std::net::SocketAddr;

use tracer_model::net::{Direction, Tuple};
use tracer_model::netfilter::Rule;
use tracer_model::node::Namespace;
use tracer_model::text::{Text, text};

use super::firewall_drop;
use crate::evidence::{Case, controller};
use crate::finding::shell::{command, words};
use crate::finding::{Cause, Checks, Finding, Isolation, Manual, Rank, Section, Trait};

pub static CAUSE: Cause = Cause {
    id: "network-policy-drop",
    manual: Manual {
        section: Section::OneNode,
        symptom: "One pod cannot reach another, while other pods can.",
        evidence: "The packet was dropped in a chain or queue of Calico, kube-router, Weave, \
            Azure's policy manager or kube-network-policies. The finding names the pod, and \
            egress or ingress. Any other engine's drop is a `firewall-drop`, with no command.",
        fix: "Allow the traffic in a NetworkPolicy. nettrace prints no command that would bypass \
            one.",
    },
    rank: Rank::Policy,
    traits: &[Trait::ByARule],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        stall: Some(failure),
        untraced: Some(untraced),
        open_connection: Some(open_connection),
        isolation: Some(isolation),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let is_a_denial = |rule: &&Rule| {
        controller::is_policy_chain(&rule.table, &rule.chain) && !rule.matches_invalid
    };
    let (rule, tuple) = (
        case.dropping_rule().filter(is_a_denial)?,
        case.last()?.headers.tuple,
    );
    let [sender, receiver] =
        [tuple.source, tuple.destination].map(|end| case.node.pod_at(end.ip()));
    let comment = rule.comment.as_deref().unwrap_or_default();
    let is_named = |pod: &Namespace| {
        (pod.name.parts()).is_some_and(|(_, name)| comment.contains(&format!("name:{name} ")))
    };
    let is_egress = controller::is_for_egress(&rule.chain).or(match (sender, receiver) {
        (Some(_), None) => Some(true),
        (None, Some(_)) => Some(false),
        // kube-router's comment names the pod whose chain it is.
        _ if sender.is_some_and(is_named) => Some(true),
        _ => receiver.is_some_and(is_named).then_some(false),
    });
    let name = |pod: Option<&Namespace>, end: SocketAddr| {
        pod.map_or(Text::from(&end.ip()), |pod| Text::from(&pod.name))
    };
    let (from, to) = (
        name(sender, tuple.source),
        name(receiver, tuple.destination),
    );
    let port = match case.direction() {
        Direction::Request => tuple.destination.port(),
        Direction::Reply => tuple.source.port(),
    };
    let (denied, pod) = match is_egress {
        Some(true) => (text!("egress from {from} to {to}"), sender),
        Some(false) => (text!("ingress to {to} from {from}"), receiver),
        None => (text!("egress from {from}, or ingress to {to},"), None),
    };
    let summary = text!(
        "A NetworkPolicy denies {denied} on {port}/{}.",
        case.exchange.protocol
    );
    let listing = (pod.and_then(|pod| pod.name.parts()))
        .and_then(|(namespace, _)| {
            command(&words![
                "kubectl",
                "-n",
                namespace,
                "describe",
                "networkpolicies"
            ])
        })
        .unwrap_or_else(|| text!("kubectl get networkpolicies -A"));
    let finding = case
        .finding_by_rule(&CAUSE, summary)
        .likely_unless(case.decision()?.is_certain)
        .in_pod(pod);
    Some(finding.fix(text!(
        "If this traffic should pass, allow it in a NetworkPolicy. Next: `{listing}`"
    )))
}

/// With no packet to show its ends, only the rule can be named.
fn untraced(case: &Case, request: Tuple) -> Option<Finding> {
    let finding = firewall_drop::untraced(case, request)?;
    let rule = finding.rule.as_ref()?;
    controller::is_policy_chain(&rule.table, &rule.chain).then_some(Finding {
        cause: &CAUSE,
        ..finding
    })
}

fn open_connection(case: &Case) -> Option<Finding> {
    case.was_cut_by_a_rule().then(|| failure(case))?
}

fn isolation(_: &Case, _: &Finding) -> Option<Isolation> {
    Some(Isolation::Declared)
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn dropped_in(chain: &str) -> Verdict {
        let mut node = TestNode::a().routed();
        node.dropping_chain(chain, Match::To(WEB));
        node.connect(CLIENT, WEB).dropped_by(chain);
        node.verdict()
    }

    #[test]
    fn a_drop_in_a_policy_engines_chain_proves_it_and_gets_no_command() {
        let verdict = dropped_in("cali-tw-veth11");
        verdict.assert_cause(&CAUSE, Proven);
        assert_eq!(verdict.first().place.pod, Some("shop/web".into()));
        assert_eq!(verdict.first().fix.commands, []);
    }

    #[test]
    fn an_egress_policy_is_placed_at_the_client() {
        let verdict = dropped_in("cali-fw-veth10");
        verdict.assert_cause(&CAUSE, Proven);
        assert_eq!(verdict.first().place.pod, Some("shop/client".into()));
    }

    #[test]
    fn the_same_rule_in_another_chain_is_a_firewalls() {
        dropped_in("BLOCKED").assert_cause(&firewall_drop::CAUSE, Proven);
    }
}
