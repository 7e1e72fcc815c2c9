//! Sorts events into exchanges.
//!
//! A flow is known by its client's address and port, the one thing that DNAT leaves alone and that
//! a reply from the wrong address still carries. SNAT does change it, so each new name that
//! conntrack shows is remembered for as long as the flow has an open exchange. Queries that share
//! a socket are told apart by their DNS id.

use std::collections::HashMap;
use std::net::SocketAddr;

use tracer_common::filter::is_sampled;
use tracer_model::net::{Direction, Protocol, Tuple};
use tracer_model::node::NetnsId;
use tracer_model::record::{
    Content, Event, Headers, LossKind, Mishap, Point, Probe, ProbeId, Response, RuleStep, Scope,
    SocketNews,
};

use super::belonging::{self, has_dns_id, is_a_servers_reset, is_made_here, is_midstream};
use super::calls::EarlyCalls;
use super::exchange::Exchange;
use super::onward::Onward;
use super::packet::Packet;
use super::parking::Parking;

pub(super) type FlowKey = (Protocol, SocketAddr);

#[derive(Default)]
pub struct Assembler {
    pub scope: Scope,
    pub host: NetnsId,
    flows: HashMap<FlowKey, Vec<Exchange>>,
    aliases: HashMap<FlowKey, FlowKey>,
    /// The flow that last went through each tunnel connection.
    tunnels: HashMap<Tuple, FlowKey>,
    probes: HashMap<ProbeId, FlowKey>,
    /// Events from before this may have been lost. The ring can still hold others of that time.
    lossy_until_ns: u64,
    /// One exchange in two to this power is being reported.
    halvings: u32,
    parking: Parking,
    early_calls: EarlyCalls,
}

impl Assembler {
    pub fn add_probe(&mut self, probe: Probe) {
        let key = (probe.kind.protocol(), probe.client);
        self.probes.insert(probe.id, key);
        self.aliases.remove(&key);
        let exchange = Exchange {
            probe: Some(Box::new(probe.clone())),
            ..begin(
                self.host,
                probe.kind.protocol(),
                probe.client,
                probe.server,
                Some(probe.netns),
                probe.time_ns,
            )
        };
        self.flows.entry(key).or_default().push(exchange);
    }

    pub fn add_response(&mut self, id: ProbeId, response: Response, time_ns: u64) {
        let exchanges = self.probes.get(&id).and_then(|key| self.flows.get_mut(key));
        if let Some(exchange) = exchanges
            .into_iter()
            .flatten()
            .rfind(|exchange| is_probe(exchange, id))
        {
            if matches!(response, Response::Connected { .. }) {
                exchange.packets.retain(|packet| !is_hanging_up(packet));
            }
            let closing = exchange.packets.iter().position(is_closing);
            if let Some(closing) = closing.filter(|_| response.dialogue().is_some()) {
                exchange.packets.truncate(closing);
            }
            (exchange.response, exchange.ended_ns) = (Some(response), time_ns);
        }
    }

    pub fn probe(&self, id: ProbeId) -> Option<&Exchange> {
        self.flows
            .get(self.probes.get(&id)?)?
            .iter()
            .rfind(|exchange| is_probe(exchange, id))
    }

    pub fn add_event(&mut self, event: Event) {
        let protocol = event.headers.protocol;
        let client = event
            .translation()
            .map_or(event.client_end(), |(original, _)| original.source);
        // A socket of the node's own may be given the port that masquerading used a moment ago.
        let key = match self.aliases.get(&(protocol, client)) {
            Some(key) if !is_made_here(&event) || event.direction == Direction::Reply => *key,
            _ => (protocol, client),
        };
        let (masqueraded, tunnel) = (
            event.translation().map(|(_, reply)| reply.destination),
            event.tunnel,
        );
        // Trouble can first show in the server's pod, which knows the client by another address.
        let as_the_server_knows_it = masqueraded
            .map(|client| (protocol, client))
            .filter(|other| {
                is_midstream(&event)
                    && !self.flows.contains_key(&key)
                    && self.flows.contains_key(other)
            });
        let key = as_the_server_knows_it.unwrap_or(key);
        if matches!(event.point, Point::Function { .. }) {
            return self.early_calls.place(key, event, self.flows.get_mut(&key));
        }
        self.wake(key, event.headers.content.dns().map(|dns| dns.id));
        let open = (self.flows.get_mut(&key))
            .and_then(|open| belonging::among(open, &event, self.scope.is_broad()));
        match open {
            // Closing a probe's socket is not part of its story.
            Some(exchange) if exchange.response.is_some() => return,
            Some(exchange) => exchange.add(event),
            None => match self.begin_watched(key, event) {
                Some(exchange) => self.insert(key, exchange),
                None => return,
            },
        }
        if let Some(alias) = masqueraded.filter(|alias| *alias != key.1) {
            self.aliases.insert((protocol, alias), key);
        }
        if let Some(tunnel) = tunnel {
            self.tunnels.insert(tunnel, key);
        }
    }

