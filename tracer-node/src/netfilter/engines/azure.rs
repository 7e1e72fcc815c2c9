//! Azure's Network Policy Manager, version 2.
//!
//! From Azure/azure-container-networking `npm/pkg/dataplane/policies/policy_linux.go@02781aa7`.

use tracer_model::netfilter::{Entry, Policy, Table};

use super::{NETWORK_POLICY, comment, label_by_jumps};

pub fn label(table: &mut Table) {
    label_by_jumps(table, "AZURE-NPM", policy_of);
}

/// A policy's name has no capitals, so the words around it cannot be part of it.
fn policy_of(_: &[Entry], jump: &Entry) -> Option<Policy> {
    let forms = [("INGRESS-POLICY-", "-TO-"), ("EGRESS-POLICY-", "-FROM-")];
    forms.into_iter().find_map(|(before, after)| {
        let (name, _) = comment(jump).strip_prefix(before)?.split_once(after)?;
        Some(Policy::new(NETWORK_POLICY, name))
    })
}
