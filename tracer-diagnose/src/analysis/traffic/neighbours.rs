//! What else a client did at about the same time, which says what its failure meant to it.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::net::{IpAddr, SocketAddr};

use tracer_model::net::Protocol;
use tracer_model::node::{NetnsId, Node};

use crate::journey::Exchange;

const MAX_CLIENTS: usize = 4096;
const NS_PER_MS: u64 = 1_000_000;
const SCAN_NS: u64 = 10_000 * NS_PER_MS;
/// No program needs this many ports of one host that are all closed.
const PORTS_OF_A_SCAN: usize = 6;
/// Clients give IPv6 a head start of up to 300 ms.
const FALLBACK_NS: u64 = 400 * NS_PER_MS;
const STEP_NS: u64 = 100 * NS_PER_MS;
/// Enough for the time that silence takes to be judged.
const MAX_STEPS: usize = 128;

#[derive(Default)]
pub struct Neighbours {
    /// When each client was last seen scanning.
    scanned: HashMap<IpAddr, u64>,
    /// For each client, the latest places that failed it, with when and how often.
    failures: HashMap<IpAddr, VecDeque<(SocketAddr, u64, u32)>>,
    /// When each namespace has connected to each port over IPv4.
    over_ipv4: HashMap<(NetnsId, u16), VecDeque<u64>>,
}

impl Neighbours {
    pub fn learn(&mut self, exchange: &Exchange, is_raw: bool, node: &Node) {
        let (client, server, now_ns) = (exchange.client.ip(), exchange.server, exchange.started_ns);
        if is_raw {
            bounded(&mut self.scanned).insert(client, now_ns);
        }
        if exchange.is_midstream {
            return;
        }
        if exchange.has_opened() {
            if let Some(origin) = exchange.origin.filter(|_| server.is_ipv4()) {
                let times = bounded(&mut self.over_ipv4)
                    .entry((origin, server.port()))
                    .or_default();
                if times
                    .back()
                    .is_none_or(|last| last.abs_diff(now_ns) >= STEP_NS)
                {
                    push_within(times, now_ns, MAX_STEPS);
                }
            }
            return;
        }
        let outcome = exchange.fate(node).outcome;
        if outcome.is_success() || (exchange.protocol == Protocol::Udp && !outcome.is_final()) {
            return;
        }
        let places = bounded(&mut self.failures).entry(client).or_default();
        places.retain(|(_, time_ns, _)| now_ns.saturating_sub(*time_ns) < SCAN_NS);
        match places.iter_mut().find(|(place, ..)| *place == server) {
            Some((_, time_ns, times)) => (*time_ns, *times) = (now_ns, times.saturating_add(1)),
            None => push_within(places, (server, now_ns, 1), 4 * PORTS_OF_A_SCAN),
        }
        let is_closed = |place: SocketAddr| {
            let mut holders = node.namespaces().filter(|here| here.owns(place.ip()));
            node.service_port(exchange.protocol, place).is_none()
                && !holders.any(|here| here.socket_for(exchange.protocol, place).is_some())
        };
        let on_that_host = || {
            places
                .iter()
                .map(|(place, ..)| *place)
                .filter(|place| place.ip() == server.ip())
        };
        if on_that_host().count() >= PORTS_OF_A_SCAN
            && on_that_host().filter(|place| is_closed(*place)).count() >= PORTS_OF_A_SCAN
        {
            bounded(&mut self.scanned).insert(client, now_ns);
        }
    }

    pub fn is_scanning(&self, exchange: &Exchange) -> bool {
        (self.scanned.get(&exchange.client.ip()))
            .is_some_and(|time_ns| time_ns.abs_diff(exchange.started_ns) < SCAN_NS)
    }

    /// How often its client has lately failed at that very place.
    pub fn tries(&self, exchange: &Exchange) -> u32 {
        let mut places = self
            .failures
            .get(&exchange.client.ip())
            .into_iter()
            .flatten();
        places
            .find(|(place, ..)| *place == exchange.server)
            .map_or(0, |(.., times)| *times)
    }

    /// It was over IPv6, and its client went straight on to IPv4.
    pub fn has_fallen_back(&self, exchange: &Exchange) -> bool {
        let times = exchange
            .origin
            .filter(|_| exchange.server.is_ipv6())
            .and_then(|id| self.over_ipv4.get(&(id, exchange.server.port())));
        let soon_after = exchange.started_ns.saturating_sub(STEP_NS)
            ..exchange.started_ns.saturating_add(FALLBACK_NS);
        times.is_some_and(|times| times.iter().any(|time_ns| soon_after.contains(time_ns)))
    }
}

fn push_within<T>(queue: &mut VecDeque<T>, item: T, limit: usize) {
    if queue.len() >= limit {
        queue.pop_front();
    }
    queue.push_back(item);
}

fn bounded<K: Eq + Hash, V>(table: &mut HashMap<K, V>) -> &mut HashMap<K, V> {
    if table.len() >= MAX_CLIENTS {
        table.clear();
    }
    table
}