    pub fn add_socket_news(&mut self, news: SocketNews) {
        let own = (Protocol::Tcp, news.client);
        let key = *self
            .aliases
            .get(&own)
            .filter(|_| news.is_the_servers)
            .unwrap_or(&own);
        self.wake(key, None);
        let is_midstream = news.mishap != Mishap::GaveUp;
        let mut open = self.flows.get_mut(&key).into_iter().flatten();
        if let Some(exchange) = open.rfind(|one| one.is_midstream == is_midstream) {
            exchange.hear(news);
        } else if is_midstream {
            let mut exchange = begin(self.host, key.0, key.1, news.server, None, news.time_ns);
            exchange.is_midstream = true;
            exchange.hear(news);
            self.insert(key, exchange);
        }
    }

    fn insert(&mut self, key: FlowKey, mut exchange: Exchange) {
        exchange.calls = self.early_calls.take(key);
        self.flows
            .entry(key)
            .or_insert_with(|| Vec::with_capacity(1))
            .push(exchange);
    }

    fn wake(&mut self, key: FlowKey, dns_id: Option<u16>) {
        for exchange in self.parking.take(key, dns_id) {
            self.flows.entry(key).or_default().push(exchange);
        }
    }

    /// Packs away the exchanges that only wait, if there are many, until the time that `due` gives.
    pub fn park(&mut self, due: impl Fn(&Exchange) -> u64) {
        let Self { flows, parking, .. } = self;
        if flows.values().map(Vec::len).sum::<usize>() > Parking::WORTHWHILE_FROM {
            flows.retain(|key, open| {
                open.retain_mut(|exchange| !parking.offer(*key, exchange, &due));
                !open.is_empty()
            });
        }
    }

    /// Opens a batch of the parked exchanges that are due. Returns whether there may be more.
    pub fn wake_those_due(&mut self, now_ns: u64) -> bool {
        let (due, has_more) = self.parking.take_due(now_ns);
        for (key, exchange) in due {
            self.flows.entry(key).or_default().push(exchange);
        }
        has_more
    }

    /// The memory that the parked exchanges take, as a number of open ones.
    pub fn parked_weight(&self) -> usize {
        self.parking.weight()
    }

    /// Whether a packet with these headers would be of an open exchange's flow.
    pub fn has_flow(&self, headers: &Headers) -> bool {
        self.tunnels.contains_key(&headers.tuple) || self.flow_of(headers).is_some()
    }

    pub fn add_rule(&mut self, netns: NetnsId, headers: &Headers, step: RuleStep) {
        if let Some((packet, tunnel)) = self.packet_for(headers) {
            packet.insert_rule(netns, tunnel, step);
        }
    }

    /// Marks whatever began up to `time_ns`, and is still open, as missing events.
    pub fn add_loss(&mut self, time_ns: u64) {
        self.mark_lossy(time_ns, |_| true);
    }

    /// The same for a change in sampling, but for the queries that are in even the smaller sample.
    pub fn add_sampling(&mut self, time_ns: u64, one_in: u32) {
        let halvings = one_in.checked_ilog2().unwrap_or(0);
        let smaller = halvings.max(std::mem::replace(&mut self.halvings, halvings));
        self.mark_lossy(time_ns, |id| id.is_none_or(|id| !is_sampled(id, smaller)));
    }

    /// How often the share that is reported has been halved.
    pub fn halvings(&self) -> u32 {
        self.halvings
    }

    /// `is_affected` is given the DNS id.
    fn mark_lossy(&mut self, time_ns: u64, is_affected: impl Fn(Option<u16>) -> bool) {
        self.lossy_until_ns = self.lossy_until_ns.max(time_ns);
        self.parking.mark_lossy(&is_affected);
        let open = self
            .flows
            .values_mut()
            .flatten()
            .filter(|exchange| exchange.response.is_none() && is_affected(exchange.dns_id()));
        open.for_each(|exchange| exchange.is_lossy = true);
    }

    pub fn open(&self) -> impl Iterator<Item = &Exchange> {
        self.flows.values().flatten()
    }

    /// Removes the exchanges that `is_over` picks, and returns them oldest first.
    pub fn close(&mut self, mut is_over: impl FnMut(&mut Exchange) -> bool) -> Vec<Exchange> {
        let mut closed = Vec::new();
        self.flows.retain(|_, open| {
            closed.extend(open.extract_if(.., |exchange| is_over(exchange)));
            !open.is_empty()
        });
        self.aliases
            .retain(|_, key| self.flows.contains_key(key) || self.parking.has(key));
        self.tunnels.retain(|_, key| self.flows.contains_key(key));
        closed.sort_by_key(|exchange| (exchange.started_ns, exchange.client, exchange.protocol));
        closed
    }

