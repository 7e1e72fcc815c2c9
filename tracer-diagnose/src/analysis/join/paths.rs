//! Follows a request from capture to capture, and splices their hops into one journey.

use std::collections::HashMap;

use tracer_model::net::Direction;
use tracer_model::text::HostName;

use super::excerpt::Excerpt;
use crate::evidence::{AddressOwners, NodeSummary};
use crate::journey::RequestId;
use crate::ranking::Sighting;
use crate::report::{ExchangeReport, PacketReport};

/// More nodes than this on one path is a routing loop.
const MAX_NODES: usize = 8;
/// Further apart than this, two sightings are of different requests, whatever the clocks say.
const MAX_SKEW_NS: i128 = 600_000_000_000;

/// An excerpt, with the node and the capture that it is from.
#[derive(Clone, Copy)]
pub struct NodeExcerpt<'a> {
    pub capture_index: usize,
    pub summary: &'a NodeSummary,
    pub excerpt: &'a Excerpt,
}

impl<'a> NodeExcerpt<'a> {
    pub fn sighting(&self) -> Sighting<'a> {
        Sighting {
            node: self.summary,
            visit: &self.excerpt.visit,
            finding: self.excerpt.finding.as_ref(),
        }
    }
}

pub struct Paths<'a> {
    arrivals: HashMap<RequestId, Vec<NodeExcerpt<'a>>>,
}

impl<'a> Paths<'a> {
    pub fn new(arrived: impl Iterator<Item = NodeExcerpt<'a>>) -> Self {
        let mut arrivals: HashMap<_, Vec<_>> = HashMap::new();
        for arrival in arrived {
            let visit = &arrival.excerpt.visit;
            let source = visit
                .request_in
                .as_ref()
                .map(|came| RequestId::From(came.tuple.source));
            for id in source.into_iter().chain([visit.id.clone()]) {
                arrivals.entry(id).or_default().push(arrival);
            }
        }
        Self { arrivals }
    }

