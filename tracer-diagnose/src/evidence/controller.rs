//! Signs that software decided on a drop, and not a person, whatever that software is called.
//!
//! A command that opens the firewall is offered only where there is none. A sign too many costs
//! the operator a line to paste; one too few defeats a NetworkPolicy.

use tracer_model::netfilter::{NearbyRule, Rule, Verdict};
use tracer_model::node::{Namespace, Node};
use tracer_model::text::{ChainName, Text, text};

/// Chains that use marks and sets, and are known to enforce no policy on pods.
const PLUMBING: [&str; 11] = [
    "CNI-FORWARD",
    "DOCKER",
    "FLANNEL",
    "KUBE-EXTERNAL-SERVICES",
    "KUBE-FIREWALL",
    "KUBE-FORWARD",
    "KUBE-IPVS-",
    "KUBE-NODE-PORT",
    "KUBE-NODEPORTS",
    "KUBE-PROXY-FIREWALL",
    "KUBE-SERVICES",
];

/// Chains for what a pod sends, for what it receives, and for either.
const EGRESS: [&str; 5] = [
    "cali-fw-",
    "cali-po-",
    "cali-pro-",
    "WEAVE-NPC-EGRESS",
    "AZURE-NPM-EGRESS",
];

const INGRESS: [&str; 4] = ["cali-tw-", "cali-pi-", "cali-pri-", "AZURE-NPM-INGRESS"];

const EITHER: [&str; 4] = ["KUBE-POD-FW-", "KUBE-NWPLCY-", "WEAVE-NPC", "AZURE-NPM"];

/// Calico's for a host endpoint: from it and to it, and the same for what is forwarded.
const OF_THE_NODE: [&str; 4] = ["cali-fh-", "cali-th-", "cali-fhfw-", "cali-thfw-"];

pub struct Sign {
    pub sentence: Text,
    /// It is in the rule that dropped the packet, or in a jump that led there.
    pub is_direct: bool,
    /// That rule or jump treats some pods differently from others.
    pub singles_out_pods: bool,
}

/// The most telling sign around `rule`, which is in `here`.
pub fn sign(node: &Node, here: &Namespace, rule: &Rule) -> Option<Sign> {
    let is_plumbing = |chain: &str| {
        chain != "DOCKER-USER" && PLUMBING.iter().any(|prefix| chain.starts_with(prefix))
    };
    let nearby = here.rules.around(rule, is_plumbing);
    let signs = nearby.iter().filter_map(|one| {
        let selection = way_of_selecting(node, one);
        let what = selection.or_else(|| other_trait(one))?;
        Some(Sign {
            sentence: text!("`{}` in chain {} {what}.", one.rule.text, one.rule.chain),
            is_direct: one.leads_there,
            singles_out_pods: one.leads_there && selection.is_some(),
        })
    });
    let held = here.rules.is_held_by_a_program(rule).then(|| Sign {
        sentence: text!("A running program holds table {}.", rule.table),
        is_direct: true,
        singles_out_pods: false,
    });
    signs
        .chain(held)
        .min_by_key(|sign| (!sign.singles_out_pods, !sign.is_direct))
}

fn way_of_selecting(node: &Node, nearby: &NearbyRule) -> Option<&'static str> {
    let names_a_pod = || {
        let mut ports = node.host.links.iter().filter(|link| link.pod.is_some());
        (nearby.hosts()).any(|host| node.is_pod_address(host) && !node.host.owns(host))
            || ports.any(|port| nearby.names_interface(&port.name))
    };
    Some(match () {
        () if nearby.uses_a_mark() => "uses a mark",
        () if nearby.uses_a_named_set() => "uses a set of addresses",
        () if nearby.rule.verdict == Some(Verdict::Queue) => "leaves the verdict to a program",
        () if names_a_pod() => "picks out pods",
        () => return None,
    })
}

fn other_trait(nearby: &NearbyRule) -> Option<&'static str> {
    let Rule {
        table,
        chain,
        comment,
        verdict,
        ..
    } = &nearby.rule;
    let comment = comment.as_deref().unwrap_or_default();
    let speaks_of_policy = [table.as_str(), chain, comment].iter().any(|text| {
        let text = text.to_ascii_lowercase();
        text.contains("polic") || text.contains("netpol")
    });
    let denies_the_rest = matches!(verdict, Some(Verdict::Drop | Verdict::Reject))
        && !nearby.is_in_a_base_chain
        && !nearby.rule.matches_invalid
        && nearby.takes_any_traffic();
    Some(match () {
        () if is_policy_chain(table, chain) || speaks_of_policy => "looks like a policy's",
        () if has_an_id(chain) || has_an_id(comment) || names_an_object(comment) => {
            "looks generated"
        }
        () if nearby.leads_there && nearby.is_opaque() => "tests what nettrace cannot read",
        () if nearby.leads_there && denies_the_rest => "denies all that its chain did not allow",
        () => return None,
    })
}

/// A hash or a serial number.
fn has_an_id(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric())
        .any(|word| word.len() >= 8 && word.contains(|c: char| c.is_ascii_digit()))
}

/// As in `namespace/name`.
fn names_an_object(comment: &str) -> bool {
    let mut triples = comment.as_bytes().windows(3);
    triples.any(|at| at[0].is_ascii_alphanumeric() && at[1] == b'/' && at[2].is_ascii_lowercase())
}

pub fn is_kube_proxys(rule: &Rule) -> bool {
    let chains = [
        "KUBE-SERVICES",
        "KUBE-EXTERNAL-SERVICES",
        "KUBE-IPVS-FILTER",
    ];
    rule.table == "kube-proxy" || chains.contains(&&*rule.chain)
}

pub fn is_policy_chain(table: &str, chain: &str) -> bool {
    table.ends_with("network-policies")
        || [&EGRESS[..], &INGRESS, &EITHER]
            .iter()
            .any(|group| is_among(group, chain))
}

/// Whether a policy engine's chain is for what a pod sends, where its name tells.
pub fn is_for_egress(chain: &str) -> Option<bool> {
    let is_egress = is_among(&EGRESS, chain);
    (is_egress || is_among(&INGRESS, chain)).then_some(is_egress)
}

/// Whether these chains enforce policies on the node's own interfaces, and not on a pod.
pub fn guards_the_node(chains: &[ChainName]) -> bool {
    chains.iter().any(|chain| is_among(&OF_THE_NODE, chain))
}

fn is_among(prefixes: &[&str], chain: &str) -> bool {
    // Calico's nftables mode puts the old table's name first.
    prefixes
        .iter()
        .any(|prefix| chain.trim_start_matches("filter-").starts_with(prefix))
}
