//! Sends probes, and records what each one's socket got.

use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep};
use tracer_diagnose::journey::{Exchange, Outcome};
use tracer_model::net::Protocol;
use tracer_model::record::{Probe, ProbeId, Record, Response, Role};
use tracer_model::text::{count, text};
use tracer_node::kernel::now_ns;
use tracer_node::probe::{News, Opened, ProbePlan};

use super::in_flight::{InFlight, Sender};
use super::session::Session;
use crate::status_line::StatusLine;

const POLL: Duration = Duration::from_millis(5);
/// Once one probe has shown a fault, the rest are not worth a time-out.
const STRAGGLER_WAIT: Duration = Duration::from_millis(100);
/// A shorter wait needs no explaining.
const NOTICEABLE: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// All at once, and no waiting for the rest after a failure.
    UntilFailure,
    /// All at once, and each to its end.
    Together,
    /// This far apart, and each to its end. An interrupt cancels those not yet sent.
    Repeating(Duration),
}

/// The plans that share a socket, and that socket or the reason why there is none.
type Launch = (Vec<ProbePlan>, Result<Opened, Response>);

impl Session {
    /// Returns the exchanges that came to an end, in the order of `plans`.
    pub(super) async fn send(
        &mut self,
        mut plans: Vec<ProbePlan>,
        pace: Pace,
    ) -> Result<Vec<Exchange>> {
        let first_id = self.next_probe;
        let granted = self.budget.spend(plans.len());
        if granted < plans.len() {
            plans.truncate(granted);
            self.note(text!(
                "Probing stopped at this node's share of --max-probes."
            ));
        }
        let (mut waiting, mut in_flight) = (VecDeque::from(plans), Vec::<InFlight>::new());
        let (sender, mut news) = unbounded_channel();
        let (start, mut status) = (Instant::now(), StatusLine::new());
        let (mut next_launch, mut give_up) = (start, None);
        while (!waiting.is_empty() || !in_flight.is_empty())
            && give_up.is_none_or(|time| Instant::now() < time)
        {
            if matches!(pace, Pace::Repeating(_))
                && !waiting.is_empty()
                && self.interrupt.has_come()
            {
                let unsent = count(std::mem::take(&mut waiting).len(), "repeat");
                self.note(text!("The run was interrupted, with {unsent} not sent."));
            }
            if !waiting.is_empty() && Instant::now() >= next_launch {
                let gap = if let Pace::Repeating(gap) = pace {
                    gap
                } else {
                    Duration::ZERO
                };
                let batch = waiting.drain(
                    ..if gap.is_zero() {
                        waiting.len().min(64)
                    } else {
                        1
                    },
                );
                in_flight.extend(self.launch(batch.collect(), in_flight.is_empty(), &sender)?);
                next_launch += gap.max(Duration::from_millis(1));
            }
            // Read before the sockets and the ring are, so that a stall here is no time-out.
            let now_ns = now_ns();
            let first = tokio::select! {
                Some(first) = news.recv() => Some(first),
                () = sleep(POLL) => None,
            };
            self.drain();
            for news in first
                .into_iter()
                .chain(std::iter::from_fn(|| news.try_recv().ok()))
            {
                if let Some(probe) = in_flight.iter_mut().find(|probe| probe.id == news.probe) {
                    probe.news = Some(news);
                }
            }
            let is_over =
                |probe: &mut InFlight| probe.is_over(&self.analysis, &self.survey.node, now_ns);
            for probe in Vec::from_iter(in_flight.extract_if(.., is_over)) {
                let id = probe.id;
                self.record(probe.into_record());
                let has_failed = |outcome: Outcome| outcome.is_final() && !outcome.is_success();
                if pace == Pace::UntilFailure && self.outcome_of(id).is_some_and(has_failed) {
                    give_up.get_or_insert(Instant::now() + STRAGGLER_WAIT);
                }
            }
            if status.is_live && start.elapsed() >= NOTICEABLE {
                let oldest = in_flight.first().filter(|_| waiting.is_empty());
                let what = oldest.map_or(
                    format!("{} to send", count(waiting.len(), "probe")),
                    InFlight::awaited,
                );
                status.show(&format!("{} s: {what}", start.elapsed().as_secs()));
            }
        }
        let exchanges = (first_id..self.next_probe).filter_map(|id| self.analysis.probe(id));
        Ok(exchanges
            .filter(|exchange| exchange.response.is_some())
            .collect())
    }

    fn outcome_of(&self, id: ProbeId) -> Option<Outcome> {
        Some(self.analysis.probe(id)?.fate(&self.survey.node).outcome)
    }

