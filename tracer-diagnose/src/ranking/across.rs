//! Why an exchange failed, from what several nodes saw of it.

use std::net::IpAddr;

use tracer_model::net::Direction;
use tracer_model::record::AbsentNode;
use tracer_model::text::text;

use super::{by_rank, first};
use crate::causes::tunnel_stale_mac;
use crate::evidence::{AddressOwners, Api, Arrival, Asked, NodeSummary, Transit, WatchProof};
use crate::finding::{Confidence, Finding, Trait};
use crate::journey::{Crossing, Outcome, Visit};

const NS_PER_MS: u64 = 1_000_000;

/// One node's part of an exchange.
#[derive(Clone, Copy)]
pub struct Sighting<'a> {
    pub node: &'a NodeSummary,
    pub visit: &'a Visit,
    /// What that node made of it.
    pub finding: Option<&'a Finding>,
}

/// `path` follows the request, from the client's node on. `own` is that node's finding.
pub fn explain_across(own: &Finding, path: &[Sighting], owners: &AddressOwners) -> Finding {
    let [client, ..] = path else {
        return own.clone();
    };
    let may_lie_beyond = match client.visit.outcome {
        Outcome::Left | Outcome::Refused | Outcome::Stalled => own.confidence != Confidence::Proven,
        Outcome::Misaddressed | Outcome::Answered => own.cause.is(Trait::Symptom),
        _ => false,
    };
    // If it connected, the far node saw only the handshake, which worked.
    let further =
        (may_lie_beyond && !client.visit.has_connected).then(|| beyond(own, path, owners));
    let behind_it = || {
        Some(
            behind_a_far_proxy(path)
                .filter(|_| may_lie_beyond)?
                .evidence([own.summary.clone()]),
        )
    };
    let finding = further
        .flatten()
        .or_else(behind_it)
        .unwrap_or_else(|| own.clone());
    let last = path.last().unwrap_or(client);
    let source = last
        .visit
        .request_in
        .as_ref()
        .map(|came| came.tuple.source.ip());
    let mut addresses = [last.visit.backend.ip()].into_iter().chain(source);
    (addresses.find_map(|address| root_on_another_node(&finding, last.node, address, owners)))
        .unwrap_or(finding)
}

/// The server's node saw a proxy answer the handshake, and knows that nothing is behind it.
pub fn behind_a_far_proxy(path: &[Sighting]) -> Option<Finding> {
    let [_, .., far] = path else { return None };
    let finding = far
        .finding
        .filter(|_| far.visit.outcome == Outcome::Answered)?;
    finding
        .cause
        .is(Trait::NobodyThere)
        .then(|| finding.clone())
}

/// The packet ended on `here`, and `address` is one of the packet's two.
pub fn root_on_another_node(
    consequence: &Finding,
    here: &NodeSummary,
    address: IpAddr,
    owners: &AddressOwners,
) -> Option<Finding> {
    let root = first(|checks| checks.behind_on_another_node?(consequence, here, address, owners))?;
    Some(root.behind(consequence.clone()))
}

/// From the nodes' settings alone.
pub fn examine_together(owners: &AddressOwners) -> Vec<Finding> {
    let checks = by_rank().filter_map(|cause| cause.checks.nodes);
    checks.flat_map(|check| check(owners)).collect()
}

/// A node's finding in the light of what the API says.
pub fn with_the_api(finding: Finding, asked: &Asked) -> Finding {
    let mut finding = first(|checks| checks.api?(&finding, asked)).unwrap_or(finding);
    if let Some(port) = asked.port() {
        finding.service = Some(port.service.clone());
    }
    finding
}

/// From the API and the nodes' state alone.
pub fn examine_the_cluster(api: &Api) -> Vec<Finding> {
    let checks = by_rank().filter_map(|cause| cause.checks.cluster);
    checks.flat_map(|check| check(api)).collect()
}

pub fn explain_absence(node: &AbsentNode) -> Option<Finding> {
    first(|checks| checks.absent_node?(node))
}

fn beyond(own: &Finding, path: &[Sighting], owners: &AddressOwners) -> Option<Finding> {
    let (last, steps) = (path.last()?, || path.array_windows());
    let of_a_far_node = |[near, far]: &[Sighting; 2]| {
        let is_its_own = !matches!(far.visit.outcome, Outcome::Left | Outcome::Refused);
        let finding = far.finding.filter(|_| is_its_own)?.clone();
        let arrival = text!(
            "The request left {} and reached {}.",
            near.node.name,
            far.node.name
        );
        let senders_view = tunnel_stale_mac::senders_view(&finding, near.node, near.visit);
        Some(finding.evidence(senders_view).evidence([arrival]))
    };
    let between_nodes = || {
        let of_reply = |[near, far]: &[Sighting; 2]| Some(judge(&reply(near, far)?, own));
        steps()
            .rev()
            .find_map(of_reply)
            .or_else(|| lost_request(own, last, owners))
    };
    (steps().find_map(|[near, far]| misdirected(near, far, owners)))
        .or_else(|| steps().rev().find_map(of_a_far_node))
        .or_else(|| own.cause.is(Trait::Unexplained).then(between_nodes)?)
        .or_else(|| last.finding.filter(|_| path.len() > 1).cloned())
}

