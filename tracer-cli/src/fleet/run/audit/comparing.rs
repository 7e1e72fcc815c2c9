//! Finds the nodes that stay behind the API, and lets pass those that only lag for a moment.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracer_model::node::KubeProxy;
use tracer_model::record::{Comparison, Lag, NodeBehind, Omission};
use tracer_model::text::{HostName, text};

use super::Audit;
use crate::fleet::absence::Absence;
use crate::fleet::intent::{Expectation, Intent, Viewpoint};
use crate::fleet::protocol::Task;
use crate::fleet::run::dispatcher::{Outcomes, Watchers};
use crate::fleet::run::plan::Plan;
use crate::fleet::run::probing::assignments;
use crate::fleet::transport::Transport;
use crate::live::checking::{Inspection, Serving};

/// GKE has kube-proxy sync no more often than every 10 s.
const GRACE: Duration = Duration::from_secs(15);
/// Before each further reading. Together they make up the grace.
const PAUSES: [u64; 4] = [1, 2, 4, 8];
/// Over all nodes. Past that, each still keeps a few.
const MAX_LAGS: usize = 200_000;
const MIN_LAGS_PER_NODE: usize = 64;
const LAGS_SHOWN: usize = 8;

/// One node's state, with its ports reduced to those that differ.
#[derive(Default)]
pub struct Reading {
    pub inspection: Inspection,
    /// Each with how long its Service had stood still by then.
    lags: BTreeMap<Lag, Duration>,
}

impl Reading {
    fn running_proxy(&self) -> Option<&KubeProxy> {
        self.inspection
            .kube_proxy
            .as_ref()
            .filter(|proxy| proxy.running)
    }

    fn proxy_uptime(&self) -> Duration {
        let seconds = self.running_proxy().and_then(|proxy| proxy.uptime_seconds);
        seconds.map_or(Duration::MAX, Duration::from_secs)
    }
}

/// What the other nodes say of how this cluster serves its Services.
#[derive(Clone, Copy)]
struct Custom {
    has_kube_proxy: bool,
    has_rules: bool,
}

impl Custom {
    fn omission(self, reading: &Reading) -> Option<Omission> {
        match &reading.inspection.serving {
            Serving::Rules | Serving::Maps(_) => None,
            Serving::Nothing if self.has_rules || reading.inspection.kube_proxy.is_some() => None,
            Serving::Nothing | Serving::PerhapsPrograms => Some(Omission::NoRules),
            Serving::Unreadable(name) => Some(Omission::OtherProxy(name.clone())),
            Serving::RulesUnread => Some(Omission::RulesUnread),
        }
    }

    /// Whether the node is worth reading again.
    fn suspects(self, reading: &Reading) -> bool {
        !reading.lags.is_empty()
            || self.is_stopped(reading)
            || !reading.inspection.closed.is_empty()
    }

    /// By itself its absence proves nothing, since k3s and others embed it.
    fn is_stopped(self, reading: &Reading) -> bool {
        let Inspection {
            serving,
            kube_proxy,
            ..
        } = &reading.inspection;
        matches!(serving, Serving::Rules | Serving::Nothing)
            && reading.running_proxy().is_none()
            && (kube_proxy.is_some() || self.has_kube_proxy)
    }
}

