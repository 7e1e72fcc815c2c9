//! A name server that plays CoreDNS, a node's cache or the upstream resolver.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Result;

use super::wire::{AAAA, Message, receive_framed, send_framed};
use super::{Code, PORT};
use crate::host::Host;
use crate::proxy::Protocol;
use crate::server::{Server, connect, exchange};

#[derive(Clone)]
pub enum Action {
    Answer(Vec<IpAddr>),
    Fail(Code),
    /// Relays the query, and stays silent if no answer comes in time.
    Forward(IpAddr),
    /// The same, over TCP.
    ForwardOverTcp(IpAddr),
    /// A record of this type that gives another name, and that name's addresses.
    Alias(u8, &'static str, Vec<IpAddr>),
    Ignore,
    Late(Duration, Box<Action>),
    /// The first for A, and the second for AAAA.
    ByType(Box<[Action; 2]>),
    /// These addresses, which fit only over TCP.
    TooBig(Vec<IpAddr>),
}

/// Name endings and what to do about each. The first that matches decides; "" matches any name.
#[derive(Clone)]
pub struct Zones(pub Vec<(&'static str, Action)>);

impl Zones {
    /// Serves over UDP and TCP.
    pub fn serve(&self, host: &Host, address: IpAddr) -> Result<[Server; 2]> {
        let address = SocketAddr::new(address, PORT);
        let zones = self.clone();
        let udp = Server::udp(host, address, move |query| zones.answer(query))?;
        Ok([udp, self.serve_over_tcp(host, address)?])
    }

    pub fn serve_over_tcp(&self, host: &Host, address: SocketAddr) -> Result<Server> {
        let zones = self.clone();
        Server::tcp(host, address, move |stream| {
            loop {
                if let Some(reply) = zones.answer_over(Protocol::Tcp, &receive_framed(&stream)?) {
                    send_framed(&stream, &reply)?;
                }
            }
        })
    }

    pub fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        self.answer_over(Protocol::Udp, query)
    }

    pub fn answer_over(&self, protocol: Protocol, query: &[u8]) -> Option<Vec<u8>> {
        let message = Message::parse(query)?;
        let zone = self
            .0
            .iter()
            .find(|(ending, _)| message.name.ends_with(ending));
        zone.map_or(&Action::Fail(Code::NoSuchName), |(_, action)| action)
            .on(protocol, query)
    }
}

impl Action {
    pub fn on(&self, protocol: Protocol, query: &[u8]) -> Option<Vec<u8>> {
        let message = Message::parse(query)?;
        match self {
            Self::TooBig(_) if protocol == Protocol::Udp => Some(message.truncated()),
            Self::Answer(addresses) | Self::TooBig(addresses) => {
                Some(message.reply(Code::NoError, addresses))
            }
            Self::Fail(code) => Some(message.reply(*code, &[])),
            Self::Forward(upstream) => exchange(SocketAddr::new(*upstream, PORT), query).ok(),
            Self::ForwardOverTcp(upstream) => {
                let stream = connect(SocketAddr::new(*upstream, PORT)).ok()?;
                send_framed(&stream, query)
                    .and_then(|()| receive_framed(&stream))
                    .ok()
            }
            Self::Alias(kind, name, addresses) => {
                Some(message.reply_through(Code::NoError, Some((*kind, name)), addresses))
            }
            Self::Ignore => None,
            Self::Late(delay, action) => {
                std::thread::sleep(*delay);
                action.on(protocol, query)
            }
            Self::ByType(actions) => {
                actions[usize::from(message.record_type == AAAA)].on(protocol, query)
            }
        }
    }
}
