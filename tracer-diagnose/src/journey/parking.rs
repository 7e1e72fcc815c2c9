//! Holds the requests of a flood while they wait out their time, in a fifth of the memory.
//!
//! Such requests take the same hops, and differ only in their client, ports, ids and times. So one
//! shape stands for many, and each keeps just those numbers. Nothing is lost: one that is woken is
//! the very exchange that was parked.

use std::collections::HashMap;
use std::mem::{replace, take};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tracer_model::node::NetnsId;
use tracer_model::record::{Content, Event};
use tracer_model::text::{DnsName, Term};

use super::assembler::FlowKey;
use super::exchange::Exchange;
use super::packet::Packet;

const MAX_KINDS: usize = 512;
/// A socket's second query, for one, meets conntrack otherwise than its first.
const SHAPES_OF_A_KIND: usize = 8;
const MAX_WOKEN_AT_ONCE: usize = 4096;
const PARKED_FOR_ONE_OPEN: usize = 6;
/// Stands for the client's address in a shape.
const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::BROADCAST);

type Kind = (Option<NetnsId>, SocketAddr, SocketAddr, usize);
type Question = Option<Arc<(DnsName, Term)>>;

#[derive(Default)]
pub struct Parking {
    shapes: HashMap<Kind, Vec<Arc<Exchange>>>,
    flows: HashMap<FlowKey, Vec<Parked>>,
    count: usize,
}

struct Parked {
    shape: Arc<Exchange>,
    numbers: Box<[u16]>,
    question: Question,
    dns_id: Option<u16>,
    started_ns: u64,
    due_ns: u64,
    is_lossy: bool,
}

impl Parking {
    pub const WORTHWHILE_FROM: usize = 2048;

    /// Returns whether it was taken. The first of its shape is not, and so stays in sight.
    pub fn offer(
        &mut self,
        key: FlowKey,
        exchange: &mut Exchange,
        due: impl Fn(&Exchange) -> u64,
    ) -> bool {
        if !exchange.is_waiting || exchange.stays_open {
            return false;
        }
        exchange.stays_open = !self.park(key, exchange, due(exchange));
        !exchange.stays_open
    }

    fn park(&mut self, key: FlowKey, exchange: &Exchange, due_ns: u64) -> bool {
        let is_plain =
            !exchange.is_midstream && exchange.news.is_none() && exchange.calls.is_empty();
        let Some((shape, numbers, question)) = is_plain.then(|| take_apart(exchange)).flatten()
        else {
            return false;
        };
        if self.shapes.len() >= MAX_KINDS {
            self.shapes.clear();
        }
        let kind = (
            exchange.origin,
            exchange.server,
            exchange.backend(),
            numbers.len(),
        );
        let is_alike = |known: &&Arc<Exchange>| {
            known
                .packets
                .iter()
                .map(Packet::events)
                .eq(shape.packets.iter().map(Packet::events))
        };
        let known = self.shapes.entry(kind).or_default();
        let Some(shape) = known.iter().find(is_alike).cloned() else {
            known.truncate(SHAPES_OF_A_KIND - 1);
            known.insert(0, shape.into());
            return false;
        };
        let parked = self.flows.entry(key).or_default();
        parked.reserve_exact(1);
        parked.push(Parked {
            shape,
            numbers: numbers.into(),
            question,
            dns_id: exchange.dns_id(),
            started_ns: exchange.started_ns,
            due_ns,
            is_lossy: exchange.is_lossy,
        });
        self.count += 1;
        true
    }

    /// With `dns_id`, the flow's other queries stay.
    pub fn take(&mut self, key: FlowKey, dns_id: Option<u16>) -> Vec<Exchange> {
        let Some(parked) = self.flows.get_mut(&key) else {
            return Vec::new();
        };
        let is_meant = |one: &mut Parked| dns_id.zip(one.dns_id).is_none_or(|(a, b)| a == b);
        let taken = parked.extract_if(.., is_meant);
        let taken = Vec::from_iter(taken.map(|one| one.put_together(key.1)));
        if parked.is_empty() {
            self.flows.remove(&key);
        }
        self.count -= taken.len();
        taken
    }

    /// The earliest first, and whether any that is due was left.
    pub fn take_due(&mut self, now_ns: u64) -> (Vec<(FlowKey, Exchange)>, bool) {
        let times = self.flows.values().flatten().map(|one| one.due_ns);
        let mut times = Vec::from_iter(times.filter(|due_ns| *due_ns <= now_ns));
        let has_more = times.len() > MAX_WOKEN_AT_ONCE;
        let until_ns = if has_more {
            *times.select_nth_unstable(MAX_WOKEN_AT_ONCE).1
        } else {
            now_ns
        };
        let mut due = Vec::new();
        if !times.is_empty() {
            self.flows.retain(|key, parked| {
                let its = parked.extract_if(.., |one| one.due_ns <= until_ns);
                due.extend(its.map(|one| (*key, one.put_together(key.1))));
                !parked.is_empty()
            });
        }
        self.count -= due.len();
        (due, has_more)
    }

    pub fn has(&self, key: &FlowKey) -> bool {
        self.flows.contains_key(key)
    }

    pub fn mark_lossy(&mut self, is_affected: impl Fn(Option<u16>) -> bool) {
        let all = self.flows.values_mut().flatten();
        all.for_each(|one| one.is_lossy |= is_affected(one.dns_id));
    }

    pub fn weight(&self) -> usize {
        self.count / PARKED_FOR_ONE_OPEN
    }
}

