//! A packet was routed into a tunnel that does not know where to send it.

use tracer_model::node::Link;
use tracer_model::text::{Text, text};

use crate::evidence::{Case, Passage};
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject, advice};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "tunnel-peer-missing",
    manual: Manual {
        section: Section::AcrossNodes,
        symptom: "One node's pods cannot be reached from one other node, whose route to them is there.",
        evidence: "The packet entered a tunnel and nothing left the node. VXLAN has no neighbour \
            or no forwarding entry for the next hop, or a source address that the node has lost. \
            WireGuard has no peer that is allowed the address, or none with an endpoint.",
        fix: "Restart the CNI's agent on this node, so that it sets its peers up again.",
    },
    rank: Rank::Wiring,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

const ANY_MAC: &str = "00:00:00:00:00:00";

fn failure(case: &Case) -> Option<Finding> {
    let passage = case.passages_in_question().pop()?;
    let link = passage.link().filter(|link| link.is_tunnel())?;
    let was_wrapped = case.last().is_some_and(|last| last.tunnel.is_some());
    if was_wrapped || case.fate.outcome == Outcome::Refused {
        return None;
    }
    let why = lack(case, &passage, link)?;
    let summary = text!(
        "{} cannot send the {} for {} anywhere: {why}.",
        link.name,
        case.direction(),
        passage.destination()
    );
    let finding = (case.finding(&CAUSE, summary).on_interface(&link.name))
        .about(Subject::Range(passage.choice.route?.destination))
        .evidence([text!("The way there is by {}.", passage.account())]);
    Some(finding.fix(advice::ANNOUNCE_AGAIN))
}

fn lack(case: &Case, passage: &Passage, link: &Link) -> Option<Text> {
    if link.kind == "wireguard" {
        let is_unsent = case.loss()?.function.as_deref() == Some("wg_xmit");
        return is_unsent.then(|| {
            text!("no WireGuard peer is allowed that address, or that peer has no endpoint")
        });
    }
    let (remotes, next_hop) = (link.remotes.as_ref()?, passage.next_hop()?);
    if let Some(local) = link
        .tunnel?
        .local
        .filter(|local| !passage.here.owns(*local))
    {
        return Some(text!(
            "its source address, {local}, is no longer the node's"
        ));
    }
    if remotes.contains_key(ANY_MAC) {
        return None;
    }
    match link.peer_macs.get(&next_hop) {
        None => Some(text!(
            "it has no neighbour entry for the next hop, {next_hop}"
        )),
        Some(mac) if remotes.contains_key(mac) => None,
        Some(mac) => Some(text!(
            "it has no forwarding entry that says which node has {mac}"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::{ANY_MAC, CAUSE};
    use crate::testing::*;

    fn with_an_entry_for(mac: &str) -> Verdict {
        let mut node = TestNode::a().tunnelled();
        let tunnel = node.link("flannel.1");
        tunnel
            .peer_macs
            .insert(API.ip(), "02:00:00:00:00:02".into());
        tunnel.remotes = Some([(mac.into(), NODE_B.ip())].into());
        node.connect(CLIENT, API)
            .dropped_after_routing("NO_TX_TARGET");
        node.verdict()
    }

    #[test]
    fn no_entry_for_the_next_hops_mac_proves_it() {
        with_an_entry_for("02:00:00:00:00:03").assert_cause(&CAUSE, Proven);
    }

    #[test]
    fn an_entry_for_any_mac_will_do() {
        with_an_entry_for(ANY_MAC).assert_cause(&packet_dropped::CAUSE, Proven);
    }
}
