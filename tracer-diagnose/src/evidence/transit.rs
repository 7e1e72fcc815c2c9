//! A packet that left one node for another, and was not seen to get there.
//!
//! A packet that was seen is evidence wherever it was seen. One that was not counts only against a
//! node that is known to have been looking.

use tracer_model::net::Direction;
use tracer_model::text::Text;

use super::node_summary::{NodeSummary, WatchProof};
use crate::journey::{Crossing, Visit};

pub struct Transit<'a> {
    pub from: &'a NodeSummary,
    /// The exchange as `from` saw it.
    pub visit: &'a Visit,
    pub out: &'a Crossing,
    pub direction: Direction,
    pub to: &'a NodeSummary,
    /// For a reply, the exchange as `to` saw it.
    pub asked: Option<&'a Visit>,
    pub arrival: Arrival<'a>,
}

pub enum Arrival<'a> {
    /// It never came.
    Missed(WatchProof),
    /// It was dropped on this other node.
    Elsewhere(&'a NodeSummary),
    /// With why that is not known.
    Unknown(Text),
}

impl Transit<'_> {
    /// How it is known that the packet was lost after it had left its node.
    pub fn lost_outside(&self) -> Option<&WatchProof> {
        match &self.arrival {
            Arrival::Missed(proof) if !self.out.is_opaque => Some(proof),
            _ => None,
        }
    }

    pub fn is_tunnelled_to_a_stranger(&self) -> bool {
        self.out.tunnel.is_some() && !self.to.addresses.contains(&self.out.addressee())
    }

    /// The tunnel's UDP port, if the receiver has no device on it. It then does not look inside
    /// such packets either.
    pub fn port_with_no_tunnel(&self) -> Option<u16> {
        let port = self.out.tunnel?.destination.port();
        (port != 0 && !self.to.tunnel_ports.contains(&port)).then_some(port)
    }
}
