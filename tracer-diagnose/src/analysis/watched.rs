//! The report of a watch. Each exchange is judged as it ends and then forgotten, but for one
//! example of each fault, so memory stays flat.

use tracer_model::net::Protocol;
use tracer_model::node::Node;
use tracer_model::record::{Filter, Missed, Note, Parties, Scope};
use tracer_model::text::{Text, count, text};

use super::tally::Views;
use super::traffic::Traffic;
use super::{Analysis, headline};
use crate::causes::{dns_name_unknown, no_endpoints};
use crate::evidence::Case;
use crate::finding::Finding;
use crate::journey::{Exchange, Fate};
use crate::report::{Coverage, DestinationReport, Report};

const NS_PER_MS: u64 = 1_000_000;
/// How long after its last event an exchange can still gain one.
const SETTLE_NS: u64 = 100 * NS_PER_MS;
/// When the watch ends, a request younger than this may simply be on its way.
const PATIENCE_AT_THE_END_NS: u64 = 1000 * NS_PER_MS;
/// A stream of datagrams never settles, so it is judged in pieces.
const MAX_PACKETS: usize = 32;
/// Past this many open exchanges, a failure does not wait for the node to be read again.
const MAX_AWAITING_A_SURVEY: usize = 2000;
/// Each takes about 2 KiB. 20,000 a second that all wait out the default time-out are parked, and
/// stay below it.
const MAX_OPEN: usize = 28_000;
/// TCP's first few tries are closer together than this.
const RETRANSMISSION_NS: u64 = 1000 * NS_PER_MS;
/// How long the answer to a datagram is waited for, where none may be due.
const UNEXPECTED_ANSWER_NS: u64 = 500 * NS_PER_MS;

impl Analysis {
    /// Too many exchanges are waiting for their end, and their number is still rising.
    pub fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    /// A failure waits to be judged against the node as it was afterwards.
    pub fn wants_survey(&self) -> bool {
        self.wants_survey
    }

    /// Whether, since the last call, a drop was met that only rule tracing can pin on a rule.
    pub fn wants_depth(&mut self) -> bool {
        std::mem::take(&mut self.tally.wants_depth)
    }

    /// For a watch of everything, which cannot trace the rules for every port.
    pub fn ports_to_trace(&self) -> &[u16] {
        &self.tally.ports_to_trace
    }

    /// The rows of a watch of everything, as they stand.
    pub fn destinations(&self) -> Vec<DestinationReport> {
        self.tally
            .traffic
            .as_ref()
            .map(Traffic::rows)
            .unwrap_or_default()
    }

    pub(super) fn has_waited(exchange: &Exchange, now_ns: u64) -> bool {
        now_ns.saturating_sub(exchange.started_ns) >= PATIENCE_AT_THE_END_NS
    }

    pub(super) fn judge_finished(&mut self) -> Vec<Finding> {
        let (mut news, mut has_more, before) = (Vec::new(), true, self.open);
        while has_more {
            has_more = self.assembler.wake_those_due(self.clock_ns);
            news.extend(self.judge_a_batch());
        }
        // Their number goes on rising for a time-out after a halving, if more slowly.
        let room = MAX_OPEN + self.assembler.halvings() as usize * (MAX_OPEN / 16);
        self.is_crowded = self.open > room.max(before);
        news
    }

