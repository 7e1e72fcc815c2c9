//! A hostPort's rule outlived its pod, and still takes the port.

use std::net::SocketAddr;

use tracer_model::netfilter::{Backend, Rule, Step};
use tracer_model::text::text;

use crate::evidence::Case;
use crate::evidence::entry_rules::{facts_on_entry, is_for_a_host_port};
use crate::finding::accept_rule::iptables_for;
use crate::finding::shell::words;
use crate::finding::{
    Cause, Change, Checks, DecidingRule, Finding, Manual, Rank, Section, Subject,
};

pub static CAUSE: Cause = Cause {
    id: "host-port-stale",
    manual: Manual {
        section: Section::OneNode,
        symptom: "A hostPort hangs, is refused or gives another pod's answers, since its pod was \
            recreated or the node's runtime restarted.",
        evidence: "A hostPort's rule sent the request to an address that no pod has, or that is \
            not that of the pod which has the port now. A later rule for the port shows that pod, \
            as does the CNI's cache.",
        fix: "Remove the old rule. nettrace prints a command that passes it over, where a later \
            one is there to take its place.",
    },
    rank: Rank::Wiring,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(check),
        reply: Some(check),
        ..Checks::NONE
    },
};

fn check(case: &Case) -> Option<Finding> {
    let (node, exchange) = (case.node, case.exchange);
    let (server, backend) = (exchange.server, exchange.backend());
    if !node.host.owns(server.ip()) || node.service_port(exchange.protocol, server).is_some() {
        return None;
    }
    let rule = case.translating_rule().filter(is_for_a_host_port)?;
    let (taker, later) = (node.pod_at(backend.ip()), later_target(case, &rule));
    let recorded = node.host_port(exchange.protocol, server);
    let owner = (later.or(recorded.map(|(mapping, _)| mapping.target)))
        .filter(|owner| owner.ip() != backend.ip());
    if owner.is_none() && (taker.is_some() || !node.gaps.is_empty()) {
        return None;
    }
    let summary = text!(
        "The rule for hostPort {}/{} is left over from an earlier pod: it sends requests to {backend}, which {}.",
        server.port(),
        exchange.protocol,
        taker.map_or(text!("no pod has"), |pod| text!("is now {}", pod.name))
    );
    let mut finding = (case.finding(&CAUSE, summary).in_pod(None))
        .likely_unless(taker.is_none() || !case.fate.outcome.is_success())
        .about(Subject::Port(server))
        .evidence(owner.map(|owner| text!("The port now belongs to {}.", case.describe(owner))));
    finding.rule = Some(DecidingRule::new(&rule, true));
    let lasting = "The runtime did not ask the CNI to clean up after the old pod, as after a crash; its log may say why.";
    Some(match later.and_then(|_| passing_over(&rule)) {
        Some(change) => finding
            .fix(text!(
                "The command passes the old rule over, so that the new pod's applies. {lasting}"
            ))
            .changes([Some(change)]),
        None => finding.fix(text!(
            "Remove that rule, and recreate the pod that should have the port. {lasting}"
        )),
    })
}

/// Where the request would go without `stale`, if that is by a running pod's hostPort.
fn later_target(case: &Case, stale: &Rule) -> Option<SocketAddr> {
    let host = &case.node.host;
    let (hook, facts) = facts_on_entry(host, case.entry_to_the_node()?);
    let changes = host.rules.without(stale).walk(hook, &facts).changes;
    let target = changes.iter().find_map(|(rule, step)| match step {
        Step::Dnat(targets) if is_for_a_host_port(rule) => targets.first().copied(),
        _ => None,
    });
    target.filter(|target| case.node.pod_at(target.ip()).is_some())
}

/// In iptables each pod has a chain of its own.
fn passing_over(rule: &Rule) -> Option<Change> {
    if rule.backend == Backend::Nftables {
        return Change::one_way(&words![
            "nft",
            "delete",
            "rule",
            rule.family,
            rule.table,
            rule.chain,
            "handle",
            rule.handle?
        ]);
    }
    let program = iptables_for(rule)?;
    let with = |action: &'static str| {
        [program.clone(), words![action, rule.chain, "-j", "RETURN"]].concat()
    };
    Change::new(&with("-I"), &with("-D"))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn to_a_pod_that_is_gone_by(chain: &str) -> Verdict {
        let (mut node, host_port) = (TestNode::a(), port_of(NODE_A, 9443));
        node.remove_pod(WEB);
        node.translating_chain(chain, host_port, WEB);
        node.connect(CLIENT, host_port)
            .translated_to(WEB)
            .dropped_after_routing("NEIGH_FAILED");
        node.verdict()
    }

    #[test]
    fn portmaps_rule_for_an_address_that_no_pod_has_proves_it() {
        to_a_pod_that_is_gone_by("CNI-DN-1").assert_cause(&CAUSE, Proven);
    }

    #[test]
    fn another_rule_is_no_host_port() {
        to_a_pod_that_is_gone_by("FORWARDS").assert_cause(&endpoint_unreachable::CAUSE, Proven);
    }
}
