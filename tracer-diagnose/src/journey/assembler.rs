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
    Content, Event, Headers, LossKind, Point, Probe, ProbeId, Response, RuleStep, Scope,
};

use super::exchange::Exchange;
use super::onward::Onward;
use super::packet::Packet;

type FlowKey = (Protocol, SocketAddr);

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
        let open = self.flows.get_mut(&key).and_then(|open| {
            let fitting = open.iter_mut().filter(|exchange| belongs(&event, exchange));
            fitting.max_by_key(|exchange| {
                let is_its_reply =
                    event.direction == Direction::Reply && has_asked(exchange, &event);
                (
                    has_dns_id(exchange, &event.headers),
                    is_its_reply,
                    claim_on_an_error(exchange, &event),
                )
            })
        });
        let (masqueraded, tunnel) = (
            event.translation().map(|(_, reply)| reply.destination),
            event.tunnel,
        );
        match open {
            // Closing a probe's socket is not part of its story.
            Some(exchange) if exchange.response.is_some() => return,
            Some(exchange) => exchange.add(event),
            None => match self.begin_watched(key, event) {
                Some(exchange) => self
                    .flows
                    .entry(key)
                    .or_insert_with(|| Vec::with_capacity(1))
                    .push(exchange),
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
        self.mark_lossy(time_ns, |exchange| {
            let query = exchange.request().and_then(|first| first.content().dns());
            query.is_none_or(|query| !is_sampled(query.id, smaller))
        });
    }

    fn mark_lossy(&mut self, time_ns: u64, is_affected: impl Fn(&Exchange) -> bool) {
        self.lossy_until_ns = self.lossy_until_ns.max(time_ns);
        let open = self
            .flows
            .values_mut()
            .flatten()
            .filter(|exchange| exchange.response.is_none() && is_affected(exchange));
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
        self.aliases.retain(|_, key| self.flows.contains_key(key));
        self.tunnels.retain(|_, key| self.flows.contains_key(key));
        closed.sort_by_key(|exchange| (exchange.started_ns, exchange.client, exchange.protocol));
        closed
    }

    fn begin_watched(&self, (protocol, client): FlowKey, event: Event) -> Option<Exchange> {
        let is_midstream = is_midstream(&event);
        let server = event
            .translation()
            .map_or(event.far_end(), |(original, _)| original.destination);
        let origin =
            (is_made_here(&event) && event.direction == Direction::Request).then_some(event.netns);
        // A datagram can be read, or thrown away with its socket, long after its exchange ended.
        let is_leftover = event.point == Point::Socket
            || event
                .loss()
                .is_some_and(|loss| loss.kind() != LossKind::Netfilter);
        // First seen inside its server's pod, a request no longer shows whom it was sent to.
        let is_wanted = event.direction == Direction::Request
            && (origin.is_some() || event.netns == self.host)
            && self.scope.has_target(protocol, server)
            && self
                .scope
                .origins
                .as_ref()
                .is_none_or(|only| origin.is_some_and(|id| only.contains(&id)));

        let exchange = begin(self.host, protocol, client, server, origin, event.time_ns);
        let is_lossy = event.time_ns <= self.lossy_until_ns;
        let is_onward = origin.is_some_and(|id| self.scope.proxies.contains(&id))
            && event.headers.content.has_flag(Content::SYN);
        let packet = Packet::new(event);
        let may_begin = if is_midstream {
            !self.scope.targets.is_empty()
        } else {
            is_wanted || is_onward
        };
        (may_begin && !is_leftover && !packet.is_refusal()).then(|| Exchange {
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
        routed_copy: None,
        onward: None,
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

/// The packet has not come in on any device of this namespace, and is not being wrapped.
fn is_made_here(event: &Event) -> bool {
    event.input_device == 0 && event.tunnel.is_none() && event.point != Point::Receive
}

fn is_midstream(event: &Event) -> bool {
    let content = &event.headers.content;
    matches!(content, Content::Segment { .. }) && !content.has_flag(Content::SYN | Content::RST)
}

fn belongs(event: &Event, exchange: &Exchange) -> bool {
    let is_refusal = event.headers.content.has_flag(Content::RST)
        || matches!(event.headers.content, Content::Error { .. });
    // One socket may ask several servers at once. Only the first hop still shows which.
    let is_for_another_server = event.direction == Direction::Request
        && event.point == Point::Transmit
        && Some(event.netns) == exchange.origin
        && is_made_here(event)
        && event
            .translation()
            .map_or(event.headers.tuple.destination, |(original, _)| {
                original.destination
            })
            != exchange.server;
    let is_of_its_kind = || {
        exchange.is_midstream == is_midstream(event)
            && has_dns_id(exchange, &event.headers)
            && !is_for_another_server
    };
    exchange.probe.is_some()
        || exchange.onward.is_some()
        || ((is_refusal || is_of_its_kind()) && !is_with_a_stranger(event, exchange))
}

/// A scanner sends to many ports and hosts from one port of its own.
fn is_with_a_stranger(event: &Event, exchange: &Exchange) -> bool {
    let far_end = event.far_end();
    let dialled = event
        .translation()
        .map(|(original, _)| original.destination);
    if exchange.is_midstream || far_end == exchange.server || dialled == Some(exchange.server) {
        return false;
    }
    // A reply may come from the wrong address, and is then the very thing to find.
    let is_a_reply = event.direction == Direction::Reply
        && !event.headers.content.has_flag(Content::RST)
        && !matches!(event.headers.content, Content::Error { .. });
    let is_known =
        |known: SocketAddr| known == far_end || (is_a_reply && known.port() == far_end.port());
    let mut requests = exchange.going(Direction::Request);
    !is_known(exchange.server)
        && !requests.any(|request| is_known(request.last().far_end()))
        && !(exchange.packets.iter()).any(|packet| packet.matches(event.direction, &event.headers))
}

fn has_dns_id(exchange: &Exchange, headers: &Headers) -> bool {
    let as_sent = || exchange.probe.as_ref()?.kind.query()?.id;
    let as_seen = || Some(exchange.packets.first()?.content().dns()?.id);
    let own = as_sent().or_else(as_seen);
    own.zip(headers.content.dns())
        .is_none_or(|(own, other)| own == other.id)
}

fn has_asked(exchange: &Exchange, reply: &Event) -> bool {
    [exchange.server, exchange.backend()].contains(&reply.headers.tuple.source)
}

/// An ICMP error shows no DNS id. Of the queries that share a socket, it stays with the one that
/// last saw it, and a new one goes to a query that still waits.
fn claim_on_an_error(exchange: &Exchange, event: &Event) -> Option<(Option<u64>, bool)> {
    matches!(event.headers.content, Content::Error { .. }).then(|| {
        let is_it = |packet: &&Packet| {
            packet.matches(event.direction, &event.headers) && !packet.would_restart(event)
        };
        let last_seen_ns = (exchange.packets.iter().rfind(is_it)).map(|it| it.last().time_ns);
        let is_waiting = exchange.response.is_none()
            && exchange.request().is_some_and(|sent| sent.loss().is_none())
            && exchange.going(Direction::Reply).next().is_none();
        (last_seen_ns, is_waiting)
    })
}
