//! How glibc, musl and Go look a name up, given what their nameservers say.
//!
//! A real look-up can wait for half a minute, and three of them would ask most things thrice. So
//! each query is sent once, and these models work out what each resolver makes of the replies and
//! how long it takes. A model that needs a reply which nobody has heard yet stops and names the
//! query. The tests in `tests/resolvers` hold the models to the real libraries.

mod glibc;
mod go;
mod hosts;
mod musl;
mod settings;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::time::Duration;

pub use hosts::addresses_in_hosts;
pub use settings::{Pairing, Settings};

use crate::answer::{Answer, RecordType};
use crate::net::Protocol;
use crate::text::{DnsName, Phrase, Redact, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Redact)]
pub enum Resolver {
    Glibc,
    Musl,
    /// Before 1.2.4, it never asks over TCP.
    OldMusl,
    Go,
}

/// One query to one nameserver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ask {
    pub server: IpAddr,
    /// Absolute, with its final dot.
    pub name: DnsName,
    pub record_type: RecordType,
    pub protocol: Protocol,
    /// It offers room for an answer of more than 512 bytes.
    pub edns: bool,
}

#[derive(Clone, Debug)]
pub enum Heard {
    Answer(Answer, Duration),
    /// An ICMP error, a reset, or a connection that was closed.
    Refusal,
    Silence,
}

/// Queries to send at once, before a look-up can go on.
#[derive(Debug)]
pub struct Unasked {
    pub asks: Vec<Ask>,
    pub share_a_socket: bool,
}

/// What one look-up comes to.
#[derive(Clone, Debug, Default)]
pub struct Attempt {
    /// None, if it fails.
    pub addresses: Vec<IpAddr>,
    pub took: Duration,
    /// The queries whose replies it went by, in order.
    pub asked: Vec<Ask>,
}

impl Resolver {
    /// Those that a pod is taken to have, if nothing tells which.
    pub const USUAL: [Self; 3] = [Self::Glibc, Self::Musl, Self::Go];

    /// How many ways one look-up can go: by `rotate`, or by which nameserver wins musl's race.
    pub fn turns(self, settings: &Settings) -> usize {
        match settings.rotate || self.is_musl() {
            true => settings.nameservers.len(),
            false => 1,
        }
    }

    pub fn is_musl(self) -> bool {
        matches!(self, Self::Musl | Self::OldMusl)
    }

    pub fn look_up(
        self,
        settings: &Settings,
        name: &str,
        turn: usize,
        replies: &dyn Fn(&Ask) -> Option<Heard>,
    ) -> Result<Attempt, Unasked> {
        let mut walk = Walk {
            settings,
            turn,
            replies,
            attempt: Attempt::default(),
        };
        if !settings.nameservers.is_empty() {
            match self {
                Self::Glibc => glibc::look_up(&mut walk, name),
                Self::Musl | Self::OldMusl => musl::look_up(&mut walk, name, self == Self::Musl),
                Self::Go => go::look_up(&mut walk, name),
            }?;
        }
        Ok(walk.attempt)
    }
}

impl Phrase for Resolver {
    fn add_to(&self, text: &mut Text) {
        let name = match self {
            Self::Glibc => "glibc",
            Self::Musl => "musl",
            Self::OldMusl => "musl before 1.2.4",
            Self::Go => "Go",
        };
        name.add_to(text);
    }
}

impl Attempt {
    pub fn resolves(&self) -> bool {
        !self.addresses.is_empty()
    }
}

/// A look-up under way.
struct Walk<'a> {
    settings: &'a Settings,
    turn: usize,
    replies: &'a dyn Fn(&Ask) -> Option<Heard>,
    attempt: Attempt,
}

impl Walk<'_> {
    /// The replies to queries that go out together.
    fn hear(
        &mut self,
        (server, name): (IpAddr, &DnsName),
        types: &[RecordType],
        protocol: Protocol,
    ) -> Result<Vec<Heard>, Unasked> {
        let ask = |record_type: &RecordType| Ask {
            server,
            name: name.clone(),
            record_type: *record_type,
            protocol,
            edns: self.settings.edns && protocol == Protocol::Udp,
        };
        let mut asks: Vec<_> = types.iter().map(ask).collect();
        let Some(heard) = asks.iter().map(self.replies).collect() else {
            asks.retain(|ask| (self.replies)(ask).is_none());
            let share_a_socket = protocol == Protocol::Udp && self.settings.shares_a_socket;
            return Err(Unasked {
                asks,
                share_a_socket,
            });
        };
        asks.retain(|ask| !self.attempt.asked.contains(ask));
        self.attempt.asked.extend(asks);
        Ok(heard)
    }

    fn hear_one(
        &mut self,
        question: (IpAddr, &DnsName),
        record_type: RecordType,
        protocol: Protocol,
    ) -> Result<Heard, Unasked> {
        Ok(self.hear(question, &[record_type], protocol)?.remove(0))
    }

    /// The nameservers with their places in the file, in the order that the next query tries them.
    fn next_order(&mut self) -> Vec<(usize, IpAddr)> {
        let mut order = Vec::from_iter(self.settings.nameservers.iter().copied().enumerate());
        if self.settings.rotate {
            order.rotate_left(self.turn % self.settings.nameservers.len());
            self.turn += 1;
        }
        order
    }

    fn spend(&mut self, time: Duration) {
        self.attempt.took = self.attempt.took.saturating_add(time);
    }

    /// Returns whether the answers had any address.
    fn take(&mut self, answers: &[Answer]) -> bool {
        let sound = answers.iter().filter(|one| one.code == Answer::NO_ERROR);
        self.attempt.addresses = sound.flat_map(|one| one.addresses.clone()).collect();
        self.attempt.resolves()
    }
}

impl Heard {
    /// What a resolver hears that waits no longer than `limit`.
    fn within(self, limit: Duration) -> Self {
        match self {
            Self::Answer(_, after) if after >= limit => Self::Silence,
            heard => heard,
        }
    }
}

/// `None` if no query can hold the result.
fn absolute(name: &str, suffix: &str) -> Option<DnsName> {
    let whole = match (name.trim_end_matches('.'), suffix) {
        (name, "") => format!("{name}."),
        (name, suffix) => format!("{name}.{suffix}."),
    };
    hickory_proto::rr::Name::from_ascii(&whole).ok()?;
    // glibc asks for one with a CR in it, and nobody has that.
    (!whole.contains(char::is_control)).then(|| whole.into())
}

fn is_tried_as_it_is_first(settings: &Settings, name: &str) -> bool {
    name.ends_with('.') || name.matches('.').count() >= usize::from(settings.ndots)
}
