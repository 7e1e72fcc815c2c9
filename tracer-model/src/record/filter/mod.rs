//! Which connections a watch of everything follows.
//!
//! It has tcpdump's words, but is about a whole connection: `src` is the client and `dst` the
//! server, either as the client dialled it or as NAT left it.

mod parse;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;

use ipnet::IpNet;

use crate::net::Protocol;
use crate::text::{Phrase, Redact, Text, joined, text};

#[derive(Clone, Debug, PartialEq, Redact)]
pub enum Filter {
    Protocol(Protocol),
    Network(Party, IpNet),
    Port(Party, u16),
    /// Its client is in a namespace that the scope names. It cannot be typed.
    Origin,
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

#[derive(Clone, Copy, Debug, PartialEq, Redact)]
pub enum Party {
    Client,
    Server,
    Either,
}

/// What a filter is put to.
pub struct Parties {
    pub protocol: Protocol,
    pub client: SocketAddr,
    pub dialled: SocketAddr,
    pub backend: SocketAddr,
    pub is_from_an_origin: bool,
}

impl Filter {
    pub fn takes(&self, parties: &Parties) -> bool {
        let ends = [parties.client, parties.dialled, parties.backend];
        match self {
            Self::Protocol(protocol) => *protocol == parties.protocol,
            Self::Network(party, network) => party
                .among(&ends)
                .iter()
                .any(|end| network.contains(&end.ip())),
            Self::Port(party, port) => party.among(&ends).iter().any(|end| end.port() == *port),
            Self::Origin => parties.is_from_an_origin,
            Self::Not(inner) => !inner.takes(parties),
            Self::All(parts) => parts.iter().all(|part| part.takes(parties)),
            Self::Any(parts) => parts.iter().any(|part| part.takes(parties)),
        }
    }

    /// Whether it asks for a test like this, and not just for its opposite.
    pub fn asks_for(&self, is_it: &impl Fn(&Self) -> bool) -> bool {
        match self {
            Self::Not(_) => false,
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.asks_for(is_it)),
            test => is_it(test),
        }
    }

    fn as_a_part(&self) -> Text {
        match self {
            Self::All(_) | Self::Any(_) => text!("({})", self),
            _ => Text::from(self),
        }
    }
}

impl Party {
    /// `ends` are for the client, the server as dialled and the backend.
    pub fn among<T>(self, ends: &[T; 3]) -> &[T] {
        match self {
            Self::Client => &ends[..1],
            Self::Server => &ends[1..],
            Self::Either => ends,
        }
    }

    fn word(self) -> &'static str {
        match self {
            Self::Client => "src ",
            Self::Server => "dst ",
            Self::Either => "",
        }
    }
}

impl Phrase for Filter {
    fn add_to(&self, text: &mut Text) {
        let words = match self {
            Self::Protocol(protocol) => text!("{protocol}"),
            Self::Network(party, network) if network.prefix_len() == network.max_prefix_len() => {
                text!("{}host {}", party.word(), network.addr())
            }
            Self::Network(party, network) => text!("{}net {network}", party.word()),
            Self::Port(party, port) => text!("{}port {port}", party.word()),
            Self::Origin => text!("its own"),
            Self::Not(inner) => text!("not {}", inner.as_a_part()),
            Self::All(parts) => joined(parts.iter().map(Self::as_a_part), " and "),
            Self::Any(parts) => joined(parts.iter().map(Self::as_a_part), " or "),
        };
        words.add_to(text);
    }
}