/// The cause that fits, or else `so_far` with the reason why no more can be said.
fn judge(transit: &Transit, so_far: &Finding) -> Finding {
    let Transit {
        from,
        to,
        out,
        direction,
        ..
    } = transit;
    let doubt = match &transit.arrival {
        Arrival::Unknown(why) => why.clone(),
        _ => text!(
            "The {direction} entered {} on {} and did not come out on {}. nettrace cannot see inside \
             that tunnel, so it may have been lost on either node or between them.",
            out.interface,
            from.name,
            to.name
        ),
    };
    first(|checks| checks.transit?(transit)).unwrap_or_else(|| so_far.clone().evidence([doubt]))
}

fn request<'a>(
    from: &Sighting<'a>,
    out: &'a Crossing,
    to: &'a NodeSummary,
    arrival: Arrival<'a>,
) -> Transit<'a> {
    Transit {
        from: from.node,
        visit: from.visit,
        out,
        direction: Direction::Request,
        to,
        asked: None,
        arrival,
    }
}

/// The request failed on a node other than the one with its pod.
fn misdirected(near: &Sighting, far: &Sighting, owners: &AddressOwners) -> Option<Finding> {
    let out = near.visit.request_out.as_ref()?;
    let to = *owners.holder(out.tuple.destination.ip())?.first()?;
    let transit = request(near, out, to, Arrival::Elsewhere(far.node));
    let is_astray = !to.is_same_node(far.node) && far.visit.outcome == Outcome::Dropped;
    is_astray.then(|| first(|checks| checks.transit?(&transit)))?
}

/// `last` sent the request on, and no capture shows it arriving.
fn lost_request(own: &Finding, last: &Sighting, owners: &AddressOwners) -> Option<Finding> {
    let is_unanswered = last.visit.outcome == Outcome::Left && last.visit.reply_in.is_none();
    let out = last.visit.request_out.as_ref().filter(|_| is_unanswered)?;
    let (so_far, destination) = (last.finding.unwrap_or(own), out.tuple.destination.ip());
    let holder = owners
        .holder(destination)
        .or_else(|| owners.holder(out.addressee()));
    let Some(captures) = holder.filter(|found| !found[0].is_same_node(last.node)) else {
        let why = text!("None of the captures is from the machine that holds {destination}.");
        return Some(so_far.clone().evidence([why]));
    };
    let proofs = captures
        .iter()
        .map(|to| (*to, to.would_have_seen(last.node, last.visit, out)));
    let (to, proof) = proofs.max_by_key(|(to, proof)| (proof.is_ok(), to.watch.is_some()))?;
    let arrival = proof.map_or_else(Arrival::Unknown, Arrival::Missed);
    Some(judge(&request(last, out, to, arrival), so_far))
}

/// `far` answered, and `near` never saw the reply.
fn reply<'a>(near: &Sighting<'a>, far: &Sighting<'a>) -> Option<Transit<'a>> {
    let (came, out) = (
        far.visit.request_in.as_ref()?,
        far.visit.reply_out.as_ref()?,
    );
    let sent = near
        .visit
        .request_out
        .as_ref()
        .filter(|_| near.visit.reply_in.is_none())?;
    let (name, far_name) = (&near.node.name, &far.node.name);
    let delay_ms = out.time_ns.saturating_sub(came.time_ns) / NS_PER_MS;
    let watched_ms = (near.node.watch.as_ref()).map_or(u64::MAX, |watch| {
        watch.until_ns.saturating_sub(sent.time_ns) / NS_PER_MS
    });
    // The shortest that any probe waits is under half of the time-out.
    let waited_ms = (near.node.question.timeout_ms.saturating_mul(2) / 5).min(watched_ms);
    let arrival = if delay_ms >= waited_ms {
        Arrival::Unknown(text!(
            "{far_name} did answer, but only after {delay_ms} ms."
        ))
    } else if near.visit.is_lossy {
        Arrival::Unknown(text!(
            "The reply left {far_name}, but {name} lost events and may have missed it."
        ))
    } else {
        Arrival::Missed(WatchProof {
            sentence: text!("{name} was waiting for it and lost no events."),
            is_certain: true,
        })
    };
    Some(Transit {
        from: far.node,
        visit: far.visit,
        out,
        direction: Direction::Reply,
        to: near.node,
        asked: Some(near.visit),
        arrival,
    })
}
