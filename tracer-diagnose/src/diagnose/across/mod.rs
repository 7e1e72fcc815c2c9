//! Why an exchange failed, from what several nodes saw of it.
//!
//! A *station* is one capture: a node, and what it was in a position to see. A *stop* is one
//! station's leg of an exchange. A packet that was seen is evidence wherever it was seen; one that
//! was not counts only against a station that is known to have been looking.

mod atlas;
mod duplicate;
mod station;
mod wire;

pub use atlas::Atlas;
pub use duplicate::{duplicates, in_place_of as explain_duplicate};
pub use station::{Station, Watch};

use super::{Cause, Confidence, Finding};
use crate::journey::{Leg, Outcome};

#[derive(Clone, Copy)]
pub struct Stop<'a> {
    pub station: &'a Station,
    pub leg: &'a Leg,
    /// What its own node made of it.
    pub finding: Option<&'a Finding>,
}

/// `stops` follow the request, from the client's node on. `own` is that node's finding.
pub fn explain(own: &Finding, stops: &[Stop], atlas: &Atlas) -> Finding {
    let may_lie_beyond = match stops[0].leg.outcome {
        Outcome::Left | Outcome::Refused => own.confidence != Confidence::Proven,
        Outcome::Misaddressed => own.cause == Cause::PacketDropped,
        Outcome::Answered => own.cause == Cause::DnsServerError,
        _ => false,
    };
    let further = may_lie_beyond.then(|| beyond(own, stops, atlas)).flatten();
    let finding = further.unwrap_or_else(|| own.clone());
    duplicate::behind(&finding, stops, atlas).unwrap_or(finding)
}

fn beyond(own: &Finding, stops: &[Stop], atlas: &Atlas) -> Option<Finding> {
    let (first, last) = (stops.first()?, stops.last()?);
    // The far node saw only the handshake, which worked.
    if first.leg.has_connected {
        return None;
    }
    let of_a_far_node = || {
        let (index, finding) =
            stops
                .iter()
                .enumerate()
                .skip(1)
                .rev()
                .find_map(|(index, stop)| {
                    let is_its_own = !matches!(stop.leg.outcome, Outcome::Left | Outcome::Refused);
                    Some((index, stop.finding.filter(|_| is_its_own)?))
                })?;
        Some(with_the_senders_view(
            finding.clone(),
            &stops[index - 1],
            &stops[index],
        ))
    };
    let is_unexplained = matches!(
        own.cause,
        Cause::UnansweredBeyondNode | Cause::PacketDropped
    );
    let between_nodes = || {
        let of_reply = |pair: &[Stop]| wire::lost_reply(own, &pair[0], &pair[1]);
        stops
            .windows(2)
            .rev()
            .find_map(of_reply)
            .or_else(|| wire::lost_request(own, last, atlas))
    };
    let misdirected = |pair: &[Stop]| wire::reached_the_wrong_node(&pair[0], &pair[1], atlas);
    stops
        .windows(2)
        .find_map(misdirected)
        .or_else(of_a_far_node)
        .or_else(|| is_unexplained.then(between_nodes)?)
        .or_else(|| last.finding.filter(|_| stops.len() > 1).cloned())
}

fn with_the_senders_view(finding: Finding, sender: &Stop, receiver: &Stop) -> Finding {
    let (name, out) = (&sender.station.name, sender.leg.request_out.as_ref());
    let stale = out
        .and_then(|out| out.tunnel_device.as_ref()?.1.as_ref())
        .filter(|_| finding.cause == Cause::TunnelStaleMac)
        .map(|mac| format!("{name} addresses it as {mac}."));
    let arrival = format!(
        "The request left {name} and reached {}.",
        receiver.station.name
    );
    finding.evidence(stale).evidence([arrival])
}
