//! A rule or a chain's policy dropped or rejected the packet.

use tracer_model::net::{Direction, Hook, Tuple};
use tracer_model::netfilter::{Backend, ProxyMode, Purpose, Rule, Trail, Verdict};
use tracer_model::node::Namespace;
use tracer_model::record::IcmpError;
use tracer_model::text::{Text, list, text};

use crate::evidence::{Case, Decision, Owner, controller};
use crate::finding::accept_rule::accept;
use crate::finding::{
    Cause, Checks, Confidence, DecidingRule, Finding, Isolation, Manual, Rank, Section, Trait,
};

pub static CAUSE: Cause = Cause {
    id: "firewall-drop",
    manual: Manual {
        section: Section::OneNode,
        symptom: "Traffic times out or is refused, often since Docker or a firewall was \
            installed.",
        evidence: "A rule, or a chain's policy, dropped or rejected the packet. The finding gives \
            the rule, its hook and its likely owner. A rule that was matched against the packet \
            rather than traced is marked as inferred.",
        fix: "Change the rule where it is defined. nettrace prints a command that accepts this \
            traffic only if no rule under the same base chain shows a controller's hand: a mark, \
            a set of addresses, a queue, a pod's address or link, a generated name, or a chain \
            that denies whatever it did not allow.",
    },
    rank: Rank::Firewall,
    traits: &[Trait::ByARule, Trait::MayBeDeliberate],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        stall: Some(failure),
        refusal: Some(refusal),
        untraced: Some(untraced),
        open_connection: Some(open_connection),
        isolation: Some(isolation),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let decision = case.decision().filter(|decision| !decision.has_no_rule())?;
    Some(by_decision(case, case.here()?, decision, case.direction()))
}

fn refusal(case: &Case) -> Option<Finding> {
    let (_, from) = case
        .icmp_error()
        .filter(|(error, _)| *error == IcmpError::Prohibited)?;
    let summary = text!(
        "A firewall on {from} rejected the request for {} as administratively prohibited.",
        case.exchange.backend()
    );
    Some(case.finding(&CAUSE, summary))
}

pub(super) fn untraced(case: &Case, request: Tuple) -> Option<Finding> {
    let (direction, decision) = Decision::predict(case, request)?;
    Some(by_decision(case, &case.node.host, &decision, direction).going(direction))
}

fn open_connection(case: &Case) -> Option<Finding> {
    case.was_cut_by_a_rule().then(|| failure(case))?
}

fn isolation(case: &Case, finding: &Finding) -> Option<Isolation> {
    if finding.place.pod.as_ref() == Some(&case.client_pod()?.name) {
        return Some(Isolation::Declared);
    }
    let sign = controller::sign(case.node, case.here()?, case.dropping_rule()?)?;
    sign.singles_out_pods.then_some(Isolation::SingledOut)
}

