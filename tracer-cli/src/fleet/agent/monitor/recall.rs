//! Answers `--recent` from the journal.

use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tracer_model::capture::{Recording, Writer};
use tracer_model::record::{Destination, Incident, IncidentState, Record, Topic};

use super::journal::Journal;
use crate::fleet::agent::gzip_pipe::GzipPipe;
use crate::fleet::agent::uplink::Uplink;
use crate::fleet::protocol::Message;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recall {
    /// By the node's own clock.
    pub since: Option<Duration>,
    /// With none, all.
    pub namespaces: Vec<String>,
    /// Those of the Service in question that are on this node.
    pub endpoints: Vec<SocketAddr>,
}

impl Recall {
    /// Sends a capture for each incident that bears on `topic`.
    pub(in crate::fleet::agent) fn carry_out(&self, topic: &Topic, uplink: &Uplink) -> Result<()> {
        let (list, now) = (Journal::list()?, UNIX_EPOCH.elapsed()?);
        let from_ms = self
            .since
            .map_or(0, |since| now.saturating_sub(since).as_millis() as u64);
        let whole_from_ms = from_ms
            .max(list.started_unix_ms)
            .max(list.forgotten_until_ms);
        uplink.send(Message::MonitoringSince(
            UNIX_EPOCH + Duration::from_millis(whole_from_ms),
        ));
        for incident in list.incidents {
            let is_recent =
                incident.last_unix_ms >= from_ms || incident.state == IncidentState::Failing;
            if is_recent && self.is_about(&incident, topic) {
                send(incident, uplink)?;
            }
        }
        Ok(())
    }

    fn is_about(&self, incident: &Incident, topic: &Topic) -> bool {
        let is_meant = |Destination { service, address }: &Destination| match topic {
            Topic::Dns { .. } => incident.is_of_dns,
            Topic::Service { name, ports, .. } => {
                let is_at_its_pod = service.is_none()
                    && incident
                        .backends
                        .iter()
                        .any(|it| self.endpoints.contains(it));
                is_at_its_pod
                    || (service.is_some() && service == name)
                    || ports.iter().any(|(_, it)| it.ip() == *address)
            }
            Topic::Traffic { .. } | Topic::Node | Topic::Cluster => {
                let namespace = service.as_ref().and_then(|name| name.split('/').next());
                let is_within =
                    |own| self.namespaces.is_empty() || self.namespaces.iter().any(|it| it == own);
                incident.is_of_dns || namespace.is_none_or(is_within)
            }
        };
        incident.destinations.iter().any(is_meant)
            || (incident.has_more && !matches!(topic, Topic::Dns { .. }))
    }
}

fn send(incident: Incident, uplink: &Uplink) -> Result<()> {
    let mut records = Vec::new();
    // The monitor may drop a journey at any moment.
    if Journal::journey(&incident.id)
        .play(|record| records.push(record))
        .is_err()
    {
        records = vec![Record::End { time_ns: 0 }];
    }
    records.insert(0, Record::Incident(incident.into()));
    let pipe = GzipPipe::to(uplink.capture())?;
    let mut writer = Writer::create(&pipe.path())?;
    records.iter().try_for_each(|record| writer.write(record))?;
    writer.close()?;
    Ok(pipe.finish()?)
}
