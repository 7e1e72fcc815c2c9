//! The probes that keep a check from passing by luck, within limits fit for production.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use anyhow::Result;
use tracer_diagnose::evidence::Case;
use tracer_diagnose::journey::Exchange;
use tracer_model::node::Node;
use tracer_model::record::{Answer, Effort, Query, Response, Role};
use tracer_node::probe::ProbePlan;

use super::prober::Pace;
use super::rare_loss;
use super::session::Session;

const MAX_ENDPOINTS: usize = 8;
/// With this many tries for each, a given endpoint is missed about once in 3,000 runs.
const TRIES_PER_ENDPOINT: usize = 8;

/// The endpoints to cover, mixing those on this node with those elsewhere.
fn endpoints_to_cover(effort: Effort, node: &Node, plan: &ProbePlan) -> Vec<SocketAddr> {
    let all = node.endpoints(plan.protocol(), plan.server).iter().copied();
    let (local, remote): (Vec<_>, Vec<_>) =
        all.partition(|one| node.namespaces().any(|here| here.owns(one.ip())));
    let mut ranked: Vec<_> = local
        .into_iter()
        .enumerate()
        .chain(remote.into_iter().enumerate())
        .collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked
        .into_iter()
        .map(|(_, one)| one)
        .take(if effort.all_endpoints {
            usize::MAX
        } else {
            MAX_ENDPOINTS
        })
        .collect()
}

pub fn direct(effort: Effort, node: &Node, main: &ProbePlan) -> Vec<ProbePlan> {
    endpoints_to_cover(effort, node, main)
        .into_iter()
        .map(|server| ProbePlan {
            role: Role::Endpoint,
            server,
            ..main.clone()
        })
        .collect()
}

/// What a healthy run would send for `mains`, a line each.
pub fn describe(effort: Effort, node: &Node, mains: &[ProbePlan]) -> Vec<String> {
    let line = |plan: &ProbePlan, how: &str| {
        let query = plan
            .kind
            .query()
            .map(|query| format!(" asking {} {}", query.record_type.name(), query.name));
        format!(
            "{} → {}/{}{}{how}",
            plan.source.name,
            plan.server,
            plan.protocol(),
            query.unwrap_or_default()
        )
    };
    let mut lines = Vec::new();
    for main in mains {
        let most = most_tries(effort, node, main) + rare_loss::most_repeats(effort, main, mains);
        lines.push(line(
            main,
            &if most > 1 {
                format!(", up to {most} times")
            } else {
                String::new()
            },
        ));
        lines.extend(
            direct(effort, node, main)
                .iter()
                .map(|direct| line(direct, ", directly")),
        );
    }
    let echoed: BTreeSet<_> = mains
        .iter()
        .flat_map(|main| {
            endpoints_to_cover(effort, node, main)
                .into_iter()
                .map(|one| (&main.source.name, one.ip()))
        })
        .collect();
    lines.extend(
        echoed
            .iter()
            .map(|(source, address)| format!("{source} → {address}, a small and a full-size echo")),
    );
    lines
}

/// How often a probe goes through the Service, at most, to meet every endpoint.
fn most_tries(effort: Effort, node: &Node, plan: &ProbePlan) -> usize {
    match (
        endpoints_to_cover(effort, node, plan).len(),
        node.endpoints(plan.protocol(), plan.server).len(),
    ) {
        (0 | 1, _) => 1,
        // Only a sample is wanted, and any endpoints will do.
        (covered, all) if covered < all => covered,
        (covered, _) => covered * TRIES_PER_ENDPOINT,
    }
}

fn was_sent_as(exchange: &Exchange, plan: &ProbePlan) -> bool {
    let asked = |query: &Query| (query.name.clone(), query.record_type);
    (exchange.role(), exchange.protocol, exchange.server)
        == (Some(plan.role), plan.protocol(), plan.server)
        && exchange.query().map(asked) == plan.kind.query().map(asked)
}

pub fn is_a_try_of(exchange: &Exchange, main: &ProbePlan) -> bool {
    exchange.role() == Some(Role::Main)
        && (exchange.protocol, exchange.server) == (main.protocol(), main.server)
}

