//! Puts what the NetworkPolicies make of a flow into words.

use tracer_model::record::{Peer, PolicyRuling, Side};
use tracer_model::text::{Text, joined, list, text};

use super::vacancy::selector;

/// A sentence for each pod.
pub fn evidence(ruling: &PolicyRuling) -> impl Iterator<Item = Text> {
    ruling.sides().map(|(way, Side { pod, policies, allowed_by, other_ports, .. })| {
        let selected = text!("For {way}, {pod} is selected by NetworkPolicy {}", list(policies));
        match (allowed_by, other_ports) {
            _ if policies.is_empty() => text!("For {way}, no NetworkPolicy selects {pod}, so that side is open."),
            (Some(policy), _) => text!("{selected}, and {policy} allows this."),
            (None, Some((policy, ports))) => text!(
                "{selected}. {policy} takes this peer, but on port {} and not on {}, the pod's own.",
                list(ports),
                ruling.backend.port()
            ),
            (None, None) => text!("{selected}, and no rule there allows this."),
        }
    })
}

/// "shop/cart lacks an ingress rule for …", for each side that does.
pub fn lacking(ruling: &PolicyRuling) -> Text {
    let sides = ruling.sides().filter(|(_, side)| side.denies());
    let clauses = sides.map(|(way, side)| {
        let peer = match &side.peer {
            Peer::Address(address) => text!("an ipBlock with {address}"),
            Peer::Pods { namespace, labels } => text!(
                "pods{} in {}",
                (!labels.is_empty()).then(|| text!(" with {}", selector(labels))),
                namespace
                    .as_ref()
                    .map_or(text!("its own namespace"), |it| text!("namespace {it}"))
            ),
        };
        text!(
            "{} lacks an {way} rule {} {peer}, on port {}/{}",
            side.pod,
            if way == "egress" { "to" } else { "from" },
            ruling.backend.port(),
            ruling.protocol
        )
    });
    joined(clauses, "; and ")
}