fn by_decision(
    case: &Case,
    here: &Namespace,
    decision: &Decision,
    direction: Direction,
) -> Finding {
    let (packet, is_on_the_node) = (
        what_was_dropped(case, direction),
        here.id == case.node.host.id,
    );
    let at_hook = decision.hook.map(|hook| text!(" at the {hook} hook"));
    let inside = (!is_on_the_node).then(|| text!(" inside {}", here.name));
    let Some(rule) = &decision.rule else {
        let summary =
            text!("A firewall rule{inside} dropped {packet}{at_hook}, but which one is not known.");
        let suspects = decision.suspects.iter().take(4);
        let suspects = suspects.map(|rule| {
            text!(
                "It may be `{}` in {} {}.",
                rule.text,
                rule.table,
                rule.chain
            )
        });
        let finding = case
            .finding(&CAUSE, summary)
            .at_most(Confidence::Likely)
            .evidence(suspects);
        return finding.fix(
            "Run this again with rule tracing: without --read-only, and with --deep when watching.",
        );
    };

    let is_policy = rule.position.is_none();
    let in_chain = Owner::of_chain(&rule.table, &rule.chain);
    let owner = in_chain.or_else(|| Owner::of_policy(here, rule).filter(|_| is_policy));
    let verb = match rule.verdict {
        Some(Verdict::Reject) => "rejected",
        Some(Verdict::Queue) => "queued for a program that dropped",
        _ => "dropped",
    };
    let subject = if is_policy {
        "The policy of"
    } else {
        "A rule in"
    };
    let whose = owner.map(|owner| text!(", probably {}'s,", owner.name()));
    let summary = text!(
        "{subject} chain {}{inside}{whose} {verb} {packet}{at_hook}.",
        rule.chain
    );
    let mut finding = case
        .finding(&CAUSE, summary)
        .likely_unless(decision.is_certain)
        .evidence(in_the_other_backend(case, rule));
    (finding.rule, finding.place.hook) = (DecidingRule::of(decision), decision.hook);

    let trail = case.trail().unwrap_or_default();
    let mut finding =
        finding.evidence(case.set_evidence(trail.selecting.iter().chain(&trail.missed)));
    if let Some((what, fix)) = of_a_plugin(case, rule, &trail) {
        finding.evidence.insert(0, what);
        finding.policies = trail.policies;
        return finding.fix(fix);
    }
    // A pod's own rules, and a controller's, are not ours to edit.
    let lasting = lasting_remedy(case, owner, decision.hook);
    if !is_on_the_node || in_chain.is_some() || owner == Some(Owner::Ufw) {
        return finding.fix(lasting);
    }
    if let Some(sign) = controller::sign(case.node, here, rule) {
        return finding.evidence([sign.sentence]).fix(match sign.is_direct {
            true => text!(
                "Software such as a NetworkPolicy engine probably decided this, so no command is offered. \
                 Find what writes the chain, and allow the traffic there. Next: `kubectl get networkpolicies -A`"
            ),
            false => text!(
                "No command is offered, as it could overrule a NetworkPolicy engine or other software \
                 that has rules beside this one. {lasting}"
            ),
        });
    }
    let finding = finding.changes(accept(case, decision));
    match finding.fix.commands.is_empty() {
        true => finding.fix(lasting),
        false => finding
            .fix(text!(
                "The commands accept this traffic until the rules are next loaded. {lasting}"
            ))
            .risk((!is_policy).then_some("Someone may have blocked this traffic on purpose.")),
    }
}

/// What a network plugin drops on its own account or the node's, and not for a pod's policy.
fn of_a_plugin(case: &Case, rule: &Rule, trail: &Trail) -> Option<(Text, &'static str)> {
    Some(match rule.purpose {
        Some(Purpose::UnknownNode) => (
            text!(
                "This is no NetworkPolicy: Calico takes tunnel packets only from the addresses of its nodes, and {} is not one.",
                case.last()?.outermost().source.ip()
            ),
            "The sending node uses another address than the one that Calico detected for it, or NAT lies \
             between the nodes. Set IP_AUTODETECTION_METHOD, or list the address in externalNodesList.",
        ),
        Some(Purpose::TunnelFromAPod) => (
            text!("This is no NetworkPolicy: Calico lets no pod send tunnel packets."),
            "Use another port, or set allowVXLANPacketsFromWorkloads or allowIPIPPacketsFromWorkloads.",
        ),
        _ if controller::guards_the_node(&trail.chains) => (
            text!(
                "This is no pod's NetworkPolicy: the node is a HostEndpoint of Calico's, and {}.",
                match &trail.policies[..] {
                    [] => text!("no policy allows this traffic there"),
                    policies => text!("{} did not let it through", list(policies)),
                }
            ),
            "Allow the traffic in a GlobalNetworkPolicy that selects this node. Next: `kubectl get hostendpoints,globalnetworkpolicies`",
        ),
        _ => return None,
    })
}

fn what_was_dropped(case: &Case, direction: Direction) -> Text {
    match case.last() {
        Some(event) if event.tunnel.is_some() => {
            text!(
                "the tunnel packet carrying the {direction} ({})",
                event.outermost()
            )
        }
        Some(event) => text!(
            "the {direction} ({} {})",
            case.exchange.protocol,
            event.headers.tuple
        ),
        None => text!("the {direction}"),
    }
}

