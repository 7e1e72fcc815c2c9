//! `kernel`, on a system with no eBPF. Every command that traces stops at [`require_root`].

use std::convert::Infallible;
use std::net::SocketAddr;

use anyhow::{Result, bail};

use crate::capture::{Event, Scope, Visibility};
use crate::net::Protocol;
use crate::node::Node;

const NOT_LINUX: &str =
    "this runs on a Linux node; from here, use `nettrace fleet` or `nettrace replay`";

pub fn require_root() -> Result<()> {
    bail!(NOT_LINUX)
}

pub fn now_ns() -> u64 {
    0
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Tracepoints,
    Full,
}

/// There can be none.
pub struct Tracer {
    pub following: Following,
    pub visibility: Visibility,
}

pub struct Following(Infallible);

impl Tracer {
    pub fn start(_: Depth) -> Result<Self> {
        bail!(NOT_LINUX)
    }

    pub async fn readable(&self) {}

    pub fn read(&mut self) -> (Vec<Event>, bool) {
        match self.following.0 {}
    }

    pub fn newly_lost(&mut self) -> u64 {
        match self.following.0 {}
    }
}

impl Following {
    pub fn set_scope(&mut self, _: &Node, _: &Scope) -> Result<()> {
        match self.0 {}
    }

    pub fn add_client(&mut self, _: Protocol, _: SocketAddr, _: bool) -> Result<()> {
        match self.0 {}
    }
}
