//! Follows a request from capture to capture, and splices their hops into one journey.

use std::collections::HashMap;

use tracer_model::net::Direction;

use super::passage::Passage;
use crate::diagnose::{Atlas, Station, Stop};
use crate::journey::Mark;
use crate::report::{ExchangeReport, PacketReport};

/// More nodes than this on one path is a routing loop.
const MAX_STOPS: usize = 8;
/// Further apart than this, two sightings are of different requests, whatever the clocks say.
const MAX_SKEW_NS: i128 = 600_000_000_000;

#[derive(Clone, Copy)]
pub struct Sighting<'a> {
    /// The index of its capture.
    pub account: usize,
    pub station: &'a Station,
    pub passage: &'a Passage,
}

impl<'a> Sighting<'a> {
    pub fn stop(&self) -> Stop<'a> {
        Stop {
            station: self.station,
            leg: &self.passage.leg,
            finding: self.passage.finding.as_ref(),
        }
    }
}

pub struct Trails<'a> {
    arrivals: HashMap<Mark, Vec<Sighting<'a>>>,
}

impl<'a> Trails<'a> {
    pub fn new(witnessed: impl Iterator<Item = Sighting<'a>>) -> Self {
        let mut arrivals: HashMap<_, Vec<_>> = HashMap::new();
        for sighting in witnessed {
            let leg = &sighting.passage.leg;
            let source = leg
                .request_in
                .as_ref()
                .map(|came| Mark::From(came.tuple.source));
            for mark in source.into_iter().chain([leg.mark.clone()]) {
                arrivals.entry(mark).or_default().push(sighting);
            }
        }
        Self { arrivals }
    }

    pub fn from(&self, first: Sighting<'a>, atlas: &Atlas) -> Vec<Sighting<'a>> {
        let mut trail = vec![first];
        while trail.len() < MAX_STOPS
            && let Some(next) = self.next(&trail, atlas)
        {
            trail.push(next);
        }
        trail
    }

    fn next(&self, trail: &[Sighting<'a>], atlas: &Atlas) -> Option<Sighting<'a>> {
        let near = trail.last()?;
        let (leg, out) = (&near.passage.leg, near.passage.leg.request_out.as_ref()?);
        let marked = leg
            .onward_marks()
            .filter_map(|mark| self.arrivals.get(&mark))
            .flatten();
        let candidates = marked
            .filter(|far| far.passage.leg.mark.may_be(&leg.mark))
            .filter_map(|far| {
                let came = far.passage.leg.request_in.as_ref()?;
                let is_exact = came.tuple == out.tuple;
                // Something between the nodes may have masqueraded it.
                let is_renamed = came.tuple.destination == out.tuple.destination
                    && atlas.holder(came.tuple.source.ip()).is_none();
                let skew = (far.station.local_time(near.station, out.time_ns)
                    - i128::from(came.time_ns))
                .abs();
                let is_new = trail
                    .iter()
                    .all(|earlier| !earlier.station.is_same_node(far.station));
                // A node that routes it on sees the same addresses as the one that it ends at.
                let is_the_end = far.passage.leg.request_out.is_none();
                let is_unique = is_exact
                    && leg.mark == far.passage.leg.mark
                    && !matches!(leg.mark, Mark::Datagram { .. });
                let fits = is_unique || ((is_exact || is_renamed) && skew < MAX_SKEW_NS);
                (is_new && fits).then_some(((!is_exact, is_the_end, skew), *far))
            });
        Some(candidates.min_by_key(|(rank, _)| *rank)?.1)
    }
}

/// Hops are ordered by cause. `fault` is the node and direction in which the exchange failed.
pub fn splice(trail: &[Sighting], fault: Option<(&str, Direction)>) -> ExchangeReport {
    let first = trail[0].passage;
    let mut report = first.report.clone();
    let mut headers: Vec<_> = first.headers.iter().collect();
    let mut shift_ns = 0;
    for pair in trail.windows(2) {
        shift_ns += head_start_ns(&pair[0], &pair[1]);
        let mut paired = vec![false; headers.len()];
        let far = pair[1].passage;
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
    if let Some((node, direction)) = fault.filter(|_| trail.len() > 1) {
        move_the_fault(&mut report, node, direction);
        let failed_there = trail
            .iter()
            .find(|stop| stop.station.name == node && stop.passage.finding.is_some());
        report.outcome = failed_there.map_or(report.outcome, |stop| stop.passage.leg.outcome);
    }
    report
}

/// How long before the far node's first event the near node's was. Two machines' clocks cannot
/// time the wire, so all of its delay then shows on the way back.
fn head_start_ns(near: &Sighting, far: &Sighting) -> u64 {
    let (leg, far_leg) = (&near.passage.leg, &far.passage.leg);
    let handed_over = match far.station.shares_a_clock_with(near.station) {
        true => far_leg.first_seen_ns,
        false => leg.request_out.as_ref().map_or(0, |out| out.time_ns),
    };
    handed_over.saturating_sub(leg.first_seen_ns)
}

fn extend(near: &mut PacketReport, mut far: PacketReport) {
    if near.direction == Direction::Reply {
        std::mem::swap(near, &mut far);
    }
    near.hops.append(&mut far.hops);
    near.decisive |= far.decisive;
    near.minor &= far.minor;
}

/// Each node marked the point where it lost sight of the packet. Only one of them was right.
fn move_the_fault(report: &mut ExchangeReport, node: &str, direction: Direction) {
    let is_marked_there =
        |packet: &PacketReport| packet.hops.iter().any(|hop| hop.fault && hop.node == node);
    let candidates = || {
        report
            .packets
            .iter()
            .enumerate()
            .filter(|(_, packet)| packet.direction == direction)
    };
    let chosen = candidates()
        .find(|(_, packet)| is_marked_there(packet))
        .or_else(|| candidates().next());
    let chosen = chosen.map(|(index, _)| index);
    for (index, packet) in report.packets.iter_mut().enumerate() {
        packet.decisive = Some(index) == chosen;
        packet.minor &= !packet.decisive;
        let needs_a_mark = packet.decisive && !is_marked_there(packet);
        for hop in &mut packet.hops {
            hop.fault &= packet.decisive && hop.node == node;
        }
        if let Some(last) = packet
            .hops
            .iter_mut()
            .rfind(|hop| needs_a_mark && hop.node == node)
        {
            (last.fault, last.minor) = (true, false);
        }
    }
}
