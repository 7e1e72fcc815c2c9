//! An exchange as the report shows it.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracer_model::net::{Direction, Protocol};
use tracer_model::record::{Content, Response, Role, response_code_name};
use tracer_model::text::list;

use super::hops::Hop;
use super::narration::hops;
use crate::diagnose::Case;
use crate::journey::{Exchange, Outcome, Packet};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExchangeReport {
    /// The pod or node that asked, or an outside client's address.
    pub source: String,
    /// Why nettrace sent it; `None` for real traffic.
    pub role: Option<Role>,
    pub protocol: Protocol,
    pub client: SocketAddr,
    /// As dialled.
    pub server: SocketAddr,
    pub service: Option<String>,
    pub backend: SocketAddr,
    /// The pod or node that has the backend's address, where a capture shows it.
    pub backend_owner: Option<String>,
    /// What its hops' times count from, by the node's clock.
    pub started_unix_us: Option<u64>,
    pub question: Option<String>,
    /// What the probe's own socket got.
    pub response: Option<String>,
    pub outcome: Outcome,
    pub packets: Vec<PacketReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PacketReport {
    pub direction: Direction,
    pub label: String,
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
                minor: !decisive && !packet.is_substantial() && !exchange.is_midstream,
                hops: hops(case, packet, decisive),
            }
        };
        Self {
            source: exchange.source_name(case.node),
            role: exchange.role(),
            protocol: exchange.protocol,
            client: exchange.client,
            server: exchange.server,
            service: case
                .node
                .service_name(exchange.protocol, exchange.server)
                .map(str::to_owned),
            backend: exchange.backend(),
            backend_owner: backend_owner(case),
            started_unix_us: started_unix_us(case),
            question: question(exchange),
            response: exchange.response.as_ref().map(response),
            outcome: case.fate.outcome,
            packets: exchange.packets.iter().map(report_on).collect(),
        }
    }

    /// Who asked what of whom.
    pub fn title(&self) -> String {
        let service = self
            .service
            .as_ref()
            .map(|name| format!(" ({name})"))
            .unwrap_or_default();
        let question = self
            .question
            .as_ref()
            .map(|question| format!(", {question}"))
            .unwrap_or_default();
        format!(
            "{} → {}/{}{service}{question}",
            self.source, self.server, self.protocol
        )
    }
}

fn backend_owner(case: &Case) -> Option<String> {
    let (node, address) = (case.node, case.exchange.backend().ip());
    let own = || {
        node.namespace(case.exchange.origin?)
            .filter(|_| address.is_loopback())
    };
    let host = || Some(&node.host).filter(|host| host.owns(address));
    Some(
        node.pod_at(address)
            .or_else(own)
            .or_else(host)?
            .name
            .clone(),
    )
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

fn question(exchange: &Exchange) -> Option<String> {
    let (name, kind) = exchange.question()?;
    Some(format!(
        "{kind} {}",
        name.strip_suffix('.')
            .filter(|bare| !bare.is_empty())
            .unwrap_or(name)
    ))
}

fn response(response: &Response) -> String {
    match response {
        Response::Dns(answer) if answer.addresses.is_empty() => response_code_name(answer.code),
        Response::Dns(answer) => format!(
            "{} {}",
            response_code_name(answer.code),
            list(&answer.addresses)
        ),
        Response::Connected { .. } => "connected".to_owned(),
        Response::Replied => "replied".to_owned(),
        Response::Garbled { detail } => detail.clone(),
        Response::Failed { errno } => tracer_model::errno::describe_errno(*errno),
        Response::Silence => "no answer".to_owned(),
    }
}

fn label(exchange: &Exchange, packet: &Packet) -> String {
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
        Content::Datagram { .. } => of_dns().unwrap_or_else(|| "UDP".to_owned()),
        Content::Segment { payload: 1.., .. } => of_dns().unwrap_or_else(|| "TCP data".to_owned()),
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
            format!("TCP {}", set.join("-"))
        }
        Content::Echo => format!("echo of {} bytes", packet.first().headers.length),
        Content::Error { from, error } => format!("ICMP {error} from {from}, about"),
    }
}
