//! Turns the programs' raw events into ones that mean the same on any machine.

use std::net::{IpAddr, SocketAddr};

use tracer_common::event::{
    point, {self as raw},
};
use tracer_common::filter::Endpoint;
use tracer_common::watch::SocketEvent;
use tracer_model::net::{Direction, Family, Hook, MARKED_HOPS, Tuple};
use tracer_model::netfilter::ConntrackState;
use tracer_model::record::{Event, Headers, Loss, Mishap, Point, RuleStep, SocketNews, Tracking};
use tracer_model::text::Term;

use super::drop_reasons::DropReasons;
use super::symbols::Symbols;
use crate::netfilter::verdict_from_code;
use crate::platform::c_string;

pub struct Decoder {
    pub drop_reasons: DropReasons,
    pub symbols: Symbols,
}

impl Decoder {
    pub fn event(&self, raw: &raw::Event) -> Option<Event> {
        let bytes = raw.headers.get(..raw.captured.into())?;
        let headers = Headers::parse(bytes.get(raw.inner_offset.into()..)?, raw.is_dns != 0)?;
        Some(Event {
            time_ns: raw.time_ns,
            netns: raw.netns,
            direction: if raw.is_reply != 0 {
                Direction::Reply
            } else {
                Direction::Request
            },
            device: raw.device,
            input_device: raw.input_device,
            mark: raw.mark,
            headers,
            tunnel: if raw.inner_offset != 0 {
                Headers::outer_tuple(bytes)
            } else {
                None
            },
            tunnel_protocol: Headers::outer_protocol(bytes).filter(|_| raw.inner_offset != 0),
            conntrack: tracking(&raw.conntrack).map(Box::new),
            is_under_way: raw.is_under_way != 0,
            point: self.point(raw)?,
        })
    }

    fn point(&self, raw: &raw::Event) -> Option<Point> {
        let family = || Family::from_number(raw.family);
        let hook = || Hook::from_number(family()?, raw.hook);
        Some(match raw.point {
            point::TRANSMIT => Point::Transmit,
            point::RECEIVE => Point::Receive,
            point::SOCKET => Point::Socket,
            point::DROP => Point::Drop(self.loss(raw)),
            point::HOOK_ENTERED => Point::HookEntered {
                family: family()?,
                hook: hook()?,
            },

            point::QUEUE => Point::Queue,
            point::RULE => Point::Rule(RuleStep {
                family: family()?,
                table: c_string(&raw.table).into(),
                base_chain: c_string(&raw.chain).into(),
                handle: Some(raw.detail).filter(|handle| *handle != 0),
                verdict: verdict_from_code(raw.code as i32),
            }),
            point::LEGACY_TABLE => Point::LegacyTable {
                table: c_string(&raw.table).into(),
            },
            point::CONNTRACK_LOOKUP => Point::ConntrackLookup,
            point::CONNTRACK_CONFIRM => Point::ConntrackConfirm,
            point::NAT => Point::Nat,

            point::BRIDGE_FLOOD => Point::BridgeFlood,
            point::FUNCTION => Point::Function {
                name: self.function(raw)?.into(),
            },
            _ => return None,
        })
    }

    fn function(&self, raw: &raw::Event) -> Option<String> {
        let given = c_string(&raw.table);
        let name = match &*given {
            "" => self.symbols.function_at(raw.detail)?,
            // Where there is no symbol the kernel prints the address, which must not be stored.
            address if address.starts_with("0x") => return None,
            name => name,
        };
        // The compiler appends `.isra.0` and the like, and the kernel a module's name.
        name.split(['.', ' ']).next().map(str::to_owned)
    }

    fn loss(&self, raw: &raw::Event) -> Loss {
        let mut loss = Loss {
            reason: self.drop_reasons.name(raw.code).map(Term::from),
            function: self.function(raw).map(Term::from),
            route_device: raw.route_device,
            mark: raw.mark,
            note: None,
        };
        if loss.may_be_by_a_program() {
            let words = bytemuck::pod_read_unaligned(&raw.chain[..raw::PROGRAM_WORDS_LEN]);
            loss.note = tracer_model::record::DropNote::from_words(words);
        }
        loss
    }
}

pub fn socket_news(raw: &SocketEvent) -> Option<SocketNews> {
    let mishap = match raw.kind {
        SocketEvent::GAVE_UP => Mishap::GaveUp,
        SocketEvent::RESENT => Mishap::Resent {
            times: raw.timeouts,
            unacknowledged: raw.unacknowledged,
            is_peer_heard: raw.held_by_the_peer > 0,
        },
        SocketEvent::RESET => Mishap::Reset {
            was_waiting: raw.unacknowledged > 0 || raw.sent_after > 0 || raw.segments_received == 0,
        },
        _ => return None,
    };
    Some(SocketNews {
        time_ns: raw.time_ns,
        netns: raw.netns,
        client: address(&raw.client),
        server: address(&raw.server),
        is_the_servers: raw.is_the_servers != 0,
        mishap,
    })
}

/// Only a request is marked. With that left out, its reply starts no exchange.
pub fn is_a_probes(raw: &raw::Event) -> bool {
    let hops_left = match raw.headers.get(raw.inner_offset.into()..) {
        Some([first, _, _, _, _, _, _, hop_limit, ..]) if first >> 4 == 6 => hop_limit,
        Some([_, _, _, _, _, _, _, _, time_to_live, ..]) => time_to_live,
        _ => return false,
    };
    raw.is_reply == 0 && MARKED_HOPS.contains(hops_left)
}

fn tracking(raw: &raw::Conntrack) -> Option<Tracking> {
    let state = match raw.info {
        raw::Conntrack::NEW => ConntrackState::New,
        raw::Conntrack::ESTABLISHED | raw::Conntrack::ESTABLISHED_REPLY => {
            ConntrackState::Established
        }
        raw::Conntrack::RELATED | raw::Conntrack::RELATED_REPLY => ConntrackState::Related,
        raw::Conntrack::UNTRACKED => ConntrackState::Untracked,
        _ => return None,
    };
    let tuple = |ends: &[Endpoint; 2]| Tuple {
        source: address(&ends[0]),
        destination: address(&ends[1]),
    };
    let is_translated =
        raw.status & (raw::Conntrack::SOURCE_NAT | raw::Conntrack::DESTINATION_NAT) != 0;
    Some(Tracking {
        state,
        confirmed: raw.status & raw::Conntrack::CONFIRMED != 0,
        original: is_translated.then(|| tuple(&raw.original)),
        reply: is_translated.then(|| tuple(&raw.reply)),
    })
}

fn address(endpoint: &Endpoint) -> SocketAddr {
    let address = match endpoint.version {
        6 => IpAddr::from(bytemuck::cast::<_, [u8; 16]>(endpoint.address)),
        _ => IpAddr::from(endpoint.address[0].to_ne_bytes()),
    };
    SocketAddr::new(address, endpoint.port)
}
