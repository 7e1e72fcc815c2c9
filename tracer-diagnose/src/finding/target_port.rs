//! Whether a closed port is the Service's mistake or the server's, and which port to set.

use std::net::SocketAddr;

use tracer_model::node::Namespace;
use tracer_model::record::ClosedPort;
use tracer_model::text::{HostName, ServiceName, Text, list, sorted_set, text};

use super::{Cause, Finding, Subject, advice};
use crate::evidence::Case;

pub struct TargetPort<'a> {
    service: &'a ServiceName,
    pod: Option<&'a HostName>,
    closed: u16,
    /// Those that take requests, and that the Service has no other use for.
    open: Vec<u16>,
    declared: &'a [u16],
    is_served_elsewhere: bool,
}

impl<'a> TargetPort<'a> {
    pub fn of(closed: &'a ClosedPort) -> Option<Self> {
        let first = closed.endpoints.first()?;
        Some(Self {
            service: &closed.service,
            pod: first.pod.as_ref(),
            closed: first.address.port(),
            open: closed.open.clone(),
            declared: &closed.declared,
            is_served_elsewhere: closed.others > 0,
        })
    }

    /// By the node alone. A node's own ports and a proxy's say nothing of the application's.
    pub fn as_seen(
        case: &Case,
        service: &'a ServiceName,
        here: &'a Namespace,
        backend: SocketAddr,
    ) -> Self {
        let (node, protocol) = (case.node, case.exchange.protocol);
        let pod = Some(here).filter(|it| it.id != node.host.id);
        let used = node
            .service_ports_at(case.exchange.server.ip())
            .flat_map(|port| &port.endpoints);
        let used = sorted_set(used.map(SocketAddr::port));
        let sockets = pod.filter(|it| it.rules.redirects().is_none()).into_iter();
        let open = sockets
            .flat_map(|it| it.sockets.iter().flatten())
            .filter(|socket| {
                socket.protocol == protocol && socket.peer.is_none() && socket.takes(backend.ip())
            });
        let open = sorted_set(open.map(|socket| socket.local.port()));
        let siblings = node.endpoints(protocol, case.exchange.server);
        Self {
            service,
            pod: pod.map(|pod| &pod.name),
            closed: backend.port(),
            open: open.difference(&used).copied().collect(),
            declared: &[],
            is_served_elsewhere: (case.others.iter())
                .any(|other| siblings.contains(&other.backend()) && case.succeeded(other)),
        }
    }

    pub fn advice(&self) -> Text {
        let (closed, service) = (self.closed, advice::describe_service(Some(self.service)));
        let logs = self.pod.map_or_else(|| service.clone(), advice::logs);
        let declared = Vec::from_iter(self.open.iter().filter(|port| self.declared.contains(port)));
        match (&self.open[..], &declared[..]) {
            _ if self.is_served_elsewhere => text!(
                "The Service's other pods listen on {closed}, so find out why this one's server is down. Next: {logs}"
            ),
            (_, [meant]) if !self.declared.contains(&closed) => text!(
                "Set the Service's targetPort to {meant}, which the pod declares and listens on, in place of {closed}. Next: {service}"
            ),
            ([only], _) => text!(
                "Set the Service's targetPort to {only}, the one port that is open there, unless a server \
                 should be on {closed} and is down. Next: {service}"
            ),
            ([], _) => text!(
                "Find out why the server is down, or set the Service's targetPort to its port. Next: {logs}"
            ),
            (several, _) => text!(
                "Set the Service's targetPort to the one that is meant of {}, unless a server should be \
                 on {closed} and is down. Next: {service}",
                list(several)
            ),
        }
    }
}

pub fn owners(closed: &ClosedPort) -> Text {
    list(closed.endpoints.iter().map(|it| {
        it.pod
            .as_ref()
            .map_or(text!("{}", it.address.ip()), Text::from)
    }))
}

/// One that rests on the sockets in a Service's pods.
pub fn at_the_endpoint(
    closed: &ClosedPort,
    cause: &'static Cause,
    summary: Text,
) -> Option<Finding> {
    let first = closed.endpoints.first()?;
    let mut finding =
        Finding::of_service(&closed.service, cause, summary).about(Subject::Port(first.address));
    (finding.place.node, finding.place.pod) =
        (first.node.clone().unwrap_or_default(), first.pod.clone());
    Some(finding)
}