pub fn has_failed(exchange: &Exchange, node: &Node) -> bool {
    let is_bad_answer = match &exchange.response {
        Some(Response::Dns(answer)) => Answer::is_server_error(answer.code),
        other => matches!(other, Some(Response::Garbled { .. })),
    };
    let is_strict = exchange
        .probe
        .as_ref()
        .and_then(|probe| probe.kind.query())
        .is_some_and(|query| query.strict);
    !exchange.fate(node).outcome.is_success() || (is_bad_answer && is_strict)
}

impl Session {
    /// Those through the Service come first.
    pub(super) fn failures<'a>(&self, exchanges: &'a [Exchange]) -> Vec<&'a Exchange> {
        let mut failed: Vec<_> = exchanges
            .iter()
            .filter(|exchange| has_failed(exchange, &self.survey.node))
            .collect();
        failed.sort_by_key(|exchange| exchange.role() != Some(Role::Main));
        failed
    }

    pub(super) fn first_failure<'a>(&self, exchanges: &'a [Exchange]) -> Option<&'a Exchange> {
        self.failures(exchanges).first().copied()
    }

    pub(super) fn has_a_main_failed(&self, exchanges: &[Exchange]) -> bool {
        self.first_failure(exchanges)
            .is_some_and(|failure| failure.role() == Some(Role::Main))
    }

    /// Follows the first probes, which `seen` holds, with those to each endpoint and the repeats.
    /// After a failure it sends the controls. Adds to `seen`.
    pub(super) async fn be_thorough(
        &mut self,
        mains: &[ProbePlan],
        effort: Effort,
        seen: &mut Vec<Exchange>,
    ) -> Result<()> {
        let node = self.survey.node.clone();
        // The same proxy would take a probe to an endpoint, and answer in its place.
        let is_diverted = |main: &&ProbePlan| {
            seen.iter().any(|one| {
                one.protocol == main.protocol()
                    && one.role() == Some(Role::Main)
                    && one.proxy_by_the_client(&node).is_some()
            })
        };
        if self.first_failure(seen).is_none() {
            let plans = mains
                .iter()
                .filter(|main| !is_diverted(main))
                .flat_map(|main| direct(effort, &node, main))
                .filter(|plan| !seen.iter().any(|earlier| was_sent_as(earlier, plan)))
                .collect();
            seen.extend(self.send(plans, Pace::UntilFailure).await?);
        }
        // One that fails directly may yet work through the Service, which is what clients use.
        for main in mains {
            self.meet_every_endpoint(main, effort, seen).await?;
        }
        self.repeat(mains, effort, seen).await?;
        match self.first_failure(seen).zip(mains.first()) {
            Some((failure, main)) => self.send_controls(main, failure).await,
            None => Ok(()),
        }
    }

    async fn meet_every_endpoint(
        &mut self,
        main: &ProbePlan,
        effort: Effort,
        seen: &mut Vec<Exchange>,
    ) -> Result<()> {
        let node = self.survey.node.clone();
        let (wanted, most) = (
            endpoints_to_cover(effort, &node, main),
            most_tries(effort, &node, main),
        );
        let is_one_of_these = |exchange: &&Exchange| is_a_try_of(exchange, main);
        let mut tries = 1;
        loop {
            let met: BTreeSet<_> = seen
                .iter()
                .filter(is_one_of_these)
                .map(Exchange::backend)
                .collect();
            let missing = wanted
                .iter()
                .filter(|endpoint| !met.contains(endpoint))
                .count();
            let batch = wanted.len().min(most - tries);
            let has_main_failed = self.has_a_main_failed(seen);
            // A cache or a proxy that takes the Service's address hides which endpoint it uses.
            let is_hidden = seen.iter().filter(is_one_of_these).any(|one| {
                Case::new(one, &node, &node, &[]).is_to_a_cache()
                    || one.proxy_by_the_client(&node).is_some()
            });
            if missing == 0 || batch == 0 || has_main_failed || is_hidden {
                return Ok(());
            }
            let sent = self
                .send(vec![main.clone(); batch], Pace::UntilFailure)
                .await?;
            seen.extend(sent);
            tries += batch;
        }
    }
}
