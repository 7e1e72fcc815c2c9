//! A NetworkPolicy engine dropped the packet. No command is offered: that would bypass the policy.

use std::net::SocketAddr;

use tracer_model::net::{Direction, Tuple};
use tracer_model::netfilter::Policy;
use tracer_model::node::Namespace;
use tracer_model::record::PolicyRuling;
use tracer_model::text::{Text, count, list, text};

use super::{bpf_program_drop, firewall_drop, packet_dropped, unanswered_beyond_node};
use crate::evidence::{Asked, Case, Denial, controller};
use crate::finding::shell::{command, words};
use crate::finding::{
    Cause, Checks, Confidence, Finding, Fix, Isolation, Manual, Rank, Section, Subject, Trait,
    ruling,
};

pub static CAUSE: Cause = Cause {
    id: "network-policy-drop",
    manual: Manual {
        section: Section::OneNode,
        symptom: "One pod cannot reach another, while other pods can.",
        evidence: "Calico, Cilium, kube-router, Weave, Azure's policy manager or \
            kube-network-policies dropped the packet, or Cilium's DNS proxy refused the name. The \
            finding names the pod, egress or ingress, the policies that took part, and the sets \
            that held or lacked the address, as far as the node records them. Any other engine's \
            drop is a `firewall-drop` or a `bpf-program-drop`, with no command. The fleet also reads the NetworkPolicies \
                   that select the two pods, so it tells a denial by any engine, and which side \
                   lacks which rule.",
        fix: "Allow the traffic in a NetworkPolicy; the finding says what that must allow. \
            nettrace prints no command that would bypass one.",
    },
    rank: Rank::Policy,
    traits: &[Trait::ByARule],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        stall: Some(failure),
        reply: Some(reply),
        untraced: Some(untraced),
        open_connection: Some(open_connection),
        isolation: Some(isolation),
        api: Some(api),
        ..Checks::NONE
    },
};

const UNNAMED: &str = "Nothing on this node says which policy it is.";

fn failure(case: &Case) -> Option<Finding> {
    if let Some((denial, is_confirmed)) = case.denial_by_cilium() {
        return Some(blame(case, denial).likely_unless(is_confirmed));
    }
    let finding = blame(case, case.denial_by_rule()?);
    Some(finding.likely_unless(case.decision()?.is_certain))
}

/// Cilium's proxy answers in the server's name, and also passes on the server's own REFUSED.
fn reply(case: &Case) -> Option<Finding> {
    let (ruling, (name, _)) = (case.refusal_by_ciliums_proxy()?, case.exchange.question()?);
    let proxy = ruling.dns_proxy.as_ref();
    if case.is_served() || proxy.is_some_and(|proxy| proxy.allows(name)) {
        return None;
    }
    let (client, name) = (case.client_name(), name.bare());
    let summary = text!(
        "Cilium's DNS proxy refused {name} to {client}: no DNS rule in {} allows that name.",
        match &ruling.policies[..] {
            [] => text!("the pod's egress policies"),
            policies => list(policies),
        }
    );
    let evidence = proxy.into_iter().flat_map(|proxy| {
        [
            text!("The rules allow {}.", list(&proxy.patterns)),
            text!(
                "The agent counts {} for this pod.",
                count(proxy.refused, "refusal")
            ),
        ]
    });
    let finding = (case.finding(&CAUSE, summary).in_pod(case.client_pod()))
        .about(Subject::Host(client))
        .likely_unless(proxy.is_some_and(|proxy| proxy.refused > 0))
        .evidence(evidence)
        .fix(text!(
            "If the pod should look it up, a `matchName` or a `matchPattern` under the policy's `rules.dns` \
             must take {name}. A `*` matches within one label only."
        ));
    Some(Finding {
        policies: ruling.policies.clone(),
        ..finding
    })
}

