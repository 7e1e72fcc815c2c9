//! A request with its retransmissions, and whatever came back.

use std::net::SocketAddr;
use std::time::Duration;

use tracer_model::net::{DNS_PORT, Direction, Protocol, Tuple};
use tracer_model::node::{Namespace, NetnsId, Node};
use tracer_model::record::{
    Answer, Dialogue, Event, LossKind, Point, Probe, Query, Response, Role, SocketNews,
};
use tracer_model::text::{DnsName, HostName};

use super::onward::{Onward, tie_onward_connections};
use super::packet::Packet;
use super::routed_copies;

/// A rule can drop a busy flow's packets by the thousand.
const MAX_PACKETS_MIDSTREAM: usize = 32;

#[derive(Clone, Debug)]
pub struct Exchange {
    pub protocol: Protocol,
    pub client: SocketAddr,
    /// As the client dialled it.
    pub server: SocketAddr,
    /// `None` for a client beyond this node.
    pub origin: Option<NetnsId>,
    /// The node's own namespace.
    pub host: NetnsId,
    /// `None` for real traffic.
    pub probe: Option<Box<Probe>>,
    /// The exchange that led to it, by its index among those that are judged together.
    pub parent: Option<usize>,
    pub response: Option<Response>,
    pub packets: Vec<Packet>,
    /// Packets of a connection or a flow that was under way already.
    pub is_midstream: bool,
    /// Events were lost while it ran, so what is missing from it proves nothing.
    pub is_lossy: bool,
    /// It was found unfinished, and nothing has happened to it since.
    pub is_waiting: bool,
    /// It could not be parked, and trying costs a copy.
    pub(super) stays_open: bool,
    /// The addresses of a bridge's copy that the node sent on, kept for when it is answered.
    pub routed_copy: Option<Box<Tuple>>,
    /// Set for a connection that was opened beside a proxy, and may be the proxy's own.
    pub onward: Option<Onward>,
    /// The most telling that one of its sockets has had.
    pub news: Option<Box<SocketNews>>,
    /// Those that `--functions` saw, for any of its flow's packets.
    pub calls: Vec<Event>,
    pub started_ns: u64,
    /// When a probe's socket got its response; otherwise zero.
    pub ended_ns: u64,
}

impl Exchange {
    pub fn role(&self) -> Option<Role> {
        self.probe.as_ref().map(|probe| probe.role)
    }

    pub fn going(&self, direction: Direction) -> impl DoubleEndedIterator<Item = &Packet> {
        self.packets
            .iter()
            .filter(move |packet| packet.direction() == direction)
    }

    pub fn request(&self) -> Option<&Packet> {
        self.going(Direction::Request)
            .find(|packet| !packet.is_refusal())
    }

    /// Where the request was last seen heading, before any rule in its server's own pod.
    pub fn backend(&self) -> SocketAddr {
        let seen = self.request().map(|request| match request.last_visit() {
            [came, .., last]
                if ![self.origin, Some(self.host)].contains(&Some(last.netns))
                    && came.headers.tuple.destination.ip()
                        == last.headers.tuple.destination.ip() =>
            {
                came
            }
            _ => request.last(),
        });
        let first = self.packets.first().map(Packet::first);
        match first.filter(|it| self.is_midstream && it.direction == Direction::Reply) {
            Some(reply) => reply
                .translation()
                .map_or(reply.far_end(), |(_, reply)| reply.source),
            None => seen.map_or(self.server, |event| event.headers.tuple.destination),
        }
    }

