//! Reads the node again during a watch: after a failure, or when pods or backends come and go.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::Instant;
use tracer_model::net::Protocol;
use tracer_model::node::Node;
use tracer_model::record::Scope;
use tracer_model::text::{Quote, text};
use tracer_node::cilium::have_backends_changed;
use tracer_node::platform::Connection;
use tracer_node::platform::abi::{NETLINK_ROUTE, RTNLGRP_LINK};
use tracer_node::survey::{Focus, Survey};

use super::local_services::LocalServices;
use super::session::Session;
use super::watch::TICK;

const MIN_SURVEY_GAP: Duration = Duration::from_secs(1);
/// Reading the node again may take at most this share of the time.
const SURVEY_SHARE: u32 = 10;

/// A watch of every Service also reads it by the clock, as nothing announces a new one.
const MIN_ROUTINE_GAP: Duration = Duration::from_secs(10);
const ROUTINE_SHARE: u32 = 200;
/// On most nodes some pod is always failing to reach some Service, so such a watch takes less.
const RESTFUL_SHARE: u32 = 50;
const MAX_RESTFUL_GAP: Duration = Duration::from_secs(5);

pub struct Resurvey {
    routine_from: Instant,
    local_services: LocalServices,
    link_changes: Connection,
    is_wanted: bool,
    has_failed: bool,
    allowed_from: Instant,
    backends_checked: Instant,
    running: Option<(Instant, JoinHandle<Result<Survey>>)>,
}

impl Resurvey {
    pub fn new() -> std::io::Result<Self> {
        let link_changes = Connection::open(NETLINK_ROUTE)?;
        link_changes.socket().add_membership(RTNLGRP_LINK)?;
        Ok(Self {
            link_changes,
            is_wanted: false,
            routine_from: Instant::now() + MIN_ROUTINE_GAP,
            local_services: LocalServices::new(),
            has_failed: false,
            allowed_from: Instant::now(),
            backends_checked: Instant::now(),
            running: None,
        })
    }

    pub async fn poll(&mut self, session: &mut Session, scope: &Scope) -> Option<Survey> {
        let is_of_every_service = scope.is_broad();
        self.notice_links();
        if let Some((started, task)) = self.running.take_if(|(_, task)| task.is_finished()) {
            let (now, took) = (Instant::now(), started.elapsed().saturating_sub(TICK));
            let restful = is_of_every_service.then(|| (took * RESTFUL_SHARE).min(MAX_RESTFUL_GAP));
            self.allowed_from = now
                + MIN_SURVEY_GAP
                    .max(took * SURVEY_SHARE)
                    .max(restful.unwrap_or_default());
            self.routine_from = now + MIN_ROUTINE_GAP.max(took * ROUTINE_SHARE);
            let outcome = task.await.ok()?;
            if let Err(error) = &outcome
                && !std::mem::replace(&mut self.has_failed, true)
            {
                session.note(text!(
                    "Pods that came during the watch may be left out: {}.",
                    Quote::of(error)
                ));
            }
            return outcome.ok();
        }
        if self.running.is_some() {
            return None;
        }
        self.notice_backends(&session.survey, scope);

        if is_of_every_service {
            self.is_wanted |= Instant::now() >= self.routine_from;
            if let Some(addresses) = self.local_services.poll(session).await {
                (session.focus.interest.addresses, self.is_wanted) = (addresses, true);
            }
        }
        if (self.is_wanted || session.analysis.wants_survey())
            && Instant::now() >= self.allowed_from
        {
            let mut focus = Focus {
                flows: session.analysis.flows_in_question(),
                ..session.focus.clone()
            };
            if is_of_every_service {
                for server in session.analysis.servers_in_question() {
                    focus.interest.addresses.push(server.ip());
                    focus.interest.node_ports.push(server.port());
                }
            }
            self.is_wanted = false;
            self.running = Some((Instant::now(), spawn_blocking(move || Survey::take(&focus))));
        }
        None
    }

    fn notice_links(&mut self) {
        let mut have_changed = false;
        while let change = self.link_changes.receive(libc::MSG_DONTWAIT)
            && change.map_or_else(
                |error| error.raw_os_error() == Some(libc::ENOBUFS),
                |_| true,
            )
        {
            have_changed = true;
        }
        if have_changed && !self.is_wanted {
            // A new pod's link comes before its address and its process.
            self.allowed_from = self.allowed_from.max(Instant::now() + MIN_SURVEY_GAP / 2);
        }
        self.is_wanted |= have_changed;
    }

    /// Nothing announces a change to a map.
    fn notice_backends(&mut self, survey: &Survey, scope: &Scope) {
        if self.backends_checked.elapsed() >= MIN_SURVEY_GAP {
            self.backends_checked = Instant::now();
            let ports = datapath_ports(scope, &survey.node);
            self.is_wanted |=
                !ports.is_empty() && have_backends_changed(&survey.node, &survey.root, &ports);
        }
    }
}

/// The watched Service ports that an eBPF datapath serves.
pub fn datapath_ports(scope: &Scope, node: &Node) -> Vec<(Protocol, SocketAddr)> {
    let ports = node
        .ebpf_datapath
        .iter()
        .flat_map(|datapath| datapath.ports.iter().flatten());
    let ports = ports.map(|port| (port.protocol, port.address));
    ports
        .filter(|(protocol, address)| {
            scope.names(*protocol, *address) && !address.ip().is_unspecified()
        })
        .collect()
}