fn blame(case: &Case, denial: Denial) -> Finding {
    let tuple = denial.tuple;
    let [sender, receiver] =
        [tuple.source, tuple.destination].map(|end| case.node.pod_at(end.ip()));
    let name = |pod: Option<&Namespace>, end: SocketAddr| {
        pod.map_or(Text::from(&end.ip()), |pod| Text::from(&pod.name))
    };
    let (from, to) = (
        name(sender, tuple.source),
        name(receiver, tuple.destination),
    );
    let (denied, pod) = match denial.is_egress {
        Some(true) => (text!("egress from {from} to {to}"), sender),
        Some(false) => (text!("ingress to {to} from {from}"), receiver),
        None => (text!("egress from {from}, or ingress to {to},"), None),
    };
    let traffic = text!(
        "{denied} on {}/{}",
        case.served_port(tuple),
        case.exchange.protocol
    );
    let summary = match (&denial.policies[..], denial.is_explicit) {
        ([], _) => text!("A NetworkPolicy denies {traffic}."),
        ([only], true) => text!("{only} denies {traffic}."),
        (several, true) => text!("One of {} denies {traffic}.", list(several)),
        ([only], false) => text!("{only} selects the pod, and does not allow {traffic}."),
        (several, false) => text!(
            "{} select the pod, and none allows {traffic}.",
            list(several)
        ),
    };
    let unnamed = (denial.policies.is_empty()).then(|| text!("{UNNAMED}"));
    let kinds = match case.node.ebpf_datapath {
        Some(_) => "networkpolicies,ciliumnetworkpolicies,ciliumclusterwidenetworkpolicies",
        None => "networkpolicies",
    };
    let listing = (pod.and_then(|pod| pod.name.parts()))
        .and_then(|(namespace, _)| command(&words!["kubectl", "-n", namespace, "describe", kinds]))
        .unwrap_or_else(|| text!("kubectl get {kinds} -A"));
    let remedy = match denial.is_explicit {
        true => text!("change the rule that denies it: no other policy's allowance overrules that"),
        false => case.allowance(&denial),
    };
    let finding = (case.finding_by_rule(&CAUSE, summary).in_pod(pod))
        .evidence(denial.evidence)
        .evidence(unnamed)
        .fix(text!(
            "If this traffic should pass, {remedy}. Next: `{listing}`"
        ));
    Finding {
        policies: denial.policies,
        ..finding
    }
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
    (case.was_cut_by_a_rule() || case.cilium_drop().is_some()).then(|| failure(case))?
}

fn isolation(_: &Case, _: &Finding) -> Option<Isolation> {
    Some(Isolation::Declared)
}

/// An engine that nettrace does not know drops a packet as anything else might.
fn api(seen: &Finding, asked: &Asked) -> Option<Finding> {
    let ruling = asked
        .ruling()
        .filter(|_| seen.place.direction != Some(Direction::Reply))?;
    let by_another_name = [
        &firewall_drop::CAUSE,
        &bpf_program_drop::CAUSE,
        &packet_dropped::CAUSE,
        &unanswered_beyond_node::CAUSE,
    ];
    match (seen.cause == &CAUSE, ruling.denies()) {
        (true, true) => Some(by_the_ruling(seen.clone(), ruling)),
        (true, false) => Some(seen.clone().evidence(ruling::evidence(ruling)).evidence([text!(
            "So a policy of the engine's own kind denies it, or the engine is behind the API."
        )])),
        (false, true) if by_another_name.contains(&seen.cause) => {
            let denial = Finding { rule: seen.rule.clone(), place: seen.place.clone(), ..denial(ruling) };
            Some(denial.behind(seen.clone()))
        }
        (false, _) => None,
    }
}

/// By the API alone, of a request that is known to have failed.
pub(crate) fn denial(ruling: &PolicyRuling) -> Finding {
    let summary = text!(
        "A NetworkPolicy denies {} to {}: {}.",
        ruling.client,
        ruling.backend,
        ruling::lacking(ruling)
    );
    let mut sides = ruling.sides().filter(|(_, side)| side.denies());
    let subject = sides
        .next()
        .map_or(Subject::Place, |(_, side)| Subject::Host(side.pod.clone()));
    let finding = Finding::at(&Default::default(), &CAUSE, summary).at_most(Confidence::Likely);
    by_the_ruling(finding.about(subject), ruling)
}

fn by_the_ruling(mut finding: Finding, ruling: &PolicyRuling) -> Finding {
    for (_, side) in ruling.sides().filter(|(_, side)| side.denies()) {
        for policy in side
            .policies
            .iter()
            .map(|name| Policy::new("NetworkPolicy", name.clone()))
        {
            let is_it = |known: &Policy| {
                known.kind == policy.kind
                    && policy.name.rsplit('/').next() == known.name.rsplit('/').next()
            };
            if !finding.policies.iter().any(is_it) {
                finding.policies.push(policy);
            }
        }
    }
    finding.evidence.retain(|line| *line != text!("{UNNAMED}"));
    finding.gist = Some(ruling::lacking(ruling));
    finding.fix = Fix::default();
    (finding.evidence(ruling::evidence(ruling))).fix(text!(
        "If this traffic should pass, add what is missing: {}.",
        ruling::lacking(ruling)
    ))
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
