//! The facts that rules can change, on one of the courses that a packet may take.

use std::net::{IpAddr, SocketAddr};

use super::facts::{ConntrackState, PacketFacts};
use crate::netfilter::condition::Field;

/// Beyond this many, courses are blurred into one.
const MAX_COURSES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub struct Course {
    pub source: End,
    pub destination: End,
    /// Zero in the bits that are not known.
    pub mark: u32,
    pub known_mark_bits: u32,
    pub state: Option<ConntrackState>,
    pub translated: Option<bool>,
    /// A NAT rule has taken it, after which the hook's other NAT chains are skipped.
    pub is_bound: Option<bool>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct End {
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
    pub is_local: Option<bool>,
}

impl End {
    fn new(address: SocketAddr, is_local: Option<bool>) -> Self {
        Self {
            address: Some(address.ip()),
            port: Some(address.port()),
            is_local,
        }
    }

    fn blurred(self, other: Self) -> Self {
        Self {
            address: common(self.address, other.address),
            port: common(self.port, other.port),
            is_local: common(self.is_local, other.is_local),
        }
    }
}

impl Course {
    pub fn of(packet: &PacketFacts) -> Self {
        Self {
            source: End::new(packet.tuple.source, packet.source_is_local),
            destination: End::new(packet.tuple.destination, packet.destination_is_local),
            mark: packet.mark.unwrap_or(0),
            known_mark_bits: if packet.mark.is_some() { u32::MAX } else { 0 },
            state: packet.state,
            translated: packet.translated,
            is_bound: Some(false),
        }
    }

    pub fn set_mark(&mut self, keep: u32, flip: u32) {
        self.known_mark_bits |= !keep;
        self.mark = (self.mark & keep ^ flip) & self.known_mark_bits;
    }

    pub fn forget(&mut self, field: Field) {
        match field {
            Field::Mark => (self.mark, self.known_mark_bits) = (0, 0),
            Field::Source => {
                self.source = End {
                    port: self.source.port,
                    ..End::default()
                }
            }
            Field::Destination => {
                self.destination = End {
                    port: self.destination.port,
                    ..End::default()
                }
            }
            Field::SourcePort => self.source.port = None,
            Field::DestinationPort => self.destination.port = None,
            _ => {}
        }
    }

    /// After DNAT to `target`, or to an unknown place.
    pub fn sent_to(self, target: Option<SocketAddr>) -> Self {
        let destination = target.map_or_else(End::default, |target| End {
            address: Some(target.ip()),
            port: if target.port() == 0 {
                self.destination.port
            } else {
                Some(target.port())
            },
            is_local: None,
        });
        Self {
            destination,
            translated: Some(true),
            is_bound: Some(true),
            ..self
        }
    }

    pub fn masqueraded(self) -> Self {
        Self {
            source: End::default(),
            is_bound: Some(true),
            ..self
        }
    }

    fn blurred(self, other: Self) -> Self {
        let known_mark_bits =
            self.known_mark_bits & other.known_mark_bits & !(self.mark ^ other.mark);
        Self {
            source: self.source.blurred(other.source),
            destination: self.destination.blurred(other.destination),
            mark: self.mark & known_mark_bits,
            known_mark_bits,
            state: common(self.state, other.state),
            translated: common(self.translated, other.translated),
            is_bound: common(self.is_bound, other.is_bound),
        }
    }
}

fn common<T: PartialEq>(one: Option<T>, other: Option<T>) -> Option<T> {
    if one == other { one } else { None }
}

/// Adds courses to a list, keeping it free of duplicates and short.
pub fn merge(courses: &mut Vec<Course>, more: impl IntoIterator<Item = Course>) {
    for course in more {
        if courses.len() >= MAX_COURSES {
            *courses = vec![courses.iter().fold(course, |all, next| all.blurred(*next))];
        } else if !courses.contains(&course) {
            courses.push(course);
        }
    }
}