    fn judge_a_batch(&mut self) -> Vec<Finding> {
        let (node, now) = (self.node.clone(), self.clock_ns);
        let timeout_ns = self.question.timeout_ms.saturating_mul(NS_PER_MS);
        let (mut awaiting, is_fresh) = (
            0,
            now.saturating_sub(node.taken_ns) < timeout_ns.saturating_mul(2),
        );
        let (observer, traffic) = (self.tally.observer.as_ref(), self.tally.traffic.as_ref());
        let is_owed_an_answer =
            |exchange: &Exchange| traffic.is_none_or(|it| it.is_owed_an_answer(exchange));
        let due_ns = |exchange: &Exchange| {
            let patience_ns = if is_owed_an_answer(exchange) {
                timeout_ns
            } else {
                timeout_ns.min(UNEXPECTED_ANSWER_NS)
            };
            exchange.started_ns.saturating_add(patience_ns)
        };
        let mut finished = self.assembler.close(|exchange| {
            let is_overdue = now >= due_ns(exchange);
            let is_long = exchange.packets.len() >= MAX_PACKETS;
            let is_settled = || {
                let quiet_ns = now.saturating_sub(exchange.last_event_ns());
                !exchange.is_waiting
                    && quiet_ns >= SETTLE_NS
                    && (quiet_ns >= RETRANSMISSION_NS || !exchange.awaits_a_retransmission())
            };
            if !is_overdue && !is_long && !is_settled() {
                return false;
            }
            exchange.tidy(&node);
            if observer.is_some_and(|it| !it.cares_about(exchange, &node))
                || (traffic.is_some() && exchange.is_uneventful(&node))
            {
                return true;
            }
            let Fate { outcome, packet } = exchange.fate(&node);
            // A reading from before this may show a pod that had gone by then.
            let failed_ns = packet
                .map_or(exchange.started_ns, |packet| packet.last().time_ns)
                .min(exchange.started_ns.saturating_add(timeout_ns));
            // Its client has until then to ask again over TCP.
            let awaits_a_retry = outcome.is_success() && exchange.is_emptied();
            // A packet that waits for a neighbour is dropped only after three seconds.
            let may_yet_be_dropped = now.saturating_sub(exchange.started_ns) < timeout_ns
                && exchange.is_out_of_sight(&node);
            let is_over = ((is_overdue || exchange.is_midstream) && !may_yet_be_dropped)
                || (outcome.is_final() && !awaits_a_retry)
                || (is_long && outcome.is_success());
            let needs_survey = is_over
                && (outcome.is_final() || is_owed_an_answer(exchange))
                && (!outcome.is_success()
                    || exchange.closed_behind_a_proxy(&node).is_some()
                    || exchange.flow_in_question(&node).is_some())
                && node.taken_ns < failed_ns
                && !(is_fresh && awaiting >= MAX_AWAITING_A_SURVEY);
            awaiting += usize::from(needs_survey);
            if !is_over || needs_survey {
                exchange.wait(MAX_PACKETS, !is_over);
            }
            is_over && !needs_survey
        });
        self.assembler.park(due_ns);
        self.open = self.assembler.open().count() + self.assembler.parked_weight();
        finished.retain(|exchange| observer.is_none_or(|it| it.cares_about(exchange, &node)));

        self.wants_survey = awaiting > 0;
        let baseline = self.baseline();
        match &mut self.arrivals {
            Some(arrivals) => arrivals.take(finished, &node, &baseline, now),
            None => {
                let unseen = no_endpoints::in_a_watch(&node, &self.question.topic);
                let mut news = self.judge(&finished);
                news.extend(unseen.and_then(|finding| self.tally.findings.add(finding).cloned()));
                self.tally.observer.iter_mut().for_each(|it| it.tick(&node));
                return news;
            }
        }
        Vec::new()
    }

    fn judge(&mut self, exchanges: &[Exchange]) -> Vec<Finding> {
        let (baseline, node, scope) = (self.baseline(), &self.node, &self.assembler.scope);
        let views = Views {
            baseline: &baseline,
            previous: self.previous.as_ref().unwrap_or(node),
            current: node,
        };
        // A port that a followed client once had can be given to a connection to anywhere.
        let is_behind_a_target = |exchange: &Exchange, node: &Node| {
            scope.targets.iter().any(|target| {
                target.address.is_some_and(|address| {
                    node.endpoints(target.protocol, (address, target.port).into())
                        .contains(&exchange.server)
                })
            })
        };
        let is_to_a_target = |exchange: &Exchange| {
            scope.has_target(exchange.protocol, exchange.server)
                || is_behind_a_target(exchange, node)
        };
        // Whoever here dials a former endpoint by its own address is not using the Service.
        let is_around_the_service = |exchange: &Exchange| {
            exchange.origin.is_some()
                && is_behind_a_target(exchange, &baseline)
                && !is_behind_a_target(exchange, node)
        };
        for retry in exchanges
            .iter()
            .filter(|one| one.protocol == Protocol::Tcp && one.is_dns())
        {
            self.tally
                .history
                .learn_of_retries(&Case::new(retry, node, &baseline, &[]));
        }
        if let Some(traffic) = &mut self.tally.traffic {
            for exchange in exchanges {
                traffic.learn(exchange, self.tally.strays.is_raw(exchange), node);
            }
        }
        let wanted = exchanges.iter().filter(|exchange| {
            (scope.filter.is_none() || scope.takes(&parties(exchange, scope, node)))
                && scope.has_name(exchange.question().map(|(name, _)| name.as_str()))
                && (!exchange.is_midstream || is_to_a_target(exchange))
                && !is_around_the_service(exchange)
                && !exchange.is_overheard(node)
        });
        wanted
            .filter_map(|exchange| self.tally.judge(exchange, &views, scope, &mut self.sample))
            .collect()
    }

