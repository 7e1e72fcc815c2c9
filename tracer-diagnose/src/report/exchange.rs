//! An exchange as the report shows it.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Serialize;
use tracer_model::net::{Direction, Protocol};
use tracer_model::record::{Content, Response, Role, response_code_name};
use tracer_model::text::{HostName, Redact, ServiceName, Term, Text, joined, list, text};

use super::hops::Hop;
use super::narration::hops;
use crate::evidence::{Case, FailedRequest};
use crate::journey::{Exchange, Outcome, Packet};

#[derive(Clone, Debug, Serialize, JsonSchema, Redact)]
pub struct ExchangeReport {
    /// The pod or node that asked, or an outside client's address.
    pub source: HostName,
    /// Why nettrace sent it; `None` for real traffic.
    pub role: Option<Role>,
    /// The index of the exchange that led to it: a query that its server passed on, or a probe
    /// whose failure it looks into.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<usize>,
    pub protocol: Protocol,
    pub client: SocketAddr,
    /// As dialled.
    pub server: SocketAddr,
    pub service: Option<ServiceName>,
    pub backend: SocketAddr,
    /// The pod or node that has the backend's address, where a capture shows it.
    pub backend_owner: Option<HostName>,
    /// What its hops' times count from, by the node's clock.
    pub started_unix_us: Option<u64>,
    pub question: Option<Text>,
    /// What the probe's own socket got.
    pub response: Option<Text>,
    pub outcome: Outcome,
    pub packets: Vec<PacketReport>,
    /// It only repeats an earlier probe, and went as well.
    #[serde(skip)]
    pub is_routine: bool,
}

#[derive(Clone, Debug, Serialize, JsonSchema, Redact)]
pub struct PacketReport {
    pub direction: Direction,
    pub label: Text,
    /// As first seen.
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// It shows what became of the exchange.
    pub decisive: bool,
    /// TCP's bookkeeping, or an error about another packet.
    pub minor: bool,
    pub hops: Vec<Hop>,
}

impl ExchangeReport {
    pub fn new(case: &Case) -> Self {
        let exchange = case.exchange;
        let is_minor = |packet: &Packet| {
            let is_alike = |shown: &Packet| {
                shown.direction() == packet.direction() && shown.loss() == packet.loss()
            };
            match (exchange.is_midstream, packet.is_substantial()) {
                (false, is_substantial) => !is_substantial,
                (true, true) => case.fate.packet.is_some_and(is_alike),
                (true, false) => !packet.content().has_flag(Content::RST),
            }
        };
        let report_on = |packet: &Packet| {
            let decisive = case
                .fate
                .packet
                .is_some_and(|shown| std::ptr::eq(shown, packet));
            let first = packet.first();
            PacketReport {
                direction: packet.direction(),
                label: label(exchange, packet),
                source: first.headers.tuple.source,
                destination: first.headers.tuple.destination,
                decisive,
                minor: !decisive && is_minor(packet),
                hops: hops(case, packet, decisive),
            }
        };
        Self {
            source: exchange.source_name(case.node),
            role: exchange.role(),
            parent: None,
            protocol: exchange.protocol,
            client: exchange.client,
            server: exchange.server,
            service: case
                .node
                .service_name(exchange.protocol, exchange.server)
                .cloned(),
            backend: exchange.backend(),
            backend_owner: backend_owner(case),
            started_unix_us: started_unix_us(case),
            question: question(exchange),
            response: exchange.response.as_ref().map(response),
            outcome: case.fate.outcome,
            is_routine: exchange.is_a_repeat() && case.is_served(),
            packets: exchange.packets.iter().map(report_on).collect(),
        }
    }

    pub fn request(&self) -> FailedRequest {
        FailedRequest {
            client: self.source.clone(),
            source: self.client.ip(),
            protocol: self.protocol,
            server: self.server,
            backend: self.backend,
        }
    }

    /// Who asked what of whom.
    pub fn title(&self) -> Text {
        let service = self.service.as_ref().map(|name| text!(" ({name})"));
        let question = self.question.as_ref().map(|question| text!(", {question}"));
        text!(
            "{} → {}/{}{service}{question}",
            self.source,
            self.server,
            self.protocol
        )
    }
}

fn backend_owner(case: &Case) -> Option<HostName> {
    Some(case.exchange.server_namespace(case.node)?.name.clone())
}

fn started_unix_us(case: &Case) -> Option<u64> {
    let (node, exchange) = (case.node, case.exchange);
    let started_ns = exchange
        .packets
        .first()
        .map_or(exchange.started_ns, |packet| packet.first().time_ns);
    let taken_us = node
        .taken_unix_ms
        .checked_mul(1000)
        .filter(|time| *time > 0)?;
    taken_us
        .checked_add(started_ns / 1000)?
        .checked_sub(node.taken_ns / 1000)
}

fn question(exchange: &Exchange) -> Option<Text> {
    let (name, kind) = exchange.question()?;
    Some(text!("{} {}", Term::from(kind), name.bare()))
}

fn response(response: &Response) -> Text {
    match response {
        Response::Dns(answer) => text!(
            "{}{}{}{}",
            response_code_name(answer.code),
            answer
                .alias
                .as_ref()
                .map(|alias| text!(" {}", alias.bare())),
            (!answer.addresses.is_empty()).then(|| text!(" {}", list(&answer.addresses))),
            answer.truncated.then_some(" (truncated)")
        ),
        Response::Dialogue(dialogue) => match dialogue.status {
            Some(status) => text!("HTTP {status}"),
            None => text!("connected"),
        },
        Response::NoPort(_) => text!("no local port"),
        Response::Connected { .. } => text!("connected"),
        Response::Replied => text!("replied"),
        Response::Garbled { detail } => text!("{detail}"),
        Response::Failed { errno } => tracer_model::errno::describe_errno(*errno),
        Response::Silence => text!("no answer"),
    }
}

fn label(exchange: &Exchange, packet: &Packet) -> Text {
    let of_dns = || match packet.direction() {
        Direction::Request => question(exchange),
        Direction::Reply => packet
            .content()
            .dns()
            .and_then(|dns| dns.code)
            .or(exchange.response_code())
            .map(response_code_name),
    };
    match *packet.content() {
        Content::Datagram { .. } => of_dns().unwrap_or_else(|| text!("UDP")),
        Content::Segment { payload: 1.., .. } => of_dns().unwrap_or_else(|| text!("TCP data")),
        Content::Segment { flags, .. } => {
            let names = [
                (Content::SYN, "SYN"),
                (Content::FIN, "FIN"),
                (Content::RST, "RST"),
                (Content::ACK, "ACK"),
            ];
            let set: Vec<_> = names
                .iter()
                .filter(|(flag, _)| flags & flag != 0)
                .map(|(_, name)| *name)
                .collect();
            text!("TCP {}", joined(set, "-"))
        }
        Content::Echo => text!("echo of {} bytes", packet.first().headers.length),
        Content::Error { from, error } => text!("ICMP {error} from {from}, about"),
    }
}
