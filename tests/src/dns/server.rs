//! A name server that plays CoreDNS, a node's cache or the upstream resolver.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;

use super::wire::{Message, receive_framed, send_framed};
use super::{Code, PORT};
use crate::host::Host;
use crate::server::{Server, exchange};

#[derive(Clone)]
pub enum Action {
    Answer(Vec<IpAddr>),
    Fail(Code),
    /// Relays the query, and stays silent if no answer comes in time.
    Forward(IpAddr),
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
                if let Some(reply) = zones.answer(&receive_framed(&stream)?) {
                    send_framed(&stream, &reply)?;
                }
            }
        })
    }

    pub fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        let message = Message::parse(query)?;
        let zone = self
            .0
            .iter()
            .find(|(ending, _)| message.name.ends_with(ending));
        match zone.map_or(&Action::Fail(Code::NoSuchName), |(_, action)| action) {
            Action::Answer(addresses) => Some(message.reply(Code::NoError, addresses)),
            Action::Fail(code) => Some(message.reply(*code, &[])),
            Action::Forward(upstream) => exchange(SocketAddr::new(*upstream, PORT), query).ok(),
        }
    }
}
