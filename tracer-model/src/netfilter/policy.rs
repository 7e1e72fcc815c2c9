//! What a policy engine's rules are for, whichever engine wrote them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{Phrase, PolicyName, Redact, Term, Text, text};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Redact)]
pub struct Policy {
    /// Such as `NetworkPolicy`, `GlobalNetworkPolicy` or `CiliumNetworkPolicy`.
    pub kind: Term,
    /// `namespace/name`, or the name alone if it has no namespace or the node does not record it.
    pub name: PolicyName,
}

impl Policy {
    pub fn new(kind: &'static str, name: impl Into<PolicyName>) -> Self {
        Self {
            kind: kind.into(),
            name: name.into(),
        }
    }
}

impl Phrase for Policy {
    fn add_to(&self, text: &mut Text) {
        text!("{} {}", self.kind, self.name).add_to(text);
    }
}

/// Why an engine drops at a rule, where its chain's name does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Redact)]
pub enum Purpose {
    /// No policy allowed it into the pod.
    DeniesIngress,
    /// It has no record of the pod's interface.
    UnknownPod,
    /// It holds the pod to be inactive.
    InactivePod,
    /// The tunnel packet is from a machine that is none of its nodes.
    UnknownNode,
    /// Pods may not send tunnel packets.
    TunnelFromAPod,
}
