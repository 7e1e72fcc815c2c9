//! A fault that monitor mode has met, as `--recent` and the agent's log tell it.

use std::time::{Duration, UNIX_EPOCH};

use humantime::format_rfc3339_seconds;
use schemars::JsonSchema;
use serde::Serialize;
use tracer_model::record::{Incident, IncidentState};
use tracer_model::text::{HostName, Id, Redact, ServiceName, Term, Text, count, text};

#[derive(Clone, Debug, Serialize, JsonSchema, Redact)]
pub struct IncidentReport {
    /// The same in each of the log's lines about it.
    pub id: Id,
    pub state: IncidentState,
    pub cause: Term,
    /// `DNS`, a Service, an address or a number of Services.
    pub subject: Text,
    /// The Service that it broke, if that is just one and the node knows its name.
    pub service: Option<ServiceName>,
    pub services: Vec<ServiceName>,
    /// Those that saw it.
    pub nodes: Vec<HostName>,
    /// When the first and the last failed request began, in RFC 3339.
    pub first: Term,
    pub last: Term,
    /// How many requests failed.
    pub count: u64,
    pub summary: Text,
    /// The index of its finding, which one that has healed lacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finding: Option<usize>,
    /// The index of an exchange that shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exchange: Option<usize>,
}

impl IncidentReport {
    pub fn of(incident: &Incident) -> Self {
        let destinations = &incident.destinations[..];
        let services = Vec::from_iter(destinations.iter().filter_map(|it| it.service.clone()));
        Self {
            id: incident.id.clone(),
            state: incident.state,
            cause: incident.cause.clone(),
            subject: match destinations {
                _ if incident.is_of_dns => text!("DNS"),
                [only] => text!("{only}"),
                _ => text!(
                    "{}{}",
                    incident.has_more.then_some("over "),
                    count(destinations.len(), "Service")
                ),
            },
            service: services
                .first()
                .filter(|_| destinations.len() == 1)
                .cloned(),
            services,
            nodes: vec![incident.node.clone()],
            first: timestamp(incident.first_unix_ms / 1000),
            last: timestamp(incident.last_unix_ms / 1000),
            count: incident.count,
            summary: incident.summary.clone(),
            finding: None,
            exchange: None,
        }
    }
}

/// The formatter has no room for a year past 9999, which only a damaged capture has.
pub fn timestamp(unix_seconds: u64) -> Term {
    match unix_seconds {
        ..253_402_300_800 => format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(unix_seconds))
            .to_string()
            .into(),
        _ => "an unknown time".into(),
    }
}