    pub fn from(&self, first: NodeExcerpt<'a>, owners: &AddressOwners) -> Vec<NodeExcerpt<'a>> {
        let mut path = vec![first];
        while path.len() < MAX_NODES
            && let Some(next) = self.next(&path, owners)
        {
            path.push(next);
        }
        path
    }

    fn next(&self, path: &[NodeExcerpt<'a>], owners: &AddressOwners) -> Option<NodeExcerpt<'a>> {
        let near = path.last()?;
        let (visit, out) = (
            &near.excerpt.visit,
            near.excerpt.visit.request_out.as_ref()?,
        );
        let with_its_id = visit
            .onward_ids()
            .filter_map(|id| self.arrivals.get(&id))
            .flatten();
        let candidates = with_its_id
            .filter(|far| far.excerpt.visit.id.may_be(&visit.id))
            .filter_map(|far| {
                let came = far.excerpt.visit.request_in.as_ref()?;
                let is_exact = came.tuple == out.tuple;
                // Something between the nodes may have masqueraded it.
                let is_masqueraded = came.tuple.destination == out.tuple.destination
                    && owners.holder(came.tuple.source.ip()).is_none();
                let skew = (far.summary.local_time(near.summary, out.time_ns)
                    - i128::from(came.time_ns))
                .abs();
                // A NodePort may send it back to its client's node, where it then arrives as a stranger's.
                let is_a_return = far.summary.is_same_node(path[0].summary)
                    && came.tuple.source != path[0].excerpt.visit.client;
                let is_new = (path.iter().skip(usize::from(is_a_return && path.len() > 1)))
                    .all(|earlier| !earlier.summary.is_same_node(far.summary));
                // A node that routes it on sees the same addresses as the one that it ends at.
                let is_the_end = far.excerpt.visit.request_out.is_none();
                let is_unique = is_exact
                    && visit.id == far.excerpt.visit.id
                    && !matches!(visit.id, RequestId::Datagram { .. });
                let fits = is_unique || ((is_exact || is_masqueraded) && skew < MAX_SKEW_NS);
                (is_new && fits).then_some(((!is_exact, is_the_end, skew), *far))
            });
        Some(candidates.min_by_key(|(rank, _)| *rank)?.1)
    }
}

/// Hops follow the path, not the clocks. `fault` is the node and direction of the failure.
pub fn splice(path: &[NodeExcerpt], fault: Option<(&HostName, Direction)>) -> ExchangeReport {
    let first = path[0].excerpt;
    let mut report = first.report.clone();
    let mut headers: Vec<_> = first.headers.iter().collect();
    let mut shift_ns = 0;
    for pair in path.windows(2) {
        shift_ns += head_start_ns(&pair[0], &pair[1]);
        let mut paired = vec![false; headers.len()];
        let far = pair[1].excerpt;
        for (packet, its_headers) in far.report.packets.iter().zip(&far.headers) {
            let mut packet = packet.clone();
            for time in packet
                .hops
                .iter_mut()
                .filter_map(|hop| hop.time_us.as_mut())
            {
                *time = time.saturating_add(shift_ns / 1000);
            }
            let same = (0..paired.len()).find(|&index| {
                !paired[index]
                    && report.packets[index].direction == packet.direction
                    && headers[index].is_same_packet(its_headers)
            });
            match same {
                Some(index) => {
                    paired[index] = true;
                    extend(&mut report.packets[index], packet);
                }
                None => {
                    report.packets.push(packet);
                    headers.push(its_headers);
                }
            }
        }
        report.backend = far.report.backend;
        report.backend_owner.clone_from(&far.report.backend_owner);
    }
    if let Some((node, direction)) = fault.filter(|_| path.len() > 1) {
        move_the_fault(&mut report, node, direction);
        let failed_there = path
            .iter()
            .find(|one| one.summary.name == *node && one.excerpt.finding.is_some());
        report.outcome = failed_there.map_or(report.outcome, |one| one.excerpt.visit.outcome);
    }
    report
}

/// How long before the far node's first event the near node's was. Two machines' clocks cannot
/// time the wire, so all of its delay then shows on the way back.
fn head_start_ns(near: &NodeExcerpt, far: &NodeExcerpt) -> u64 {
    let (visit, far_visit) = (&near.excerpt.visit, &far.excerpt.visit);
    let handed_over = match far.summary.shares_a_clock_with(near.summary) {
        true => far_visit.first_seen_ns,
        false => visit.request_out.as_ref().map_or(0, |out| out.time_ns),
    };
    handed_over.saturating_sub(visit.first_seen_ns)
}

fn extend(near: &mut PacketReport, mut far: PacketReport) {
    if near.direction == Direction::Reply {
        std::mem::swap(near, &mut far);
    }
    near.hops.append(&mut far.hops);
    near.decisive |= far.decisive;
    near.minor &= far.minor;
}

/// Each node flagged the hop at which it lost sight of the packet. Only one of them was right.
fn move_the_fault(report: &mut ExchangeReport, node: &HostName, direction: Direction) {
    let has_its_fault_there =
        |packet: &PacketReport| packet.hops.iter().any(|hop| hop.fault && hop.node == *node);
    let candidates = || {
        report
            .packets
            .iter()
            .enumerate()
            .filter(|(_, packet)| packet.direction == direction)
    };
    let chosen = candidates()
        .find(|(_, packet)| has_its_fault_there(packet))
        .or_else(|| candidates().next());
    let chosen = chosen.map(|(index, _)| index);
    for (index, packet) in report.packets.iter_mut().enumerate() {
        packet.decisive = Some(index) == chosen;
        packet.minor &= !packet.decisive;
        let needs_a_fault = packet.decisive && !has_its_fault_there(packet);
        for hop in &mut packet.hops {
            hop.fault &= packet.decisive && hop.node == *node;
        }
        if let Some(last) = packet
            .hops
            .iter_mut()
            .rfind(|hop| needs_a_fault && hop.node == *node)
        {
            (last.fault, last.minor) = (true, false);
        }
    }
}
