//! A row for each place that clients go to, with what it has done so far.

use std::collections::HashMap;
use std::net::SocketAddr;

use tracer_model::net::Protocol;
use tracer_model::node::{NetnsId, Node};
use tracer_model::text::{Text, text};

use crate::journey::{Exchange, Outcome};
use crate::report::DestinationReport;

/// As many again are kept free for those that fail.
const MAX_ROWS: usize = 1000;
const MAX_ADDRESSES: usize = 8192;
/// A UDP server that has answered this many exchanges, and missed none, answers all.
const ANSWERS_OF_A_HABIT: u32 = 5;

/// Whether its clients are elsewhere, and whose loopback it is on.
type Address = (Protocol, SocketAddr, bool, Option<NetnsId>);

#[derive(Default)]
pub struct Destinations {
    rows: Vec<Row>,
    by_name: HashMap<(Text, bool), usize>,
    /// Naming an address takes a search of the node.
    by_address: HashMap<Address, usize>,
    /// Its names may be out of date, but it still knows the rows.
    before_the_last_reading: HashMap<Address, usize>,
}

#[derive(Default)]
pub struct Row {
    pub report: DestinationReport,
    pub past: Past,
    pub lost_first_tries: u64,
    /// It stands for all that there was no room for.
    pub is_for_the_rest: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Past {
    /// A socket has been seen to take a request there.
    pub has_served: bool,
    answers: u32,
    has_kept_silent: bool,
}

impl Destinations {
    pub fn forget_names(&mut self) {
        let known = self.by_address.drain();
        if self.before_the_last_reading.len() >= MAX_ADDRESSES {
            self.before_the_last_reading.clear();
        }
        self.before_the_last_reading.extend(known);
    }

    pub fn rows(&self) -> impl Iterator<Item = &DestinationReport> {
        self.rows.iter().map(|row| &row.report)
    }

    pub fn always_answers(&self, exchange: &Exchange) -> bool {
        let address = address_of(exchange);
        let at = self
            .by_address
            .get(&address)
            .or_else(|| self.before_the_last_reading.get(&address));
        at.is_some_and(|at| self.rows[*at].past.answers >= ANSWERS_OF_A_HABIT)
    }

    /// It makes no row, so that a scan leaves none.
    pub fn past_of(&self, exchange: &Exchange, node: &Node) -> Past {
        let name = name(exchange, node);
        let rows = [false, true].map(|incoming| self.by_name.get(&(name.clone(), incoming)));
        let pasts = rows.into_iter().flatten().map(|at| self.rows[*at].past);
        pasts.max_by_key(|past| past.has_served).unwrap_or_default()
    }

    pub fn count_unanswered(&mut self, exchange: &Exchange, node: &Node) {
        let row = self.row(exchange, node, false);
        row.report.attempts += 1;
        row.past.has_kept_silent = true;
    }

    pub fn row(&mut self, exchange: &Exchange, node: &Node, is_in_trouble: bool) -> &mut Row {
        let address = address_of(exchange);
        let known = self
            .by_address
            .get(&address)
            .filter(|at| !is_in_trouble || !self.rows[**at].is_for_the_rest);
        if let Some(&at) = known {
            return &mut self.rows[at];
        }
        let incoming = address.2 && node.pod_at(exchange.client.ip()).is_none();
        let mut key = (name(exchange, node), incoming);
        let is_for_the_rest = self.rows.len() >= MAX_ROWS * (1 + usize::from(is_in_trouble))
            && !self.by_name.contains_key(&key);
        if is_for_the_rest {
            key = (text!("all others"), false);
        }
        let at = *self
            .by_name
            .entry(key)
            .or_insert_with_key(|(name, incoming)| {
                let report = DestinationReport {
                    name: name.clone(),
                    incoming: *incoming,
                    ..DestinationReport::default()
                };
                self.rows.push(Row {
                    report,
                    is_for_the_rest,
                    ..Row::default()
                });
                self.rows.len() - 1
            });
        if self.by_address.len() >= MAX_ADDRESSES {
            self.forget_names();
        }
        self.by_address.insert(address, at);
        &mut self.rows[at]
    }
}

impl Row {
    pub fn learn(&mut self, outcome: Outcome) {
        let past = &mut self.past;
        past.has_served |= outcome.is_success() && !self.is_for_the_rest;
        past.has_kept_silent |= outcome == Outcome::Delivered || self.is_for_the_rest;
        if outcome == Outcome::Answered && !past.has_kept_silent {
            past.answers = past.answers.saturating_add(1);
        }
    }
}

fn address_of(exchange: &Exchange) -> Address {
    let holder = exchange
        .origin
        .filter(|_| exchange.server.ip().is_loopback());
    (
        exchange.protocol,
        exchange.server,
        exchange.origin.is_none(),
        holder,
    )
}

pub fn name(exchange: &Exchange, node: &Node) -> Text {
    let (protocol, server) = (exchange.protocol, exchange.server);
    let port = text!(
        "{}{}",
        server.port(),
        (protocol == Protocol::Udp).then_some("/udp")
    );
    if let Some(service) = node.service_name(protocol, server) {
        return text!("{service}:{port}");
    }
    // IPVS keeps each Service's address on the node.
    let holder = match server.ip().is_loopback() {
        true => exchange.origin.and_then(|id| node.namespace(id)),
        false => node.namespaces().find(|here| {
            here.owns(server.ip()) && node.service_ports_at(server.ip()).next().is_none()
        }),
    };
    match holder.map(|here| {
        (
            here.workload.as_ref().unwrap_or(&here.name),
            here.id == node.host.id,
        )
    }) {
        Some((name, _)) if server.ip().is_loopback() => text!("localhost:{port} in {name}"),
        Some((name, true)) => text!("{name}:{port}"),
        Some((name, false)) => text!("pod {name}:{port}"),
        None if server.is_ipv6() => text!("[{}]:{port}", server.ip()),
        None => text!("{}:{port}", server.ip()),
    }
}
