//! The calls that `--functions` shows. They are kept beside an exchange's packets, and no verdict
//! reads them: a function may be given a packet that is half built, or a copy, or one being freed.

use std::collections::VecDeque;

use tracer_model::record::Event;

use super::assembler::FlowKey;
use super::belonging::has_dns_id;
use super::exchange::Exchange;
use super::packet::Packet;

const MAX_EARLY: usize = 256;
const MAX_OF_AN_EXCHANGE: usize = 1024;
/// No packet takes longer from the first function that has it to its first tracepoint.
const LEAD_NS: u64 = 50_000_000;

/// Those from before an exchange's first event.
#[derive(Default)]
pub struct EarlyCalls(VecDeque<(FlowKey, Event)>);

impl EarlyCalls {
    pub fn place(&mut self, key: FlowKey, call: Event, open: Option<&mut Vec<Exchange>>) {
        let open = open.into_iter().flatten();
        for exchange in
            open.filter(|one| one.response.is_none() && one.calls.len() < MAX_OF_AN_EXCHANGE)
        {
            exchange.calls.push(call.clone());
        }
        if self.0.len() >= MAX_EARLY {
            self.0.pop_front();
        }
        self.0.push_back((key, call));
    }

    pub fn take(&mut self, key: FlowKey) -> Vec<Event> {
        let its = self.0.iter().filter(|(own, _)| *own == key);
        its.map(|(_, call)| call.clone()).collect()
    }
}

impl Exchange {
    /// In order, up to its drop. Packets can have the same headers, and then a call goes to the
    /// nearest in time.
    pub fn calls_with(&self, packet: &Packet) -> impl Iterator<Item = &Event> {
        self.calls.iter().filter(move |call| {
            let distances = self.packets.iter().filter_map(|one| distance_ns(one, call));
            has_dns_id(self, &call.headers)
                && distance_ns(packet, call).is_some_and(|own| Some(own) == distances.min())
        })
    }
}

/// How long before or after its events the call was, if it can have been for that packet.
fn distance_ns(packet: &Packet, call: &Event) -> Option<u64> {
    let before_ns = packet.first().time_ns.saturating_sub(call.time_ns);
    let after_ns = call.time_ns.saturating_sub(packet.last().time_ns);
    let is_in_its_life = before_ns <= LEAD_NS && (after_ns == 0 || packet.loss().is_none());
    (is_in_its_life && packet.matches(call.direction, &call.headers))
        .then_some(before_ns.max(after_ns))
}
