//! Labels the chains and rules of policy engines, from the comments that they leave.
//!
//! An engine is one file, and what it labels is the same for all: a chain's policy, and why a rule
//! drops. kube-network-policies keeps its policies in user space, so it has no file.

mod azure;
mod calico;
mod kube_router;
mod weave;

use tracer_model::netfilter::{Entry, Policy, Step, Table};
use tracer_model::text::ChainName;

const NETWORK_POLICY: &str = "NetworkPolicy";

pub fn label(table: &mut Table) {
    calico::label(table);
    kube_router::label(table);
    azure::label(table);
    weave::label(table);
}

fn comment(entry: &Entry) -> &str {
    entry.comment.as_deref().unwrap_or_default()
}

/// For engines that name a policy on the jump to its chain. `policy_of` gets the rules of each
/// chain that starts with `prefix`, and one of them.
fn label_by_jumps(
    table: &mut Table,
    prefix: &str,
    policy_of: fn(&[Entry], &Entry) -> Option<Policy>,
) {
    let chains = table
        .chains
        .iter()
        .filter(|(name, _)| name.starts_with(prefix));
    let jumps = chains.flat_map(|(_, chain)| {
        chain.rules.iter().filter_map(|entry| {
            let target = entry.steps.iter().find_map(Step::target_chain)?;
            Some((ChainName::from(target), policy_of(&chain.rules, entry)?))
        })
    });
    for (name, policy) in jumps.collect::<Vec<_>>() {
        if let Some(chain) = table.chains.get_mut(&name) {
            chain.policy = Some(policy);
        }
    }
}