    fn begin_watched(&self, (protocol, client): FlowKey, event: Event) -> Option<Exchange> {
        let is_broad = self.scope.is_broad();
        let is_a_late_reset = is_broad && is_a_servers_reset(&event);
        let is_midstream = is_midstream(&event) || is_a_late_reset;
        let server = event
            .translation()
            .map_or(event.far_end(), |(original, _)| original.destination);
        let origin =
            (is_made_here(&event) && event.direction == Direction::Request).then_some(event.netns);
        // A datagram can be read, or thrown away with its socket, long after its exchange ended.
        let was_on_its_way =
            is_broad && (is_made_here(&event) || (is_midstream && event.device != 0));
        let is_leftover = event.point == Point::Socket
            || event.loss().is_some_and(|loss| match loss.kind() {
                LossKind::Netfilter => false,
                LossKind::Harmless | LossKind::OtherHost => true,
                _ => !was_on_its_way,
            });
        // First seen inside its server's pod, a request no longer shows whom it was sent to.
        let is_wanted = event.direction == Direction::Request
            && (origin.is_some() || event.netns == self.host)
            && self.scope.has_target(protocol, server)
            && (is_broad
                || (self.scope.origins.as_ref())
                    .is_none_or(|only| origin.is_some_and(|id| only.contains(&id))));

        let exchange = begin(self.host, protocol, client, server, origin, event.time_ns);
        let is_lossy = event.time_ns <= self.lossy_until_ns;
        let is_onward = origin.is_some_and(|id| self.scope.proxies.contains(&id))
            && event.headers.content.has_flag(Content::SYN);
        let is_an_afterthought = event.is_under_way && event.loss().is_none();
        let packet = Packet::new(event);
        let may_begin = if is_midstream {
            !self.scope.targets.is_empty() && !is_an_afterthought
        } else {
            is_wanted || is_onward
        };
        (may_begin && !is_leftover && (is_a_late_reset || !packet.is_refusal())).then(|| Exchange {
            packets: vec![packet],
            is_midstream,
            is_lossy,
            onward: is_onward.then(Onward::default),
            ..exchange
        })
    }

    fn flow_of(&self, headers: &Headers) -> Option<(Direction, FlowKey)> {
        let ends = [
            (Direction::Request, headers.tuple.source),
            (Direction::Reply, headers.tuple.destination),
        ];
        ends.into_iter().find_map(|(direction, end)| {
            let key = (headers.protocol, end);
            let key = self.aliases.get(&key).copied().unwrap_or(key);
            self.flows.contains_key(&key).then_some((direction, key))
        })
    }

    /// The packet that a trace message is about, and the tunnel that it was in.
    fn packet_for(&mut self, headers: &Headers) -> Option<(&mut Packet, Option<Tuple>)> {
        if let Some(key) = self
            .tunnels
            .get(&headers.tuple)
            .filter(|_| headers.protocol == Protocol::Udp)
        {
            let mut packets = self.flows.get_mut(key)?.last_mut()?.packets.iter_mut();
            let is_inside = |packet: &&mut Packet| {
                packet
                    .events()
                    .iter()
                    .any(|at| at.tunnel == Some(headers.tuple))
            };
            // The message holds too little of the inner packet to say more than that.
            return Some((packets.rfind(is_inside)?, Some(headers.tuple)));
        }
        let (direction, key) = self.flow_of(headers)?;
        let open = self
            .flows
            .get_mut(&key)?
            .iter_mut()
            .filter(|exchange| has_dns_id(exchange, headers));
        let packet = open
            .flat_map(|exchange| &mut exchange.packets)
            .rfind(|one| one.matches(direction, headers))?;
        Some((packet, None))
    }
}

fn begin(
    host: NetnsId,
    protocol: Protocol,
    client: SocketAddr,
    server: SocketAddr,
    origin: Option<NetnsId>,
    started_ns: u64,
) -> Exchange {
    Exchange {
        protocol,
        client,
        server,
        origin,
        host,
        probe: None,
        parent: None,
        response: None,
        packets: Vec::new(),
        is_midstream: false,
        is_lossy: false,
        is_waiting: false,
        stays_open: false,
        routed_copy: None,
        onward: None,
        news: None,
        calls: Vec::new(),
        started_ns,
        ended_ns: 0,
    }
}

fn is_probe(exchange: &Exchange, id: ProbeId) -> bool {
    exchange.probe.as_ref().is_some_and(|probe| probe.id == id)
}

/// The reset with which a probe ends.
fn is_hanging_up(packet: &Packet) -> bool {
    packet.direction() == Direction::Request && packet.content().has_flag(Content::RST)
}

fn is_closing(packet: &Packet) -> bool {
    packet.direction() == Direction::Request
        && packet.content().has_flag(Content::RST | Content::FIN)
}
