//! The report, whose fields are the JSON contract, and its rendering as text.

mod exchange;
mod hops;
mod journey_text;
mod page;
mod text;

use std::net::SocketAddr;

pub use exchange::ExchangeReport;
pub use page::printable;
use serde::Serialize;
pub use text::{finding_line, render};

use crate::capture::Visibility;
use crate::diagnose::{Cause, Finding};

pub const SCHEMA: u32 = 1;
/// A watch on a node that talks to the whole world must not grow with it.
const MAX_BACKENDS: usize = 256;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub schema: u32,
    pub status: Status,
    pub headline: String,
    pub node: String,
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    pub tested: Vec<String>,
    pub not_tested: Vec<String>,
    pub backends: Vec<BackendCount>,
    /// One for each node, when several took part.
    pub nodes: Vec<NodeReport>,
    pub visibility: Visibility,
    pub exchanges: Vec<ExchangeReport>,
    pub lost_events: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Healthy,
    Broken,
    #[default]
    Inconclusive,
}

/// How one node's own clients fared: a row of the node-by-backend table.
#[derive(Debug, Default, Serialize)]
pub struct NodeReport {
    pub name: String,
    pub status: Status,
    pub causes: Vec<Cause>,
    pub backends: Vec<BackendCount>,
    /// Why nothing is known about it.
    pub absence: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct BackendCount {
    pub address: SocketAddr,
    pub sent: u64,
    pub answered: u64,
}

impl Report {
    pub fn new(node: &str, visibility: Visibility, lost_events: u64) -> Self {
        Self {
            schema: SCHEMA,
            node: node.to_owned(),
            visibility,
            lost_events,
            ..Self::default()
        }
    }

    pub fn count_for_backend(&mut self, address: SocketAddr, was_answered: bool) {
        let answered = u64::from(was_answered);
        match self
            .backends
            .binary_search_by_key(&address, |backend| backend.address)
        {
            Ok(index) => {
                self.backends[index].sent += 1;
                self.backends[index].answered += answered;
            }
            Err(_) if self.backends.len() >= MAX_BACKENDS => {}
            Err(index) => self.backends.insert(
                index,
                BackendCount {
                    address,
                    sent: 1,
                    answered,
                },
            ),
        }
    }
}