fn take_apart(exchange: &Exchange) -> Option<(Exchange, Vec<u16>, Question)> {
    let (mut shape, mut numbers) = (exchange.clone(), Vec::new());
    let question = exchange
        .packets
        .first()?
        .content()
        .dns()
        .and_then(|dns| dns.question.clone());
    for event in shape.packets.iter_mut().flat_map(Packet::events_mut) {
        event.time_ns = u32::try_from(event.time_ns.checked_sub(exchange.started_ns)?)
            .ok()?
            .into();
        if let Some(asked) = question_of(event) {
            (take(asked) == question).then_some(())?;
        }
        for end in client_ends(event) {
            (end.ip() != CLIENT).then_some(())?;
            if end.ip() == exchange.client.ip() {
                end.set_ip(CLIENT);
            }
        }
        exchange_numbers(event, |number| {
            numbers.push(number);
            0
        });
    }
    Some((shape, numbers, question))
}

impl Parked {
    fn put_together(self, client: SocketAddr) -> Exchange {
        let Self {
            started_ns,
            is_lossy,
            ..
        } = self;
        let mut exchange = Exchange {
            client,
            started_ns,
            is_lossy,
            ..Exchange::clone(&self.shape)
        };
        let mut numbers = self.numbers.iter().copied();
        for event in exchange.packets.iter_mut().flat_map(Packet::events_mut) {
            exchange_numbers(event, |_| numbers.next().unwrap_or_default());
            event.time_ns += started_ns;
            client_ends(event)
                .filter(|end| end.ip() == CLIENT)
                .for_each(|end| end.set_ip(client.ip()));
            question_of(event)
                .into_iter()
                .for_each(|asked| asked.clone_from(&self.question));
        }
        exchange
    }
}

fn question_of(event: &mut Event) -> Option<&mut Question> {
    match &mut event.headers.content {
        Content::Datagram { dns: Some(dns) } => Some(&mut dns.question),
        _ => None,
    }
}

/// The places in a request that name its client, or that NAT or a tunnel gives a port at random.
fn client_ends(event: &mut Event) -> impl Iterator<Item = &mut SocketAddr> {
    let entry = event
        .conntrack
        .as_deref_mut()
        .into_iter()
        .flat_map(|entry| {
            let (original, reply) = (entry.original.as_mut(), entry.reply.as_mut());
            [
                original.map(|it| &mut it.source),
                reply.map(|it| &mut it.destination),
            ]
        });
    let outer = event.tunnel.as_mut().map(|outer| &mut outer.source);
    entry
        .chain([Some(&mut event.headers.tuple.source), outer])
        .flatten()
}

/// Gives `swap` each number that varies, always in one order, and puts its answer in that place.
fn exchange_numbers(event: &mut Event, mut swap: impl FnMut(u16) -> u16) {
    client_ends(event).for_each(|end| end.set_port(swap(end.port())));
    event.headers.id = swap(event.headers.id);
    if let Content::Datagram { dns: Some(dns) } = &mut event.headers.content {
        dns.id = swap(dns.id);
    }
    let mut swap_wide =
        |wide: u32| u32::from(swap((wide >> 16) as u16)) << 16 | u32::from(swap(wide as u16));
    event.time_ns = swap_wide(replace(&mut event.time_ns, 0) as u32).into();
    event.headers.length = swap_wide(event.headers.length);
    if let Content::Segment { sequence, .. } = &mut event.headers.content {
        *sequence = swap_wide(*sequence);
    }
}

#[cfg(test)]
mod tests {
    use tracer_model::record::Record;

    use super::Parking;
    use crate::journey::Assembler;
    use crate::testing::*;

    #[test]
    fn what_is_woken_is_what_was_parked() {
        let mut node = TestNode::a().watching_everything();
        for name in ["a.test.", "b.test.", "c.test."] {
            node.query_for(name, CLIENT, port_of(OUTSIDE, 53))
                .masqueraded()
                .leaves();
            node.connect(CLIENT, API_SERVICE)
                .translated_to(API)
                .leaves();
        }
        let (mut parking, mut parked) = (Parking::default(), assembled(&node).close(|_| true));
        parked.retain_mut(|exchange| {
            exchange.wait(usize::MAX, true);
            parking.offer((exchange.protocol, exchange.client), exchange, |it| {
                it.started_ns + 1
            })
        });
        assert_eq!(parked.len(), 4, "all but the first of each kind are parked");
        assert!(parking.take_due(parked[0].started_ns).0.is_empty());
        let mut woken = parking.take((parked[0].protocol, parked[0].client), None);
        woken.extend(
            parking
                .take_due(u64::MAX)
                .0
                .into_iter()
                .map(|(_, exchange)| exchange),
        );
        woken.sort_by_key(|exchange| exchange.started_ns);
        assert_eq!(format!("{woken:#?}"), format!("{parked:#?}"));
    }

    #[test]
    fn shapes_that_take_turns_are_all_parked() {
        let mut node = TestNode::a().watching_everything();
        for _ in 0..10 {
            node.query_for("a.test.", CLIENT, port_of(OUTSIDE, 53))
                .leaves();
        }
        let mut exchanges = assembled(&node).close(|_| true);
        let mut parking = Parking::default();
        for (turn, exchange) in (0..).zip(&mut exchanges) {
            exchange.packets[0].events_mut()[0].mark = turn % 2;
            exchange.wait(usize::MAX, true);
            let key = (exchange.protocol, exchange.client);
            assert_eq!(parking.offer(key, exchange, |_| 0), turn >= 2);
        }
    }

    fn assembled(node: &TestNode) -> Assembler {
        let mut assembler = Assembler::default();
        for record in node.records() {
            match record {
                Record::Scope(scope) => assembler.scope = scope,
                Record::Event(event) => assembler.add_event(event),
                _ => {}
            }
        }
        assembler
    }
}