    pub(super) fn finish_watch(&mut self, report: &mut Report) {
        let mut has_more = true;
        while has_more {
            has_more = self.assembler.wake_those_due(u64::MAX);
            let mut open = self.assembler.close(|_| true);
            open.retain_mut(|exchange| {
                exchange.tidy(&self.node);
                let outcome = exchange.fate(&self.node).outcome;
                ((outcome.is_final() || outcome.is_success()) && !exchange.is_emptied())
                    || exchange.is_midstream
                    || (self.has_ended && Self::has_waited(exchange, self.clock_ns))
            });
            self.judge(&open);
        }
        report.destinations = self.destinations();
        let tally = std::mem::take(&mut self.tally);
        report.findings = tally.findings.ranked();
        let is_always_denied =
            tally.failed == 0 && tally.denied > 0 && tally.denied == tally.succeeded;
        if let Some(name) = self
            .assembler
            .scope
            .name
            .as_ref()
            .filter(|_| is_always_denied)
        {
            report
                .findings
                .push(dns_name_unknown::in_a_watch(&self.node, name, tally.denied));
        }
        (report.exchanges, report.backends) = (tally.examples.exchanges, tally.examples.backends);
        let mut notes = Vec::new();
        notes.extend((tally.unjudged > 0).then(|| {
            text!(
                "{} could not be judged: events were lost, a pod came or went, or a proxy in the pod \
                 answered.",
                count(tally.unjudged, "exchange")
            )
        }));
        notes.extend((tally.fragmented > 0).then(|| {
            text!(
                "{} not judged for being fragmented: only a first fragment is followed.",
                count(tally.fragmented, "exchange")
            )
        }));
        notes.extend((tally.strays.count > 0).then(|| {
            text!(
                "{} did not count: a scan, not DNS, or for port 53 of an address that serves none.",
                count(tally.strays.count, "failed request")
            )
        }));
        if let Some(traffic) = &tally.traffic {
            notes.extend(
                traffic
                    .notes()
                    .chain(unseen_services(&self.assembler.scope, &self.node)),
            );
            report.not_tested.push(Coverage::BeyondAWatch);
            let Missed {
                events,
                skipped,
                turned_away,
                ..
            } = self.missed;
            report.is_partial = [events, skipped, turned_away] != [0; 3];
        }
        let lone = tally.history.lone_slow_answers;
        notes.extend((lone > 0 && report.findings.is_empty()).then(|| {
            text!(
                "{} took a second or more, which did not recur.",
                count(lone, "DNS answer")
            )
        }));
        let baseline = self.baseline();
        let followed = self.assembler.scope.origins.iter().flatten();
        let ended = followed.filter(|pod| self.node.has_lost(**pod, &baseline));
        let names = ended.filter_map(|pod| Some(&baseline.pod(*pod)?.name));
        notes.extend(names.map(|name| text!("{name} ended during the watch.")));
        report.notes.extend(notes.into_iter().map(Note::from));
        headline::of_watch(report, &self.question, tally.succeeded, tally.failed);
    }
}

fn parties(exchange: &Exchange, scope: &Scope, node: &Node) -> Parties {
    let mut origins = scope.origins.iter().flatten();
    Parties {
        protocol: exchange.protocol,
        client: exchange.client,
        dialled: exchange.server,
        backend: exchange.backend(),
        is_from_an_origin: origins.any(|id| {
            let is_its_socket = exchange.news.as_ref().is_some_and(|news| news.netns == *id);
            exchange.origin == Some(*id)
                || is_its_socket
                || exchange
                    .server_namespace(node)
                    .is_some_and(|it| it.id == *id)
        }),
    }
}

fn unseen_services(scope: &Scope, node: &Node) -> Option<Text> {
    let is_a_service = |test: &Filter| matches!(test, Filter::Network(_, range) if node.service_ports_at(range.addr()).next().is_some());
    let datapath = node.services().datapath.as_ref().filter(|_| {
        scope
            .filter
            .as_ref()
            .is_some_and(|it| it.asks_for(&is_a_service))
    })?;
    Some(text!(
        "{datapath} may pick a backend before any packet has the Service's address, and the filter then misses it. `nettrace service --watch` does not."
    ))
}
