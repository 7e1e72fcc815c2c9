//! Carries out a plan. The order of its steps is what lets a witness's silence count as loss.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tracer_diagnose::report::Report;
use tracer_model::text::count;

use super::campaign::{Campaign, Errand, Outcomes, Watchers};
use super::conversation::Transport;
use super::plan::{Mode, Plan, Question};
use super::spool::Spool;
use super::{conclusion, history};
use crate::fleet::absence::Absence;
use crate::fleet::api::{Agents, Cluster, Exec};
use crate::fleet::install::Installation;
use crate::fleet::progress::say;
use crate::fleet::protocol::{Order, Tracing};
use crate::interrupt::Interrupt;

pub struct Inquiry {
    pub plan: Plan,
    spool: Spool,
}

/// What came back from the nodes.
pub(super) struct Harvest {
    pub answers: Outcomes,
    pub witnesses: Outcomes,
}

impl Inquiry {
    /// The captures are kept if `write` names a directory.
    pub fn new(plan: Plan, write: Option<&Path>) -> Result<Self> {
        let spool = Spool::new(write, plan.clients.len() + plan.witnesses.len())?;
        Ok(Self { plan, spool })
    }

    pub async fn run(
        &self,
        cluster: &Cluster,
        installation: &Installation,
        interrupt: &Interrupt,
    ) -> Result<Report> {
        let Self { plan, spool } = self;
        let agents = cluster.agents(installation, &plan.nodes).await?;
        let exec = Exec::new(cluster, &installation.namespace);
        let campaign = Campaign::new(&exec, spool, interrupt, plan.limits);
        let harvest = match &plan.mode {
            Mode::Probe(question, _, tracing, _) => {
                probe(plan, question, *tracing, &campaign, agents).await
            }
            Mode::Watch(.., duration) => watch(plan, *duration, &campaign, agents, interrupt).await,
            Mode::Doctor | Mode::Recall => {
                let errands = errands(&plan.clients, &agents, |node| plan.main_order(node));
                let nobody = Watchers::default();
                Harvest {
                    answers: campaign.ask("reading", &errands, &nobody).await,
                    witnesses: Outcomes::new(),
                }
            }
        };
        conclusion::require_an_answer(&harvest.answers, &installation.namespace)?;
        match plan.mode {
            Mode::Recall => history::report(harvest.answers),
            _ => conclusion::report(plan, harvest),
        }
    }
}

async fn probe(
    plan: &Plan,
    question: &Question,
    tracing: Tracing,
    campaign: &Campaign<'_, impl Transport>,
    mut agents: Agents,
) -> Harvest {
    let order = |node: &str| plan.witness_order(node, question, tracing);
    let watchers = campaign
        .arm(&errands(&plan.witnesses, &agents, order))
        .await;
    for (node, outcome) in &watchers.ended {
        // Without eBPF a node cannot watch but can still probe. Other failures would only recur.
        if let Err(absence) = outcome
            && !matches!(absence, Absence::Failed(_))
        {
            agents.insert(node.clone(), Err(absence.clone()));
        }
    }
    let errands = errands(&plan.clients, &agents, |node| plan.main_order(node));
    let answers = campaign.ask("probing from", &errands, &watchers).await;
    let mut witnesses = campaign.disarm(watchers).await;
    for outcome in witnesses.values_mut() {
        if outcome.as_ref().is_ok_and(|testimony| testimony.is_full) {
            let why = "it saw too much traffic to watch to the end";
            *outcome = Err(Absence::Failed(why.to_owned()));
        }
    }
    Harvest { answers, witnesses }
}

async fn watch(
    plan: &Plan,
    duration: Option<Duration>,
    campaign: &Campaign<'_, impl Transport>,
    agents: Agents,
    interrupt: &Interrupt,
) -> Harvest {
    let errands = errands(plan.involved(), &agents, |node| plan.main_order(node));
    let mut watchers = campaign.arm(&errands).await;
    if watchers.count() > 0 {
        let until = duration.map_or("until Ctrl-C".to_owned(), |time| {
            format!("for {}", humantime::format_duration(time))
        });
        let nodes = count(watchers.count(), "node");
        say(&format!("watching {} on {nodes}, {until}", plan.label()));
        let end = tokio::time::timeout(duration.unwrap_or(Duration::MAX), watchers.outlast());
        interrupt.unless(end).await;
    }
    Harvest {
        answers: campaign.disarm(watchers).await,
        witnesses: Outcomes::new(),
    }
}

fn errands<'a>(
    nodes: impl IntoIterator<Item = &'a String>,
    agents: &Agents,
    order: impl Fn(&str) -> Order,
) -> Vec<Errand> {
    let errand = |node: &String| Errand {
        agent: agents.get(node).cloned().unwrap_or(Err(Absence::NoAgent)),
        order: order(node),
    };
    nodes.into_iter().map(errand).collect()
}
