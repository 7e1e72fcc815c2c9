//! `kernel`, on a system with no eBPF. Every command that traces stops at [`require_root`].

use std::convert::Infallible;
use std::net::SocketAddr;

use anyhow::{Result, bail};
use tracer_model::net::Protocol;
use tracer_model::node::Node;
use tracer_model::record::{Missed, Record, RuleTrace, Scope, Visibility};
use tracer_model::text::Text;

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
    pub programs: Programs,
    pub visibility: Visibility,
}

pub struct Following(Infallible);

#[derive(Clone)]
pub struct Programs(Infallible);

impl Tracer {
    pub fn start(_: Depth, _: u32, _: &Scope, _: &Node) -> Result<Self> {
        bail!(NOT_LINUX)
    }

    pub fn probe_functions(&self, _: &[String]) -> Result<Text> {
        match self.following.0 {}
    }

    pub async fn readable(&self) {}

    pub fn read(&mut self, _ignores_probes: bool) -> (Vec<Record>, bool) {
        match self.following.0 {}
    }

    pub fn newly_missed(&mut self) -> (Missed, bool) {
        match self.following.0 {}
    }

    pub fn set_sampling(&mut self, _: u32) -> Result<()> {
        match self.following.0 {}
    }

    pub fn is_outdated(&self) -> bool {
        match self.following.0 {}
    }
}

impl Programs {
    pub fn set_depth(&self, _: Depth) -> (bool, RuleTrace) {
        match self.0 {}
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