impl<T: Transport> Audit<'_, T> {
    pub(super) async fn inspect(
        &self,
        nodes: impl Iterator<Item = &HostName>,
    ) -> Outcomes<Reading> {
        let (plan, intent, room) = (self.plan, &self.intent, Cell::new(MAX_LAGS));
        let mut expectation = Expectation::new(intent);
        let buckets = expectation.buckets(intent);
        let orders = nodes.filter_map(|name| plan.node(name)).map(|node| {
            let inspect = expectation.order_for(&node.name, node.zone.as_deref());
            plan.order_to(&node.name, Task::Inspect(inspect))
        });
        let all = assignments(&self.agents, orders);
        let reduce = |node: &HostName, mut inspection: Inspection| {
            let most = room.get().max(MIN_LAGS_PER_NODE);
            let frontends = inspection
                .buckets
                .iter()
                .filter_map(|bucket| buckets.get(bucket));
            let frontends = frontends.flatten().copied().take(match inspection.serving {
                Serving::Rules | Serving::Maps(_) => usize::MAX,
                Serving::Nothing => most,
                _ => 0,
            });
            let mut lags = intent.lags(frontends, &inspection, viewpoint(plan, node));
            lags.truncate(most);
            room.update(|room| room.saturating_sub(lags.len()));
            (inspection.ports, inspection.buckets) = Default::default();
            Reading {
                inspection,
                lags: lags.into_iter().map(|lag| aged(intent, lag)).collect(),
            }
        };
        let keep = |node: &HostName, reply: crate::fleet::run::conversation::Reply| {
            Some(reduce(node, *reply.inspection?))
        };
        let answers = self
            .dispatcher
            .ask_for("comparing", &all, &Watchers::default(), keep)
            .await;
        let whole = |it: Option<Reading>| it.ok_or(Absence::Failed(text!("it read nothing")));
        answers
            .into_iter()
            .map(|(node, outcome)| (node, outcome.and_then(whole)))
            .collect()
    }

    pub(super) async fn compare(&mut self, first: Outcomes<Reading>) {
        let started = Instant::now();
        let mut comparison = Comparison::default();
        for (node, outcome) in first {
            match outcome {
                Ok(reading) => drop(self.readings.insert(node, reading)),
                Err(_) => comparison.omissions.push((node, Omission::NoAnswer)),
            }
        }
        let custom = Custom {
            has_kube_proxy: self
                .readings
                .values()
                .any(|it| it.running_proxy().is_some()),
            has_rules: self
                .readings
                .values()
                .any(|it| it.inspection.serving == Serving::Rules),
        };
        let mut suspects = BTreeSet::new();
        for (node, reading) in &mut self.readings {
            if let Some(omission) = custom.omission(reading) {
                comparison.omissions.push((node.clone(), omission));
                reading.lags.clear();
            } else {
                comparison.nodes += 1;
            }
            if custom.suspects(reading) {
                suspects.insert(node.clone());
            }
        }
        // One question does not wait to see whether a kube-proxy with nothing to do comes back.
        let is_patient = self.plan.request.question.is_about_all_services();
        for pause in PAUSES.map(Duration::from_secs) {
            let has_paused =
                !suspects.is_empty() && self.interrupt.unless(sleep(pause)).await.is_some();
            if !has_paused || !self.read_the_api_again().await {
                break;
            }
            for node in self.read_again(&suspects, custom).await {
                suspects.remove(&node);
                self.leave_unsettled(node, custom, &mut comparison);
            }
            let waited = started.elapsed();
            suspects.retain(|node| {
                let reading = &self.readings[node];
                let is_stopped = custom.is_stopped(reading);
                let is_sure = match reading.lags.values().max() {
                    Some(age) if is_stopped => *age.max(&waited) >= GRACE || !is_patient,
                    // On a node that has just come up, kube-proxy is new to even the oldest Service.
                    Some(age) => (*age + waited).min(reading.proxy_uptime()) >= GRACE,
                    None if is_stopped => waited >= GRACE || !is_patient,
                    None => return false,
                };
                if is_sure {
                    record(&mut comparison, node, reading, is_stopped, waited);
                }
                !is_sure
            });
        }
        for node in suspects {
            self.leave_unsettled(node, custom, &mut comparison);
        }
        let kinds = self.readings.values().map(|it| &it.inspection.serving);
        let serving = kinds
            .max_by_key(|it| matches!(it, Serving::Maps(_)))
            .unwrap_or(&Serving::Rules);
        let exempt = self.services().filter(|it| it.is_exempt_under(serving));
        comparison.exempt = exempt.map(|service| service.name.clone()).collect();
        let compared = self
            .intent
            .frontends()
            .filter(|(it, ..)| !it.is_exempt_under(serving));
        comparison.ports = compared.count();
        self.gathered.facts.comparison = Some(comparison);
    }

    /// What one reading showed of the node does not count.
    fn leave_unsettled(&mut self, node: HostName, custom: Custom, comparison: &mut Comparison) {
        if let Some(reading) = self.readings.get_mut(&node) {
            reading.inspection.closed.clear();
            comparison.nodes -= usize::from(custom.omission(reading).is_none());
        }
        comparison.omissions.push((node, Omission::Unsettled));
    }

    /// Leaves in each reading what the API and the node both still bear out. Returns the nodes
    /// that did not answer.
    async fn read_again(&mut self, suspects: &BTreeSet<HostName>, custom: Custom) -> Vec<HostName> {
        let mut wanted = Vec::new();
        for (node, reading) in self
            .readings
            .iter_mut()
            .filter(|(it, _)| suspects.contains(*it))
        {
            let at = viewpoint(self.plan, node);
            reading.lags.retain(|lag, _| self.intent.upholds(lag, at));
            if custom.suspects(reading) {
                wanted.push(node.clone());
            }
        }
        let mut silent = Vec::new();
        for (node, outcome) in self.inspect(wanted.iter()).await {
            let (Ok(mut latest), Some(earlier)) = (outcome, self.readings.get_mut(&node)) else {
                silent.push(node);
                continue;
            };
            if !(custom.is_stopped(earlier) && custom.is_stopped(&latest)) {
                let lasting = std::mem::take(&mut earlier.lags).into_iter();
                latest.lags = lasting
                    .filter(|(lag, _)| latest.lags.contains_key(lag))
                    .collect();
            }
            latest
                .inspection
                .closed
                .retain(|it| earlier.inspection.closed.contains(it));
            *earlier = latest;
        }
        silent
    }
}

fn viewpoint<'a>(plan: &'a Plan, node: &'a HostName) -> Viewpoint<'a> {
    Viewpoint {
        node: Some(node),
        zone: plan.node(node).and_then(|it| it.zone.as_deref()),
    }
}

/// Nothing records when a Service was deleted.
fn aged(intent: &Intent, lag: Lag) -> (Lag, Duration) {
    let age = intent
        .port_at(lag.protocol, lag.address)
        .map(|(service, _)| service.age);
    (lag, age.unwrap_or_default())
}

fn record(
    all: &mut Comparison,
    node: &HostName,
    reading: &Reading,
    is_stopped: bool,
    waited: Duration,
) {
    let Reading { inspection, lags } = reading;
    let services = BTreeSet::from_iter(lags.keys().map(|lag| {
        (
            &lag.service,
            lag.service.is_none().then_some(lag.address.ip()),
        )
    }));
    all.services
        .extend(services.iter().filter_map(|(name, _)| (*name).clone()));
    all.behind.push(NodeBehind {
        node: node.clone(),
        datapath: match &inspection.serving {
            Serving::Maps(name) => Some(name.clone()),
            _ => None,
        },
        kube_proxy: inspection.kube_proxy.clone(),
        is_stopped,
        lags: lags.keys().take(LAGS_SHOWN).cloned().collect(),
        services: services.len(),
        // Those of a stopped one were aged at the latest reading.
        seconds: lags
            .values()
            .max()
            .map_or(waited, |age| *age + waited * u32::from(!is_stopped))
            .as_secs(),
    });
}
