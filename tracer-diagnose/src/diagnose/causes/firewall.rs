//! A rule or a chain's policy dropped or rejected the packet.

use tracer_model::net::Hook;
use tracer_model::netfilter::{Backend, ProxyMode, Rule, Verdict};
use tracer_model::node::Namespace;

use super::{controller, firewall_fix};
use crate::diagnose::case::Case;
use crate::diagnose::decision::Decision;
use crate::diagnose::finding::DecidingRule;
use crate::diagnose::{Cause, Confidence, Finding};
use crate::journey::Outcome;

/// Software that writes rules, and would undo or be broken by edits to its chains.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Docker,
    Ufw,
    Firewalld,
    Controller(&'static str),
}

const CHAIN_OWNERS: [(&str, Owner); 10] = [
    ("DOCKER", Owner::Docker),
    ("ufw", Owner::Ufw),
    ("KUBE-ROUTER", Owner::Controller("kube-router")),
    ("KUBE-", Owner::Controller("kube-proxy or kubelet")),
    ("cali-", Owner::Controller("Calico")),
    ("CILIUM", Owner::Controller("Cilium")),
    ("FLANNEL", Owner::Controller("Flannel")),
    ("CNI-", Owner::Controller("a CNI plugin")),
    ("ISTIO", Owner::Controller("Istio")),
    ("f2b-", Owner::Controller("fail2ban")),
];
const TABLE_OWNERS: [(&str, Owner); 5] = [
    ("firewalld", Owner::Firewalld),
    ("docker-bridges", Owner::Docker),
    ("kube-proxy", Owner::Controller("kube-proxy")),
    ("calico", Owner::Controller("Calico")),
    ("talos", Owner::Controller("Talos's ingress firewall")),
];

impl Owner {
    fn of_chain(table: &str, chain: &str) -> Option<Self> {
        let of_table = TABLE_OWNERS.iter().find(|(name, _)| *name == table);
        // Docker leaves this one chain to the operator.
        let of_chain = || {
            CHAIN_OWNERS
                .iter()
                .find(|(prefix, _)| chain.starts_with(prefix) && chain != "DOCKER-USER")
        };
        of_table.or_else(of_chain).map(|(_, owner)| *owner)
    }

    /// Who probably set a policy: the firewall whose chains stand beside it.
    fn of_policy(here: &Namespace, rule: &Rule) -> Option<Self> {
        let beside = here.rules.chains().filter(|chain| {
            (chain.backend, chain.family, chain.table) == (rule.backend, rule.family, &rule.table)
        });
        let names: Vec<_> = beside.map(|chain| chain.name).collect();
        let has = |prefix| names.iter().any(|name| name.starts_with(prefix));
        has("ufw")
            .then_some(Self::Ufw)
            .or((rule.chain == "FORWARD" && has("DOCKER")).then_some(Self::Docker))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Docker => "Docker",
            Self::Ufw => "ufw",
            Self::Firewalld => "firewalld",
            Self::Controller(name) => name,
        }
    }
}

pub fn is_kube_proxys(rule: &Rule) -> bool {
    let chains = [
        "KUBE-SERVICES",
        "KUBE-EXTERNAL-SERVICES",
        "KUBE-IPVS-FILTER",
    ];
    rule.table == "kube-proxy" || chains.contains(&&*rule.chain)
}

pub fn dropped(case: &Case) -> Option<Finding> {
    let decision = case.decision().filter(|decision| !decision.has_no_rule())?;
    Some(by_decision(case, case.here()?, decision))
}

/// A rule that starts dropping an open connection. Dropping invalid segments is routine.
pub fn cut_connection(case: &Case) -> Option<Finding> {
    let rule = case
        .decision()?
        .rule
        .as_ref()
        .filter(|_| case.fate.outcome == Outcome::Dropped)?;
    let is_tracked = case.last()?.conntrack.is_some();
    (is_tracked && !rule.matches_invalid)
        .then(|| super::policy::denied(case).or_else(|| dropped(case)))?
}

