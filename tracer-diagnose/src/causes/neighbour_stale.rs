//! A frame was addressed to a MAC address that its next hop no longer has.

use tracer_model::record::{LossKind, Point};
use tracer_model::text::text;

use crate::evidence::{Case, Passage};
use crate::finding::shell::words;
use crate::finding::{Cause, Change, Checks, Finding, Manual, Rank, Section, Subject};
use crate::journey::Outcome;

pub static CAUSE: Cause = Cause {
    id: "neighbour-stale",
    manual: Manual {
        section: Section::Routes,
        symptom: "A pod is cut off from the moment that it starts, or since a link was replaced.",
        evidence: "The sender's neighbour entry has another MAC address than the link that has \
            the next hop's address, on this node or in one of its pods. A permanent entry never \
            heals.",
        fix: "Correct the entry or the address. If udev replaces the addresses of new veths, give \
            them a .link file with MACAddressPolicy=none.",
    },
    rank: Rank::Wiring,
    traits: &[],
    explains: &[],
    checks: Checks {
        failure: Some(failure),
        ..Checks::NONE
    },
};

fn failure(case: &Case) -> Option<Finding> {
    let node = case.node;
    let was_seen = case.lost_to(LossKind::OtherHost);
    // A bridge floods such a frame, and may have no other port to flood it to.
    let is_unexplained = case.fate.outcome == Outcome::Vanished
        || (case.loss()).is_some_and(|loss| loss.kind() == LossKind::Other);
    let passages = (was_seen || is_unexplained).then(|| case.passages_in_question())?;
    let was_sent = |it: &&Passage| it.witness.is_some_and(|it| it.point == Point::Transmit);
    let passage = passages.iter().rfind(was_sent)?;
    let (sender, link, address) = (passage.here, passage.link()?, passage.next_hop()?);
    let (holder, its_link) = match node.holders_of(address).collect::<Vec<_>>()[..] {
        [(pod, port)] => (pod, pod.link(port.peer?)?),
        [] => {
            let port = node.port_behind(sender.id, link.index)?;
            let hearer = node.host.routing_link(port.index)?;
            let is_the_next_hop =
                hearer.has_address(address) || !hearer.is_bridge() && port.master.is_none();
            (is_the_next_hop && !hearer.has_programs()).then_some((&node.host, hearer))?
        }
        _ => return None,
    };
    let (stale, right) = (link.peer_macs.get(&address)?, its_link.mac.as_ref()?);
    if stale == right {
        return None;
    }
    let is_permanent = link.permanent_peers.contains(&address);
    let summary = text!(
        "{} sends what is for {address} to MAC address {stale}, but {} in {} has {right}.",
        sender.name,
        its_link.name,
        holder.name
    );
    let finding = (case.finding(&CAUSE, summary).likely_unless(was_seen))
        .about(Subject::Address(address))
        .evidence([match is_permanent {
            true => text!("The entry is permanent, so it is never looked up again."),
            false => text!("The entry was learnt. It heals within a minute, unless something keeps answering with that address."),
        }]);
    let entry = |mac| {
        let state = words!["nud", if is_permanent { "permanent" } else { "stale" }];
        [
            words![
                "ip",
                "neighbour",
                "replace",
                address,
                "dev",
                link.name,
                "lladdr",
                mac
            ],
            state,
        ]
        .concat()
    };
    let change = if sender.id == node.host.id {
        Some(Change::new(&entry(right), &entry(stale)))
    } else {
        // The pod's own veth can take the old address back, and nobody else is the wiser.
        (its_link.pod.is_some()).then(|| {
            Change::link_set(
                &its_link.name,
                &words!["address", stale],
                &words!["address", right],
            )
        })
    };
    Some(finding.changes(change).fix(
        "Make the entry and the link agree, or recreate the pod. If udev replaces the addresses of new \
         links, give them a .link file with MACAddressPolicy=none.",
    ))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    fn with_an_entry_for(mac: &str) -> Verdict {
        let mut node = TestNode::a().routed();
        node.pod(WEB).links[0].mac = Some("02:00:00:00:00:01".into());
        node.veth(WEB).peer_macs.insert(WEB.ip(), mac.into());
        node.connect(CLIENT, WEB).delivered().dropped("OTHERHOST");
        node.verdict()
    }

    #[test]
    fn an_entry_that_differs_from_the_link_proves_it() {
        with_an_entry_for("02:00:00:00:00:02").assert_cause(&CAUSE, Proven);
    }

    #[test]
    fn an_entry_that_is_right_is_not_blamed() {
        with_an_entry_for("02:00:00:00:00:01").assert_cause(&packet_dropped::CAUSE, Proven);
    }
}
