//! The calls that `--functions` shows. They are kept beside an exchange's packets, and no verdict
//! reads them: a function may be given a packet that is half built, or a copy, or one being freed.

use std::collections::VecDeque;

use tracer_model::record::Event;

use super::assembler::FlowKey;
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
    /// In order, up to its drop. One that is sent again may have the same headers, so times decide.
    pub fn calls_with(&self, packet: &Packet) -> impl Iterator<Item = &Event> {
        let start_of = |one: &Packet| one.first().time_ns.saturating_sub(LEAD_NS);
        let twins = self
            .packets
            .iter()
            .filter(|other| other.matches(packet.direction(), &packet.first().headers));
        let next = twins
            .map(start_of)
            .find(|start| *start > packet.last().time_ns);
        let end = packet.loss().map(|_| packet.last().time_ns).or(next);
        let span = start_of(packet)..end.unwrap_or(u64::MAX);
        (self.calls.iter()).filter(move |call| {
            span.contains(&call.time_ns) && packet.matches(call.direction, &call.headers)
        })
    }
}
