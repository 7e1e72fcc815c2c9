//! The software that probably wrote a rule, by the names of its table and chain.

use tracer_model::netfilter::Rule;
use tracer_model::node::Namespace;

/// Software that writes rules, and would undo or be broken by edits to its chains.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Docker,
    Ufw,
    Firewalld,
    Controller(&'static str),
}

const CHAIN_OWNERS: [(&str, Owner); 11] = [
    ("DOCKER", Owner::Docker),
    ("ufw", Owner::Ufw),
    ("KUBE-ROUTER", Owner::Controller("kube-router")),
    ("KUBE-NWPLCY-", Owner::Controller("kube-router")),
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
    pub fn of_chain(table: &str, chain: &str) -> Option<Self> {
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
    pub fn of_policy(here: &Namespace, rule: &Rule) -> Option<Self> {
        let beside = here.rules.chains().filter(|chain| {
            (chain.backend, chain.family, chain.table) == (rule.backend, rule.family, &rule.table)
        });
        let names: Vec<_> = beside.map(|chain| chain.name).collect();
        let has = |prefix| names.iter().any(|name| name.starts_with(prefix));
        has("ufw")
            .then_some(Self::Ufw)
            .or((rule.chain == "FORWARD" && has("DOCKER")).then_some(Self::Docker))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "Docker",
            Self::Ufw => "ufw",
            Self::Firewalld => "firewalld",
            Self::Controller(name) => name,
        }
    }
}