    /// It `is_alone` if no other probe is open.
    fn launch(
        &mut self,
        plans: Vec<ProbePlan>,
        is_alone: bool,
        news: &UnboundedSender<News>,
    ) -> Result<Vec<InFlight>> {
        let mut launches = Vec::<Launch>::new();
        let mut id = fastrand::u16(..);
        for plan in plans {
            // Never the same twice on one socket.
            id = id.wrapping_add(fastrand::u16(1..u16::MAX));
            let plan = plan.with_query(|query| query.id = Some(id));
            if let Some((sharers, _)) = launches.last_mut().filter(|_| plan.joins_the_last) {
                sharers.push(plan);
                continue;
            }
            let has_no_port_yet = launches.iter().all(|(_, socket)| socket.is_err());
            match Opened::for_plan(&plan, is_alone && has_no_port_yet) {
                Ok(socket) => launches.push((vec![plan], socket)),
                // Raw sockets need CAP_NET_RAW; the report then lists full-size packets as untested.
                Err(_) if plan.protocol() == Protocol::Icmp => {}
                Err(error) => {
                    return Err(error)
                        .with_context(|| format!("cannot open a socket in {}", plan.source.name));
                }
            }
        }
        self.trace_rules_for(&launches);
        let mut in_flight = Vec::new();
        for (plans, socket) in launches {
            let client = socket
                .as_ref()
                .map_or(Opened::nowhere(&plans[0]), |socket| socket.client);
            let mut probes = Vec::new();
            for plan in plans {
                probes.push((self.announce(&plan, client)?, plan));
            }
            let sender = match socket {
                Ok(socket) => {
                    Some(tokio::spawn(socket.run(probes.clone(), news.clone())).abort_handle())
                }
                Err(response) => {
                    for (probe, _) in &probes {
                        let (probe, response) = (*probe, response.clone());
                        news.send(News {
                            probe,
                            response,
                            time_ns: now_ns(),
                            is_final: true,
                        })?;
                    }
                    None
                }
            };
            let sender = Rc::new(Sender(sender));
            in_flight.extend(probes.into_iter().map(|(id, plan)| {
                let is_worth_it = plan.role == Role::Main || plan.timeout >= self.timeout;
                InFlight::new(
                    id,
                    plan,
                    sender.clone(),
                    self.tracer.is_some() && is_worth_it,
                )
            }));
        }
        Ok(in_flight)
    }

    fn trace_rules_for(&mut self, launches: &[Launch]) {
        let node = &self.survey.node;
        let sockets = launches
            .iter()
            .filter_map(|(_, socket)| socket.as_ref().ok());
        let mut ports: Vec<_> = sockets.map(|socket| socket.client.port()).collect();
        let plans = launches.iter().map(|(plans, _)| &plans[0]);
        let servers = (plans.clone()).flat_map(|plan| {
            node.endpoints(plan.protocol(), plan.server)
                .iter()
                .chain([&plan.server])
        });
        let servers: BTreeSet<_> = servers.collect();
        let server_ports = Vec::from_iter(BTreeSet::from_iter(
            servers.iter().map(|server| server.port()),
        ));
        // A proxy's or a cache's own port is not ours to know, so its server's has to do.
        let is_cached = self.scope.covers(node.host.id);
        if !self.scope.proxies.is_empty() || is_cached {
            ports.extend(&server_ports);
        }
        let server_pods = servers
            .iter()
            .filter_map(|server| Some(node.pod_at(server.ip())?.id));
        let namespaces = (plans.map(|plan| plan.source.netns.id))
            .chain(server_pods)
            .chain([node.host.id]);
        self.rules
            .cover(&self.survey, namespaces, &ports, &server_ports);
    }

    fn announce(&mut self, plan: &ProbePlan, client: SocketAddr) -> Result<ProbeId> {
        if let Some(tracer) = self.tracer.as_mut().filter(|_| client.port() != 0) {
            tracer
                .following
                .add_client(plan.protocol(), client, plan.kind.query().is_some())
                .context("cannot tell the eBPF programs what to follow")?;
        }
        let name = plan
            .kind
            .query()
            .map(|query| query.name.to_ascii_lowercase());
        self.probed_names.extend(name);
        let id = self.next_probe;
        self.next_probe += 1;
        self.record(Record::Probe(Probe {
            id,
            time_ns: now_ns(),
            role: plan.role,
            source: plan.source.name.clone(),
            netns: plan.source.netns.id,
            picked: plan.source.picked,
            in_cluster_domain: plan.source.is_in_the_cluster_domain(),
            user: plan.source.application().identity.uid(),
            is_a_repeat: plan.is_a_repeat,
            parent: plan.parent,
            kind: plan.kind.clone(),
            client,
            server: plan.server,
        }));
        Ok(id)
    }
}
