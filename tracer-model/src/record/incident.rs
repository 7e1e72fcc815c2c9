//! What a monitor keeps of one fault.

use std::net::{IpAddr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{HostName, Id, Phrase, Redact, ServiceName, Term, Text, text};

#[derive(Clone, Debug, Default, Redact)]
pub struct Incident {
    pub id: Id,
    pub node: HostName,
    /// Its id.
    pub cause: Term,
    pub summary: Text,
    /// Otherwise the node saw the failures, and not their cause.
    pub is_decisive: bool,
    pub is_of_dns: bool,
    /// In the order in which they first failed.
    pub destinations: Vec<Destination>,
    /// It broke more destinations than were kept.
    pub has_more: bool,
    /// A few of those that the failed requests went to.
    pub backends: Vec<SocketAddr>,
    /// When the first and the last failed request began.
    pub first_unix_ms: u64,
    pub last_unix_ms: u64,
    pub count: u64,
    pub state: IncidentState,
}

/// A Service, or a DNS server that is none. IPVS keeps no names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Redact)]
pub struct Destination {
    pub service: Option<ServiceName>,
    pub address: IpAddr,
}

/// The worst comes first.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Redact,
)]
#[serde(rename_all = "lowercase")]
pub enum IncidentState {
    Failing,
    /// It has stopped failing, and nothing shows that it works again.
    #[default]
    Quiet,
    Healed,
}

impl Incident {
    pub fn has(&self, destination: &Destination) -> bool {
        self.destinations.iter().any(|own| own.is(destination))
    }
}

impl Destination {
    /// A Service has several addresses.
    pub fn is(&self, other: &Self) -> bool {
        match (&self.service, &other.service) {
            (Some(own), Some(other)) => own == other,
            _ => self.address == other.address,
        }
    }
}

impl Phrase for Destination {
    fn add_to(&self, text: &mut Text) {
        match &self.service {
            Some(name) => text!("{name}").add_to(text),
            None => text!("{}", self.address).add_to(text),
        }
    }
}