pub fn by_decision(case: &Case, here: &Namespace, decision: &Decision) -> Finding {
    let packet = what_was_dropped(case);
    let at_hook = decision
        .hook
        .map(|hook| format!(" at the {hook} hook"))
        .unwrap_or_default();
    let inside = if here.id == case.node.host.id {
        String::new()
    } else {
        format!(" inside {}", here.name)
    };
    let Some(rule) = &decision.rule else {
        let summary = format!(
            "A firewall rule{inside} dropped {packet}{at_hook}, but which one is not known."
        );
        let suspects = decision.suspects.iter().take(4).map(|rule| {
            format!(
                "It may be `{}` in {} {}.",
                rule.text, rule.table, rule.chain
            )
        });
        let finding = case
            .finding(Cause::FirewallDrop, summary)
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
    let whose = owner
        .map(|owner| format!(", probably {}'s,", owner.name()))
        .unwrap_or_default();
    let summary = format!(
        "{subject} chain {}{inside}{whose} {verb} {packet}{at_hook}.",
        rule.chain
    );
    let mut finding = case
        .finding(Cause::FirewallDrop, summary)
        .likely_unless(decision.is_certain);
    finding.rule = Some(DecidingRule::new(rule, decision.inferred));
    finding.place.hook = decision.hook;
    let finding = finding.evidence(in_the_other_backend(case, rule));

    // A pod's own rules, and a controller's, are not ours to edit.
    let is_the_operators =
        here.id == case.node.host.id && in_chain.is_none() && owner != Some(Owner::Ufw);
    let sign = controller::sign(case.node, here, rule).filter(|_| is_the_operators);
    if let Some(sign) = sign {
        let lasting = advice(case, owner, decision.hook, false);
        return finding.evidence([sign.sentence]).fix(match sign.is_direct {
            true => "Software such as a NetworkPolicy engine probably decided this, so no command is offered. Find what writes the chain, and allow the traffic there. Next: `kubectl get networkpolicies -A`".to_owned(),
            false => format!("No command is offered, as it could overrule a NetworkPolicy engine or other software that has rules beside this one. {lasting}"),
        });
    }
    let changes = if is_the_operators {
        firewall_fix::accept(case, decision)
    } else {
        Vec::new()
    };
    let has_commands = !changes.is_empty() && changes.iter().all(Option::is_some);
    let risk = has_commands.then(|| "Someone may have blocked this traffic on purpose.".to_owned());
    finding
        .fix(advice(case, owner, decision.hook, has_commands))
        .changes(changes)
        .risk(risk.filter(|_| !is_policy))
}

fn what_was_dropped(case: &Case) -> String {
    let direction = case.direction();
    match case.last() {
        Some(event) if event.tunnel.is_some() => format!(
            "the tunnel packet carrying the {direction} ({})",
            event.outermost()
        ),
        Some(event) => format!(
            "the {direction} ({} {})",
            case.exchange.protocol, event.headers.tuple
        ),
        None => format!("the {direction}"),
    }
}

fn in_the_other_backend(case: &Case, rule: &Rule) -> Option<String> {
    let mode = case.node.services().mode?;
    let is_other = match rule.backend {
        Backend::IptablesLegacy => matches!(mode, ProxyMode::IptablesNft | ProxyMode::Nftables),
        Backend::IptablesNft => mode == ProxyMode::IptablesLegacy,
        Backend::Nftables => false,
    };
    is_other.then(|| {
        format!("The rule is in {} while kube-proxy uses {mode}, so it may be a leftover that `iptables -S` does not show.", rule.backend)
    })
}

fn advice(case: &Case, owner: Option<Owner>, hook: Option<Hook>, has_commands: bool) -> String {
    let pods = case
        .node
        .pod_ranges()
        .find(|range| range.addr().is_ipv4() == case.exchange.client.is_ipv4());
    let pods = pods.map_or("POD_RANGE".to_owned(), |range| range.to_string());
    const NO_DROP: &str = "Docker 28 or later also takes `\"ip-forward-no-drop\": true` in \
        /etc/docker/daemon.json; an older one will not start with it.";
    let lasting = match owner {
        Some(Owner::Docker) if case.exchange.client.is_ipv6() => format!("Docker sets this policy when it starts: remove Docker from the node, or turn its ip6tables option off. {NO_DROP}"),
        Some(Owner::Docker) => format!("Docker sets this policy if it has to turn forwarding on as it starts: put `net.ipv4.ip_forward = 1` in /etc/sysctl.d/k8s.conf, or remove Docker from the node. {NO_DROP}"),
        Some(Owner::Ufw) if hook == Some(Hook::Forward) => format!("Allow the pods through ufw: `ufw route allow from {pods}` and `ufw route allow to {pods}`."),
        Some(Owner::Ufw) => format!("Allow this traffic in ufw; for pods, `ufw allow from {pods}`."),
        Some(Owner::Firewalld) => format!("Allow this traffic in firewalld; for pods, `firewall-cmd --permanent --zone=trusted --add-source={pods}` and `firewall-cmd --reload`."),
        Some(Owner::Controller(name)) => format!("The chain belongs to {name}, which would undo an edit: change its configuration instead."),
        None => "Change the rule where it is defined, such as /etc/nftables.conf or /etc/iptables, or it will be back.".to_owned(),
    };
    if has_commands {
        format!("The commands accept this traffic until the rules are next loaded. {lasting}")
    } else {
        lasting
    }
}
