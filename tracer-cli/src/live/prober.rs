//! Sends probes, and records what each one's socket got.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracer_diagnose::journey::{Exchange, Outcome};
use tracer_model::net::Protocol;
use tracer_model::record::{Probe, ProbeId, Record, Response, Role};
use tracer_model::text::{count, text};
use tracer_node::kernel::now_ns;
use tracer_node::probe::{Opened, ProbePlan};

use super::in_flight::InFlight;
use super::session::Session;

const POLL: Duration = Duration::from_millis(5);
/// Once one probe has shown a fault, the rest are not worth a time-out.
const STRAGGLER_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// All at once, and no waiting for the rest after a failure.
    UntilFailure,
    /// All at once, and each to its end.
    Together,
    /// This far apart, and each to its end. An interrupt cancels those not yet sent.
    Repeating(Duration),
}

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
        let (mut waiting, mut in_flight, mut tasks) = (
            VecDeque::from(plans),
            Vec::<InFlight>::new(),
            JoinSet::new(),
        );
        let (mut next_launch, mut give_up) = (Instant::now(), None);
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
                let batch = waiting
                    .drain(
                        ..if gap.is_zero() {
                            waiting.len().min(64)
                        } else {
                            1
                        },
                    )
                    .collect();
                in_flight.extend(self.launch(batch, &mut tasks)?);
                next_launch += gap.max(Duration::from_millis(1));
            }
            // Read before the sockets and the ring are, so that a stall here is no time-out.
            let now_ns = now_ns();
            let finished = tokio::select! {
                Some(Ok(finished)) = tasks.join_next() => Some(finished),
                () = sleep(POLL) => None,
            };
            self.drain();
            let more = std::iter::from_fn(|| tasks.try_join_next()).flatten();
            for (id, response) in finished.into_iter().chain(more) {
                if let Some(probe) = in_flight.iter_mut().find(|probe| probe.id == id) {
                    probe.response = Some(response);
                }
            }
            let is_over = |probe: &mut InFlight| {
                let exchange = self.analysis.probe(probe.id);
                exchange.is_none_or(|exchange| probe.is_over(&exchange, &self.survey.node, now_ns))
            };
            let ended: Vec<_> = in_flight.extract_if(.., is_over).collect();
            for InFlight {
                id, task, response, ..
            } in ended
            {
                task.abort();
                let response = response.unwrap_or(Response::Silence);
                self.record(Record::Response {
                    probe: id,
                    response,
                });
                if pace == Pace::UntilFailure
                    && self
                        .outcome_of(id)
                        .is_some_and(|outcome| outcome.is_final() && !outcome.is_success())
                {
                    give_up.get_or_insert(Instant::now() + STRAGGLER_WAIT);
                }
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

    fn launch(
        &mut self,
        plans: Vec<ProbePlan>,
        tasks: &mut JoinSet<(ProbeId, Response)>,
    ) -> Result<Vec<InFlight>> {
        let mut opened = Vec::new();
        for plan in plans {
            let plan = plan.with_query(|query| query.id = Some(fastrand::u16(..)));
            match Opened::for_plan(&plan) {
                Ok(socket) => opened.push((plan, socket)),
                // Raw sockets need CAP_NET_RAW; the report then lists full-size packets as untested.
                Err(_) if plan.protocol() == Protocol::Icmp => {}
                Err(error) => {
                    return Err(error)
                        .with_context(|| format!("cannot open a socket in {}", plan.source.name));
                }
            }
        }
        self.trace_rules_for(&opened);
        let mut in_flight = Vec::new();
        for (plan, socket) in opened {
            let nowhere = SocketAddr::new(unspecified_like(plan.server.ip()), 0);
            let id = self.announce(
                &plan,
                socket.as_ref().map_or(nowhere, |socket| socket.client),
            )?;
            let timeout = plan.timeout;
            let is_patient =
                self.tracer.is_some() && (plan.role == Role::Main || timeout >= self.timeout);
            let task = tasks.spawn(async move {
                match socket {
                    Ok(socket) => (id, socket.run(plan).await),
                    Err(error) => (
                        id,
                        Response::Failed {
                            errno: error.raw_os_error().unwrap_or(libc::EIO),
                        },
                    ),
                }
            });
            in_flight.push(InFlight {
                id,
                task,
                launched_ns: now_ns(),
                timeout,
                is_patient,
                fate_seen_ns: None,
                response: None,
            });
        }
        Ok(in_flight)
    }

    fn trace_rules_for(&mut self, opened: &[(ProbePlan, std::io::Result<Opened>)]) {
        let node = &self.survey.node;
        let ports: Vec<_> = opened
            .iter()
            .filter_map(|(_, socket)| Some(socket.as_ref().ok()?.client.port()))
            .collect();
        let servers = opened.iter().flat_map(|(plan, _)| {
            node.endpoints(plan.protocol(), plan.server)
                .iter()
                .chain([&plan.server])
        });
        let servers: std::collections::BTreeSet<_> = servers.collect();
        let server_ports: std::collections::BTreeSet<_> =
            servers.iter().map(|server| server.port()).collect();
        let server_pods = servers
            .iter()
            .filter_map(|server| Some(node.pod_at(server.ip())?.id));
        let namespaces = opened
            .iter()
            .map(|(plan, _)| plan.source.netns.id)
            .chain(server_pods)
            .chain([node.host.id]);
        self.rules.cover(
            &self.survey,
            namespaces,
            &ports,
            &Vec::from_iter(server_ports),
        );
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
            in_cluster_domain: plan
                .source
                .resolv_conf
                .as_ref()
                .is_some_and(|file| file.cluster_domain().is_some()),
            parent: plan.parent,
            kind: plan.kind.clone(),
            client,
            server: plan.server,
        }));
        Ok(id)
    }
}

fn unspecified_like(address: IpAddr) -> IpAddr {
    if address.is_ipv4() {
        [0u8; 4].into()
    } else {
        [0u8; 16].into()
    }
}
