//! Which of a flow's open exchanges an event is of.

use std::net::SocketAddr;

use tracer_model::net::{Direction, Protocol};
use tracer_model::record::{Content, Event, Headers, Point};

use super::exchange::Exchange;
use super::packet::Packet;

/// With `is_broad`, a reset of a connection that has opened is a story of its own.
pub fn among<'a>(
    open: &'a mut [Exchange],
    event: &Event,
    is_broad: bool,
) -> Option<&'a mut Exchange> {
    let is_past_it =
        |exchange: &Exchange| is_broad && is_a_servers_reset(event) && exchange.has_opened();
    let fitting = open
        .iter_mut()
        .filter(|exchange| belongs(event, exchange) && !is_past_it(exchange));
    fitting.max_by_key(|exchange| {
        let is_its_reply = event.direction == Direction::Reply && has_asked(exchange, event);
        (
            has_dns_id(exchange, &event.headers),
            is_its_reply,
            claim_on_an_error(exchange, event),
        )
    })
}

pub fn is_a_servers_reset(event: &Event) -> bool {
    event.direction == Direction::Reply && event.headers.content.has_flag(Content::RST)
}

/// The packet has not come in on any device of this namespace, and is not being wrapped.
pub fn is_made_here(event: &Event) -> bool {
    event.input_device == 0 && event.tunnel.is_none() && event.point != Point::Receive
}

pub fn is_midstream(event: &Event) -> bool {
    let content = &event.headers.content;
    event.is_under_way
        || (matches!(content, Content::Segment { .. })
            && !content.has_flag(Content::SYN | Content::RST))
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
        (exchange.is_midstream == is_midstream(event) || event.is_under_way)
            && !is_another_connection(event, exchange)
            && has_dns_id(exchange, &event.headers)
            && !is_for_another_server
    };
    exchange.probe.is_some()
        || exchange.onward.is_some()
        || ((is_refusal || is_of_its_kind()) && !is_with_a_stranger(event, exchange))
}

/// A failure can wait to be judged for longer than its port stays unused.
fn is_another_connection(event: &Event, exchange: &Exchange) -> bool {
    let first_byte = |content: &Content| match *content {
        Content::Segment {
            flags, sequence, ..
        } if flags & (Content::SYN | Content::ACK) == Content::SYN => Some(sequence),
        _ => None,
    };
    let own = exchange
        .packets
        .first()
        .and_then(|first| first_byte(first.content()));
    own.zip(first_byte(&event.headers.content))
        .is_some_and(|(own, other)| own != other)
}

/// A scanner sends to many ports and hosts from one port of its own.
fn is_with_a_stranger(event: &Event, exchange: &Exchange) -> bool {
    let far_end = event.far_end();
    let dialled = event
        .translation()
        .map(|(original, _)| original.destination);
    if (exchange.is_midstream && exchange.protocol == Protocol::Tcp)
        || far_end == exchange.server
        || dialled == Some(exchange.server)
    {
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

pub fn has_dns_id(exchange: &Exchange, headers: &Headers) -> bool {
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