fn in_the_other_backend(case: &Case, rule: &Rule) -> Option<Text> {
    let mode = case.node.services().mode?;
    let is_other = match rule.backend {
        Backend::IptablesLegacy => matches!(mode, ProxyMode::IptablesNft | ProxyMode::Nftables),
        Backend::IptablesNft => mode == ProxyMode::IptablesLegacy,
        Backend::Nftables => false,
    };
    is_other.then(|| {
        text!("The rule is in {} while kube-proxy uses {mode}, so it may be a leftover that `iptables -S` does not show.", rule.backend)
    })
}

fn lasting_remedy(case: &Case, owner: Option<Owner>, hook: Option<Hook>) -> Text {
    const NO_DROP: &str = "Docker 28 or later also takes `\"ip-forward-no-drop\": true` in \
        /etc/docker/daemon.json; an older one will not start with it.";
    let is_ipv6 = case.exchange.client.is_ipv6();
    let pods = case
        .node
        .pod_ranges()
        .find(|range| range.addr().is_ipv6() == is_ipv6);
    let pods = pods.as_ref().map_or(text!("POD_RANGE"), Text::from);
    match owner {
        Some(Owner::Docker) if is_ipv6 => text!(
            "Docker sets this policy when it starts: remove Docker from the node, or turn its \
             ip6tables option off. {NO_DROP}"
        ),
        Some(Owner::Docker) => text!(
            "Docker sets this policy if it has to turn forwarding on as it starts: put \
             `net.ipv4.ip_forward = 1` in /etc/sysctl.d/k8s.conf, or remove Docker from the node. {NO_DROP}"
        ),
        Some(Owner::Ufw) if hook == Some(Hook::Forward) => text!(
            "Allow the pods through ufw: `ufw route allow from {pods}` and `ufw route allow to {pods}`."
        ),
        Some(Owner::Ufw) => text!("Allow this traffic in ufw; for pods, `ufw allow from {pods}`."),
        Some(Owner::Firewalld) => text!(
            "Allow this traffic in firewalld; for pods, `firewall-cmd --permanent --zone=trusted \
             --add-source={pods}` and `firewall-cmd --reload`."
        ),
        Some(Owner::Controller(name)) => text!(
            "The chain belongs to {name}, which would undo an edit: change its configuration instead."
        ),
        None => text!(
            "Change the rule where it is defined, such as /etc/nftables.conf or /etc/iptables, or it will be back."
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_rule_that_matches_and_counts_the_packet_proves_it() {
        let mut node = TestNode::a();
        node.rule("FORWARD", Match::To(OUTSIDE), Step::Drop);
        node.connect(CLIENT, OUTSIDE).dropped_by("FORWARD");
        let verdict = node.verdict();
        verdict.assert_cause(&CAUSE, Proven);
        assert_eq!(verdict.first().place.hook, Some(Hook::Forward));
        assert!(!verdict.first().fix.commands.is_empty());
    }

    #[test]
    fn a_chains_policy_proves_it_too() {
        let mut node = TestNode::a();
        node.drop_by_default("FORWARD");
        node.connect(CLIENT, API).dropped_by("FORWARD");
        node.verdict().assert_cause(&CAUSE, Proven);
    }

    #[test]
    fn no_command_overrules_a_rule_that_picks_out_a_pod() {
        let mut node = TestNode::a();
        node.rule("FORWARD", Match::From(CLIENT), Step::Drop);
        node.connect(CLIENT, OUTSIDE).dropped_by("FORWARD");
        let verdict = node.verdict();
        verdict.assert_cause(&CAUSE, Proven);
        assert_eq!(verdict.first().fix.commands, []);
    }

    #[test]
    fn a_prohibition_from_another_machine_makes_it_likely() {
        let mut node = TestNode::a();
        node.connect(CLIENT, API)
            .refused_by(NODE_B, IcmpError::Prohibited);
        node.verdict()
            .assert_cause(&CAUSE, Likely)
            .about(Subject::Port(API));
    }

    #[test]
    fn a_rule_for_other_traffic_is_not_blamed() {
        let mut node = TestNode::a();
        node.rule("FORWARD", Match::To(OUTSIDE), Step::Drop);
        node.connect(CLIENT, API).dropped_at(Hook::Forward);
        node.verdict().assert_cause(&packet_dropped::CAUSE, Proven);
    }
}
