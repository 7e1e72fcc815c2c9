//! Calico's Felix, in iptables and in nftables.
//!
//! From projectcalico/calico `felix/rules/`: `policy.go@c7b9d13b`, `endpoints.go@018190a6`,
//! `dispatch.go@e063d931` and `static.go@6e74ff80`; and `felix/nftables/renderer.go@17edd9e7`.

use tracer_model::netfilter::{Policy, Purpose, Table};

use super::{NETWORK_POLICY, comment};

/// To tell it from Kubernetes's kind of the same name.
const OWN_POLICY: &str = "NetworkPolicy.projectcalico.org";
const GLOBAL_POLICY: &str = "GlobalNetworkPolicy";

const PURPOSES: [(&str, Purpose); 6] = [
    ("Unknown interface", Purpose::UnknownPod),
    ("Unknown endpoint", Purpose::UnknownPod),
    ("Endpoint admin disabled", Purpose::InactivePod),
    ("IPIP packets from non-", Purpose::UnknownNode),
    ("VXLAN packets from non-", Purpose::UnknownNode),
    ("packets originating in workloads", Purpose::TunnelFromAPod),
];

pub fn label(table: &mut Table) {
    for (name, chain) in &mut table.chains {
        // nftables mode puts the name of iptables' table first.
        let Some((_, name)) = name.split_once("cali-") else {
            continue;
        };
        for entry in &mut chain.rules {
            let known = PURPOSES
                .iter()
                .find(|(words, _)| comment(entry).contains(words));
            entry.purpose = known.map(|(_, purpose)| *purpose);
        }
        if let Some(id) = name.strip_prefix("pi-").or(name.strip_prefix("po-")) {
            let first = chain.rules.first().map(comment);
            chain.policy = first
                .and_then(in_a_comment)
                .or_else(|| in_a_chains_name(id));
        }
    }
}

/// `KIND NAME DIRECTION`. nftables may cut it short, and the name is then not to be trusted.
fn in_a_comment(comment: &str) -> Option<Policy> {
    let words: Vec<_> = comment.split([' ', ';']).collect();
    words.windows(3).find_map(|words| match *words {
        [kind, name, "ingress" | "egress"] => Some(match kind {
            "Policy" => without_a_kind(name),
            "KubernetesNetworkPolicy" => Policy::new(NETWORK_POLICY, name),
            "NetworkPolicy" => Policy::new(OWN_POLICY, name),
            "GlobalNetworkPolicy" => Policy::new(GLOBAL_POLICY, name),
            "KubernetesClusterNetworkPolicy" => Policy::new("ClusterNetworkPolicy", name),
            _ => return None,
        }),
        _ => None,
    })
}

/// Until 3.32, a prefix says what a policy was made from.
fn without_a_kind(name: &str) -> Policy {
    let of_the_admins = [
        ("kanp.adminnetworkpolicy.", "AdminNetworkPolicy"),
        (
            "kbanp.baselineadminnetworkpolicy.",
            "BaselineAdminNetworkPolicy",
        ),
    ];
    let of_the_admins = (of_the_admins.into_iter())
        .find_map(|(prefix, kind)| Some(Policy::new(kind, name.strip_prefix(prefix)?)));
    of_the_admins.unwrap_or_else(|| match name.split_once("/knp.default.") {
        Some((namespace, name)) => Policy::new(NETWORK_POLICY, format!("{namespace}/{name}")),
        None if name.contains('/') => Policy::new(OWN_POLICY, name),
        None => Policy::new(GLOBAL_POLICY, name),
    })
}

/// A name that is too long for its chain is hashed instead, so one that is there is whole.
fn in_a_chains_name(id: &str) -> Option<Policy> {
    Some(match id.split_once('/')? {
        ("knp", name) if name.contains('/') => Policy::new(NETWORK_POLICY, name),
        ("np", name) if name.contains('/') => Policy::new(OWN_POLICY, name),
        ("gnp", name) => Policy::new(GLOBAL_POLICY, name),
        _ => {
            let (start, name) = id.split_once("/knp.default.")?;
            Policy::new(
                NETWORK_POLICY,
                format!("{}/{name}", start.rsplit('/').next()?),
            )
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_a_policy_as_kubectl_would() {
        let cases = [
            (
                "cali:x; Policy shop/knp.default.db ingress",
                NETWORK_POLICY,
                "shop/db",
            ),
            (
                "cali:x; a=b; KubernetesNetworkPolicy shop/db egress",
                NETWORK_POLICY,
                "shop/db",
            ),
            (
                "cali:x; NetworkPolicy shop/db egress",
                OWN_POLICY,
                "shop/db",
            ),
            (
                "cali:x; Policy shop/default.db egress",
                OWN_POLICY,
                "shop/default.db",
            ),
            (
                "cali:x; Policy security.block egress",
                GLOBAL_POLICY,
                "security.block",
            ),
            (
                "Policy kanp.adminnetworkpolicy.all egress",
                "AdminNetworkPolicy",
                "all",
            ),
        ];
        for (comment, kind, name) in cases {
            assert_eq!(in_a_comment(comment), Some(Policy::new(kind, name)));
        }
    }

    #[test]
    fn a_comment_that_was_cut_gives_way_to_the_chains_name() {
        assert_eq!(
            in_a_comment("cali:x; KubernetesNetworkPolicy shop/a-very-lo"),
            None
        );
        for id in [
            "knp/shop/db",
            "shop/knp.default.db",
            "default/shop/knp.default.db",
        ] {
            assert_eq!(
                in_a_chains_name(id),
                Some(Policy::new(NETWORK_POLICY, "shop/db"))
            );
        }
        assert_eq!(in_a_chains_name("_Zx4Qm9TbL2sVd7HkR0p"), None);
    }
}
