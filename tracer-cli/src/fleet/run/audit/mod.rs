//! Holds the nodes to the API. This is all of `check`, and follows the agents' own answers in
//! `dns`, `service` and `doctor`.
//!
//! A cluster never stands still, so no one reading is believed. Whatever seems wrong is looked at
//! again, in the API and on the node, and counts only if it is still so.

mod comparing;
mod dry_run;
mod explaining;
mod ring;
mod sweeping;
mod tracing;
mod trials;

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use comparing::Reading;
pub use dry_run::dry_run;
use ring::Ring;
use tracer_model::record::{Method, Origin};
use tracer_model::text::{HostName, Quote, ServiceName, text};
use trials::{Planner, Scope};

use super::absences::require_an_answer;
use super::captures::Gathered;
use super::dispatcher::Dispatcher;
use super::plan::Plan;
use crate::fleet::api::{Agents, Cluster};
use crate::fleet::intent::{Intent, Service};
use crate::fleet::transport::Transport;
use crate::interrupt::Interrupt;

pub struct Audit<'a, T> {
    cluster: &'a Cluster,
    plan: &'a Plan,
    dispatcher: &'a Dispatcher<'a, T>,
    agents: Agents,
    interrupt: &'a Interrupt,
    gathered: Gathered,
    /// The latest reading of the API.
    intent: Intent,
    /// The Services that differed between any two.
    changed: HashSet<ServiceName>,
    readings: BTreeMap<HostName, Reading>,
}

impl<'a, T: Transport> Audit<'a, T> {
    pub fn new(
        cluster: &'a Cluster,
        plan: &'a Plan,
        dispatcher: &'a Dispatcher<'a, T>,
        agents: Agents,
        interrupt: &'a Interrupt,
        gathered: Gathered,
    ) -> Self {
        let (intent, changed, readings) = Default::default();
        Self {
            cluster,
            plan,
            dispatcher,
            agents,
            interrupt,
            gathered,
            intent,
            changed,
            readings,
        }
    }

    /// `namespace` is the agents'.
    pub async fn check(mut self, namespace: &str) -> Result<Gathered> {
        self.read_the_api().await?;
        trials::require_services(&self.intent, &self.plan.request.namespaces)?;
        let inspected = self.inspect(self.plan.clients.iter());
        let (readings, empty) = tokio::join!(inspected, self.explain_emptiness());
        self.gathered.facts.empty = empty;
        require_an_answer(&readings, namespace)?;
        self.gathered.add_absences(&readings);
        self.compare(readings).await;
        self.explain_backends().await;
        self.try_out(Scope::Everything, self.plan.request.max_probes)
            .await;
        Ok(self.gathered)
    }

    /// The agents have answered, and their answers stand whatever becomes of this.
    pub async fn complete(mut self) -> Gathered {
        let (plan, question) = (self.plan, &self.plan.request.question);
        let is_a_probe = matches!(question.method, Method::Probe(_));
        if question.method == Method::Recall {
            return self.gathered;
        }
        if question.is_about_the_node() || plan.destination.service.is_some() {
            match self.read_the_api().await {
                Ok(()) if is_a_probe => {
                    let absent =
                        Vec::from_iter(self.gathered.facts.absent.iter().map(|it| &it.name));
                    let readings = self
                        .inspect(plan.involved().filter(|it| !absent.contains(it)))
                        .await;
                    self.compare(readings).await;
                }
                Ok(()) => {}
                Err(error) => self.note_failure("The nodes were not held to the API", &error),
            }
            self.explain_backends().await;
        }
        if !question.is_about_the_node() {
            self.rule_on_the_answers().await;
        }
        let is_for_anyone = !matches!(question.origin, Origin::Pod(_));
        if is_a_probe
            && is_for_anyone
            && plan.destination.has_outer_addresses
            && !question.is_about_dns()
        {
            self.try_out(
                Scope::Outside(&plan.destination),
                plan.probes_from_outside(),
            )
            .await;
        }
        self.record_ports(plan.destination.service.iter());
        self.gathered
    }

    async fn try_out(&mut self, scope: Scope<'_>, max_probes: usize) {
        let nodes = self.readings.keys().filter_map(|name| self.plan.node(name));
        let planner = Planner {
            ring: Ring::new(nodes.collect()),
            services: self.services().collect(),
            readings: &self.readings,
            facts: &self.gathered.facts,
        };
        let planned = planner.plan(scope, max_probes / 2);
        self.sweep_and_trace(planned, max_probes).await;
    }

    async fn read_the_api(&mut self) -> Result<()> {
        let is_of_all = self.plan.request.question.is_about_all_services();
        let only = self
            .plan
            .destination
            .service
            .as_ref()
            .filter(|_| !is_of_all);
        let latest = self
            .interrupt
            .unless(self.cluster.intent(only))
            .await
            .context("interrupted")??;
        if !self.intent.services.is_empty() {
            let is_as_it_was = |it: &&Service| {
                self.intent
                    .named(&it.name)
                    .is_some_and(|earlier| earlier.ports == it.ports)
            };
            let changed = latest.services.iter().filter(|it| !is_as_it_was(it));
            self.changed
                .extend(changed.map(|service| service.name.clone()));
        }
        self.intent = latest;
        Ok(())
    }

    /// Returns whether it could. The earlier reading stays if not.
    async fn read_the_api_again(&mut self) -> bool {
        let outcome = self.read_the_api().await;
        outcome
            .map_err(|error| self.note_failure("The API could not be read again", &error))
            .is_ok()
    }

    /// Those that were asked about.
    fn services(&self) -> impl Iterator<Item = &Service> {
        trials::within(&self.intent, &self.plan.request.namespaces)
    }

    fn note_failure(&mut self, what: &'static str, error: &anyhow::Error) {
        if !self.interrupt.has_come() {
            self.gathered
                .notes
                .push(text!("{what}: {}.", Quote::of(error)));
        }
    }
}
