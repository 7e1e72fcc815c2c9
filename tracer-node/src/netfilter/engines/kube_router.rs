//! kube-router, which k3s embeds.
//!
//! From cloudnativelabs/kube-router `pkg/controllers/netpol/`: `pod.go@ac3d5df9`,
//! `npc_iptables.go@03d5b6ee` and `comments.go@6e9e5e3a`.

use tracer_model::netfilter::{Entry, Policy, Purpose, Table};

use super::{NETWORK_POLICY, comment, label_by_jumps};

pub fn label(table: &mut Table) {
    label_by_jumps(table, "KUBE-POD-FW-", policy_of);
    // All that it rejects there is a pod that it has not got to yet.
    let tail = table.chains.get_mut("KUBE-NWPLCY-TAIL");
    for entry in tail.into_iter().flat_map(|chain| &mut chain.rules) {
        entry.purpose = Some(Purpose::UnknownPod);
    }
}

fn policy_of(of_the_pod: &[Entry], jump: &Entry) -> Option<Policy> {
    let Some(name) = comment(jump).strip_prefix("run through nw policy ") else {
        let name = comment(jump)
            .strip_suffix(" policy")
            .filter(|name| name.contains('/'))?;
        return Some(Policy::new(NETWORK_POLICY, name));
    };
    // Until 2.11 only the pod's namespace is given, which is the policy's too.
    let mut comments = of_the_pod.iter().map(comment);
    let namespace = comments.find_map(|text| Some(text.rsplit_once(" namespace: ")?.1));
    Some(Policy::new(
        NETWORK_POLICY,
        namespace.map_or(name.to_owned(), |it| format!("{it}/{name}")),
    ))
}
