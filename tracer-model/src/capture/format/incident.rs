//! The record that a monitor adds to a journey which it has kept.

use std::net::{IpAddr, SocketAddr};

use super::sentences;
use crate::record::{Destination, Incident, IncidentState};
use crate::text::{HostName, Id, ServiceName, Term, Text};

encoded_as! {
    #[serde(default)]
    struct Incident {
        id: Id,
        node: HostName,
        cause: Term,
        #[serde(with = "sentences")]
        summary: Text,
        is_decisive: bool,
        is_of_dns: bool,
        destinations: Vec<Destination>,
        has_more: bool,
        backends: Vec<SocketAddr>,
        first_unix_ms: u64,
        last_unix_ms: u64,
        count: u64,
        state: IncidentState,
    }

    struct Destination {
        service: Option<ServiceName>,
        address: IpAddr,
    }
}
