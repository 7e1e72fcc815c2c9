//! What a watch of everything adds to the tally: a row for each destination, and who was hurt.

mod destinations;
mod excuses;
mod neighbours;

use std::collections::HashMap;
use std::net::SocketAddr;

use destinations::Destinations;
use excuses::{Excuse, Excuses};
use neighbours::Neighbours;
use tracer_model::net::Protocol;
use tracer_model::node::Node;
use tracer_model::record::{Mishap, Scope};
use tracer_model::text::{Text, text};

use crate::causes::unanswered_beyond_node;
use crate::evidence::Case;
use crate::finding::{Affected, Finding};
use crate::journey::{Exchange, Outcome, RequestId};
use crate::report::DestinationReport;

/// The Internet loses a SYN now and then. At both of these it is a fault.
const MIN_LOST_FIRST_TRIES: u64 = 3;
const MIN_LOSS_ONE_IN: u64 = 200;
/// TCP goes on trying for longer, but by then each try may as well count again.
const SAME_FAILURE_NS: u64 = 130_000_000_000;
const MAX_REMEMBERED: usize = 16_384;

#[derive(Default)]
pub struct Traffic {
    destinations: Destinations,
    excuses: Excuses,
    neighbours: Neighbours,
    /// When each connection or flow was last counted as failed.
    failed: HashMap<(SocketAddr, SocketAddr, Option<RequestId>), u64>,
}

impl Traffic {
    pub fn forget_names(&mut self) {
        self.destinations.forget_names();
    }

    pub fn rows(&self) -> Vec<DestinationReport> {
        DestinationReport::merged(self.destinations.rows())
    }

    pub fn notes(&self) -> impl Iterator<Item = Text> {
        self.excuses.notes()
    }

    /// Silence after any other datagram says nothing.
    pub fn is_owed_an_answer(&self, exchange: &Exchange) -> bool {
        exchange.protocol == Protocol::Tcp
            || exchange.is_dns()
            || self.destinations.always_answers(exchange)
    }

    /// Call it for each exchange of a batch, before any of them is judged.
    pub fn learn(&mut self, exchange: &Exchange, is_raw: bool, node: &Node) {
        self.neighbours.learn(exchange, is_raw, node);
    }

    /// Returns whether the exchange is neither a failure nor a success, and counts it if so.
    pub fn excuses(&mut self, case: &Case, is_served: bool, scope: &Scope) -> bool {
        let exchange = case.exchange;
        if excuses::is_for_many(exchange, case.node) {
            return true;
        }
        if is_served || exchange.is_uneventful(case.node) {
            return false;
        }
        let is_owed_an_answer = self.is_owed_an_answer(exchange);
        let past = self.destinations.past_of(exchange, case.node);
        let Some(excuse) = Excuse::of(case, scope, past, &self.neighbours, is_owed_an_answer)
        else {
            return false;
        };
        if excuse == Excuse::OneWay {
            self.destinations.count_unanswered(exchange, case.node);
        } else {
            self.excuses
                .add(excuse, || destinations::name(exchange, case.node));
        }
        true
    }

    /// For trouble that a connection got over, or that only looks like trouble.
    pub fn count_a_scare(&mut self, case: &Case) {
        match case.exchange.mishap() {
            Some(Mishap::Resent { .. }) => {
                self.destinations
                    .row(case.exchange, case.node, false)
                    .report
                    .retries += 1
            }
            Some(Mishap::Reset { .. }) => self.excuses.add(Excuse::ResetWhenIdle, || {
                destinations::name(case.exchange, case.node)
            }),
            _ => {}
        }
    }

    /// For a connection that opened. Its first try counts as lost once that recurs.
    pub fn recurring_loss(&mut self, case: &Case) -> Option<Finding> {
        case.exchange.unanswered_first_try(case.node)?;
        let row = self.destinations.row(case.exchange, case.node, true);
        row.lost_first_tries += 1;
        let (lost, all) = (row.lost_first_tries, row.report.attempts + 1);
        let is_a_fault =
            !row.is_for_the_rest && lost >= MIN_LOST_FIRST_TRIES && lost * MIN_LOSS_ONE_IN >= all;
        row.report.retries += u64::from(!is_a_fault);
        is_a_fault.then(|| unanswered_beyond_node::first_tries(case, lost, all))
    }

    /// Returns who was hurt, if anyone, or `None` for one more try of what has been counted.
    pub fn count(&mut self, case: &Case, has_failed: bool) -> Option<Vec<Affected>> {
        let (exchange, node) = (case.exchange, case.node);
        if self.was_counted(exchange, has_failed) {
            return None;
        }
        let row = self.destinations.row(exchange, node, has_failed);
        row.report.attempts += u64::from(!exchange.is_midstream);
        row.report.failures += u64::from(has_failed);
        if let Some(took) = exchange
            .took(node)
            .filter(|_| case.fate.outcome == Outcome::Answered)
        {
            row.report.add_latency(took);
        }
        row.learn(case.fate.outcome);
        let affected = || Affected {
            client: client_of(exchange, node),
            destination: match row.is_for_the_rest {
                true => destinations::name(exchange, node),
                false => row.report.name.clone(),
            },
            count: 1,
        };
        Some(Vec::from_iter(has_failed.then(affected)))
    }

    fn was_counted(&mut self, exchange: &Exchange, has_failed: bool) -> bool {
        let is_a_datagram = exchange.protocol == Protocol::Udp && !exchange.is_midstream;
        if is_a_datagram || (!has_failed && self.failed.is_empty()) {
            return false;
        }
        // Only the client is sure to be the same, wherever a connection's trouble is first seen.
        let key = (
            exchange.client,
            exchange.backend(),
            exchange.id().filter(|_| !exchange.is_midstream),
        );
        let key = if exchange.protocol == Protocol::Tcp {
            (key.0, key.0, key.2)
        } else {
            key
        };
        let is_recent =
            |time_ns: &u64| exchange.started_ns.saturating_sub(*time_ns) < SAME_FAILURE_NS;
        let was_counted = self.failed.get(&key).is_some_and(is_recent);
        if has_failed && !was_counted {
            if self.failed.len() >= MAX_REMEMBERED {
                self.failed.clear();
            }
            self.failed.insert(key, exchange.started_ns);
        }
        was_counted
    }
}

fn client_of(exchange: &Exchange, node: &Node) -> Text {
    let address = exchange.client.ip();
    let home = exchange
        .origin
        .and_then(|id| node.namespace(id))
        .or_else(|| node.namespaces().find(|here| here.owns(address)));
    home.map_or(text!("{address}"), |here| {
        text!("{}", here.workload.as_ref().unwrap_or(&here.name))
    })
}