    /// The pod, or the node, that has the backend's address.
    pub fn server_namespace<'a>(&self, node: &'a Node) -> Option<&'a Namespace> {
        let address = self.backend().ip();
        match address.is_loopback() {
            true => node.namespace(self.origin?),
            false => (node.pod_at(address)).or(Some(&node.host).filter(|host| host.owns(address))),
        }
    }

    /// From the request until its answer was back. The kernel's times are taken where there are
    /// any, since nettrace itself may have been kept waiting.
    pub fn took(&self, node: &Node) -> Option<Duration> {
        let replies = self
            .going(Direction::Reply)
            .filter(|reply| reply.is_substantial());
        let mut arrivals = replies.filter_map(|reply| self.arrival(reply, node));
        let answer = match self
            .query()
            .is_some_and(|query| query.protocol == Protocol::Tcp)
        {
            true => arrivals.next_back(),
            false => arrivals.next(),
        };
        let seen =
            (self.request().zip(answer)).map(|(sent, back)| (sent.first().time_ns, back.time_ns));
        let is_answered = self.response.as_ref().is_some_and(Response::is_reply);
        let (from_ns, until_ns) =
            seen.or(is_answered.then_some((self.started_ns, self.ended_ns)))?;
        Some(Duration::from_nanos(until_ns.saturating_sub(from_ns)))
    }

    /// Only a probe has one.
    pub fn query(&self) -> Option<&Query> {
        self.probe.as_ref()?.kind.query()
    }

    pub fn dialogue(&self) -> Option<&Dialogue> {
        self.response.as_ref()?.dialogue()
    }

    /// Its answer was truncated to no records at all.
    pub fn is_emptied(&self) -> bool {
        (self.going(Direction::Reply))
            .any(|reply| reply.content().dns().is_some_and(|dns| dns.is_emptied))
    }

    pub fn is_a_repeat(&self) -> bool {
        self.probe.as_ref().is_some_and(|probe| probe.is_a_repeat)
    }

    pub fn is_translated(&self) -> bool {
        self.backend() != self.server
    }

    pub fn is_dns(&self) -> bool {
        let of_probe = self
            .probe
            .as_ref()
            .map(|probe| probe.kind.query().is_some());
        of_probe.unwrap_or(self.server.port() == DNS_PORT)
    }

    /// The name asked and the record type.
    pub fn question(&self) -> Option<(&DnsName, &str)> {
        if let Some(query) = self.query() {
            return Some((&query.name, query.record_type.name()));
        }
        let (name, kind) = self.request()?.content().dns()?.question.as_deref()?;
        Some((name, kind))
    }

    pub fn answer(&self) -> Option<&Answer> {
        self.response.as_ref().and_then(Response::answer)
    }

    pub fn echo_size(&self) -> Option<u32> {
        self.probe.as_ref()?.kind.echo_size()
    }

    /// Whether `other` is what this query's server, on the node or in a pod, asks in turn.
    pub fn may_have_caused(&self, other: &Self, node: &Node) -> bool {
        // nettrace's own query from the server's pod stands for those of any type.
        let is_the_same = |((name, kind), (asked, asked_kind)): ((&DnsName, _), (&DnsName, _))| {
            name.eq_ignore_ascii_case(asked) && (kind == asked_kind || other.probe.is_some())
        };
        // A resolver that is reached over TLS only gets a handshake.
        let is_a_handshake = other.role() == Some(Role::Upstream) && other.question().is_none();
        let is_for_it = (self.question().zip(other.question())).is_some_and(is_the_same);
        // A server that asks itself would otherwise be its own cause.
        let is_its_own = self.origin == other.origin && self.role() != Some(Role::Main);
        !std::ptr::eq(self, other)
            && other.role().is_none_or(|role| role == Role::Upstream)
            && (is_for_it || is_a_handshake)
            && !is_its_own
            && !(other.last_event_ns() < self.started_ns && other.response_code().is_some())
            && (self.server_namespace(node)).is_some_and(|server| other.origin == Some(server.id))
    }

    pub fn response_code(&self) -> Option<u16> {
        let on_the_wire = || {
            self.going(Direction::Reply)
                .find_map(|reply| reply.content().dns()?.code)
        };
        self.answer().map(|answer| answer.code).or_else(on_the_wire)
    }

    pub fn source_name(&self, node: &Node) -> HostName {
        let of_probe = self.probe.as_ref().map(|probe| probe.source.clone());
        let of_origin = || Some(node.namespace(self.origin?)?.name.clone());
        let of_address = || {
            Some(
                node.pod_at(self.client.ip())
                    .filter(|_| !self.client.ip().is_loopback())?
                    .name
                    .clone(),
            )
        };
        of_probe
            .or_else(of_origin)
            .or_else(of_address)
            .unwrap_or_else(|| self.client.ip().to_string().into())
    }

    pub fn last_event_ns(&self) -> u64 {
        self.packets
            .iter()
            .map(|packet| packet.last().time_ns)
            .chain(self.news.as_ref().map(|news| news.time_ns))
            .max()
            .unwrap_or(self.started_ns)
    }

    /// The event at which a reply comes back to the client, or leaves the node on its way there.
    pub fn arrival<'a>(&self, reply: &'a Packet, node: &Node) -> Option<&'a Event> {
        match self.origin {
            Some(origin) => reply.seen_at(&Point::Receive, origin).next_back(),
            None => reply.seen_at(&Point::Transmit, node.host.id).next_back(),
        }
    }

    /// The address from which the client expects its reply at [`Self::arrival`].
    pub fn expected_source(&self) -> SocketAddr {
        // NAT in the client's own namespace is undone only after the reply has come in.
        let as_it_left = || {
            self.request()?
                .seen_at(&Point::Transmit, self.origin?)
                .next()
        };
        as_it_left().map_or(self.server, |event| event.headers.tuple.destination)
    }

    /// What reached its destination was only a first fragment, as far as was seen.
    pub fn is_fragmented(&self) -> bool {
        let is_cut = |packet: &Packet| packet.last().headers.fragment;
        self.packets
            .iter()
            .rfind(|packet| packet.is_substantial())
            .is_some_and(is_cut)
    }

    /// Many may wait at once, so each gives back its spare room, and a busy flow does not grow.
    pub fn wait(&mut self, max_packets: usize, is_unfinished: bool) {
        self.is_waiting = is_unfinished;
        self.packets.truncate(max_packets);
        self.packets.shrink_to_fit();
        self.packets.iter_mut().for_each(Packet::shrink);
    }

    pub(super) fn dns_id(&self) -> Option<u16> {
        Some(self.request()?.content().dns()?.id)
    }

    pub(super) fn add(&mut self, event: Event) {
        self.is_waiting = false;
        if self.is_midstream {
            self.learn_its_ends(&event);
            if self.packets.len() >= MAX_PACKETS_MIDSTREAM {
                return;
            }
        }
        match self.packet_of(&event) {
            Some(packet) => packet.push(event),

            None => self.packets.push(Packet::new(event)),
        }
    }

    /// Retransmissions can have the same headers. An event is the latest one's, unless an earlier
    /// one still waits here and the latest has gone its way, or a neighbour's queue is emptied.
    fn packet_of(&mut self, event: &Event) -> Option<&mut Packet> {
        let mut alike = self
            .packets
            .iter_mut()
            .filter(|packet| packet.matches(event.direction, &event.headers));
        let latest = alike
            .next_back()
            .filter(|latest| !latest.would_restart(event))?;
        let has_queued = event.lost_to(LossKind::NeighbourFailed);
        if latest.may_go_on_to(event) && !has_queued {
            return Some(latest);
        }
        alike
            .find(|earlier| earlier.is_held_in(event.netns))
            .or(Some(latest))
    }

    /// Leaves only what happened to the packets themselves, and fills in the steps that are never
    /// seen. Call it before asking for the fate.
    pub fn tidy(&mut self, node: &Node) {
        routed_copies::remove(self, node);
        self.packets.iter_mut().for_each(|packet| packet.tidy(node));
    }
}

/// Hangs each exchange off the one that led to it, where that is among them.
pub fn link_to_parents(exchanges: &mut [Exchange], node: &Node) {
    let id_of = |exchange: &Exchange| exchange.probe.as_ref().map(|probe| probe.id);
    for index in 0..exchanges.len() {
        let (earlier, child) = (&exchanges[..index], &exchanges[index]);
        exchanges[index].parent = match &child.probe {
            Some(probe) => {
                (probe.parent).and_then(|id| earlier.iter().rposition(|one| id_of(one) == Some(id)))
            }
            None => earlier
                .iter()
                .rposition(|one| one.may_have_caused(child, node)),
        };
    }
    tie_onward_connections(exchanges, node);
}
