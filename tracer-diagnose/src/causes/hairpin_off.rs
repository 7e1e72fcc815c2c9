//! A Service sent a pod to itself, and its bridge will not turn a packet around.

use tracer_model::net::Direction;
use tracer_model::record::LossKind;
use tracer_model::text::text;

use crate::evidence::Case;
use crate::finding::shell::{Change, words};
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "hairpin-off",
    manual: Manual {
        section: Section::OneNode,
        symptom: "A pod cannot reach a Service that it is itself an endpoint of.",
        evidence: "The request was translated to its own sender, and the bridge would not return \
            it to the port that it came from.",
        fix: "Turn on hairpin mode for the port, and set `\"hairpinMode\": true` in the bridge's \
            CNI configuration.",
    },
    rank: Rank::Routing,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let (node, exchange) = (case.node, case.exchange);
    let pod = case
        .client_pod()
        .filter(|pod| exchange.is_translated() && pod.owns(exchange.backend().ip()))?;
    let (port, bridge) = (node.port_of(pod.id)?, node.bridge_of_pod(pod.id)?);
    let died_on_the_bridge = case.is_on_the_node()
        && case.direction() == Direction::Request
        && (case.lost_to(LossKind::Other) || case.fate.outcome == Outcome::Vanished)
        && case
            .link()
            .is_some_and(|link| [port.index, bridge.index].contains(&link.index));
    if port.hairpin || !died_on_the_bridge {
        return None;
    }
    let summary = text!(
        "{} was sent back to itself by {}, and bridge {} does not return a packet to the port it came from.",
        pod.name,
        case.describe(exchange.server),
        bridge.name
    );
    let set = |state: &'static str| {
        words![
            "ip",
            "link",
            "set",
            "dev",
            port.name,
            "type",
            "bridge_slave",
            "hairpin",
            state
        ]
    };
    let finding = case
        .finding(&CAUSE, summary)
        .likely_unless(case.loss().is_some())
        .on_interface(&port.name)
        .evidence([text!("Hairpin mode is off on {}.", port.name)])
        .changes([Change::new(&set("on"), &set("off"))]);
    Some(finding.fix(
        "Turn on hairpin mode for the pod's port. For new pods, set `\"hairpinMode\": true` in the \
         bridge's CNI configuration.",
    ))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_pod_sent_to_itself_and_dropped_on_the_bridge_proves_it() {
        let mut node = TestNode::a();
        node.veth(WEB).hairpin = false;
        node.connect(WEB, WEB_SERVICE)
            .translated_to(WEB)
            .dropped("NO_TX_TARGET");
        node.verdict().assert_cause(&CAUSE, Proven);
    }

    #[test]
    fn one_that_vanishes_there_makes_it_likely() {
        let mut node = TestNode::a();
        node.veth(WEB).hairpin = false;
        node.connect(WEB, WEB_SERVICE)
            .translated_to(WEB)
            .passes(Point::Nat);
        node.verdict().assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn the_same_drop_with_hairpin_on_is_not_this() {
        let mut node = TestNode::a();
        node.connect(WEB, WEB_SERVICE)
            .translated_to(WEB)
            .dropped("NO_TX_TARGET");
        node.verdict().assert_cause(&packet_dropped::CAUSE, Proven);
    }
}
