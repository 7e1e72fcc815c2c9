//! What a watch remembers of earlier queries, for the faults that no one exchange shows.

use std::collections::HashMap;
use std::hash::Hash;
use std::net::{IpAddr, SocketAddr};

use tracer_model::net::Protocol;
use tracer_model::record::Answer;
use tracer_model::text::DnsName;

use super::case::Case;
use super::look_up::SLOW;
use crate::journey::Exchange;

/// Each table starts afresh at this size, so memory stays flat.
const MAX_REMEMBERED: usize = 4096;
/// Further apart than this, two queries say nothing of each other.
const RECENT_NS: u64 = 60_000_000_000;
/// A pair's two queries leave within this, and a retry over TCP follows within it.
const TOGETHER_NS: u64 = 2_000_000_000;

#[derive(Default)]
pub struct History {
    /// When each server last answered a query for A, and one for AAAA.
    by_type: HashMap<SocketAddr, [Option<u64>; 2]>,
    /// When each client last had each name answered.
    answered: HashMap<(IpAddr, DnsName), u64>,
    /// For each cluster name: who denied it and when, and who else has known it since.
    denied: HashMap<DnsName, (SocketAddr, u64, Option<SocketAddr>)>,
    /// When each server's last slow answer came.
    slow: HashMap<SocketAddr, u64>,
    /// When each client last connected to a DNS server.
    over_tcp: HashMap<IpAddr, u64>,
    pub lone_slow_answers: u64,
}

impl History {
    /// Call it for each exchange once that has been judged.
    pub fn learn(&mut self, case: &Case) {
        let (exchange, started_ns) = (case.exchange, case.exchange.started_ns);
        let Some(((name, _), code)) = exchange.question().zip(exchange.response_code()) else {
            return;
        };
        let backend = exchange.backend();
        if let Some(index) = type_index(exchange) {
            bounded(&mut self.by_type).entry(backend).or_default()[index] = Some(started_ns);
            bounded(&mut self.answered).insert((exchange.client.ip(), name.clone()), started_ns);
        }
        if let Some(took) = exchange.took(case.node).filter(|took| *took >= SLOW) {
            self.lone_slow_answers += u64::from(!self.was_slow_before(exchange));
            let ended_ns = started_ns.saturating_add(took.as_nanos() as u64);
            // Under steady load slow answers overlap, so the earliest recent one is kept.
            let known = bounded(&mut self.slow).entry(backend).or_insert(ended_ns);
            if started_ns.saturating_sub(*known) > RECENT_NS / 2 {
                *known = ended_ns;
            }
        }
        match (code, self.denied.get_mut(name)) {
            (Answer::NO_ERROR, Some((denier, _, _))) if *denier == backend => {
                self.denied.remove(name);
            }
            (Answer::NO_ERROR, Some((_, _, knower))) => *knower = Some(backend),
            (Answer::NO_SUCH_NAME, known)
                if exchange.is_translated() && could_exist(case, name) =>
            {
                let knower =
                    known.and_then(|(denier, _, knower)| knower.filter(|_| *denier == backend));
                bounded(&mut self.denied).insert(name.clone(), (backend, started_ns, knower));
            }
            _ => {}
        }
    }

    /// Call it first, for every exchange: a retry ends before the query that led to it is judged.
    pub fn learn_of_retries(&mut self, case: &Case) {
        let exchange = case.exchange;
        if exchange.protocol == Protocol::Tcp && exchange.is_dns() && case.fate.outcome.is_success()
        {
            bounded(&mut self.over_tcp).insert(exchange.client.ip(), exchange.started_ns);
        }
    }

    /// Its client had the name's other type answered just then, by a server that has not answered
    /// this type lately.
    pub(crate) fn answers_only_the_other_type(&self, query: &Exchange) -> Option<()> {
        let (name, index) = (query.question()?.0, type_index(query)?);
        let twin_ns = self.answered.get(&(query.client.ip(), name.clone()))?;
        let times = self.by_type.get(&query.backend())?;
        let is_recent =
            |time: Option<u64>| time.is_some_and(|it| it.abs_diff(query.started_ns) < RECENT_NS);
        let is_paired = twin_ns.saturating_add(TOGETHER_NS) > query.started_ns;
        (is_paired && is_recent(times[1 - index]) && !is_recent(times[index])).then_some(())
    }

    /// The server that knew the name between this denial and its server's last.
    pub(crate) fn known_meanwhile_to(&self, denial: &Exchange) -> Option<SocketAddr> {
        let (denier, time_ns, knower) = self.denied.get(denial.question()?.0)?;
        let is_recent = denial.started_ns.saturating_sub(*time_ns) < RECENT_NS;
        knower.filter(|_| *denier == denial.backend() && is_recent)
    }

    pub(crate) fn was_slow_before(&self, query: &Exchange) -> bool {
        let since =
            (self.slow.get(&query.backend())).and_then(|end| query.started_ns.checked_sub(*end));
        since.is_some_and(|since| since < RECENT_NS)
    }

    pub(crate) fn was_retried_over_tcp(&self, query: &Exchange) -> bool {
        (self.over_tcp.get(&query.client.ip())).is_some_and(|time_ns| *time_ns >= query.started_ns)
    }
}

fn type_index(query: &Exchange) -> Option<usize> {
    ["A", "AAAA"]
        .iter()
        .position(|kind| query.question().is_some_and(|(_, own)| own == *kind))
}

/// It has the shape of a Service's name or of one of its pods'. Most of a search list's have not.
fn could_exist(case: &Case, name: &str) -> bool {
    let within = name
        .strip_suffix('.')
        .and_then(|name| name.strip_suffix(case.node.cluster_domain()));
    let within = within.and_then(|rest| rest.strip_suffix(".svc."));
    within.is_some_and(|rest| (1..=2).contains(&rest.matches('.').count()))
}

fn bounded<K: Eq + Hash, V>(table: &mut HashMap<K, V>) -> &mut HashMap<K, V> {
    if table.len() >= MAX_REMEMBERED {
        table.clear();
    }
    table
}
