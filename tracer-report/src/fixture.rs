//! Reports for tests.

use tracer_diagnose::causes;
use tracer_diagnose::finding::{Confidence, DecidingRule, Finding, Fix};
use tracer_diagnose::journey::Outcome;
use tracer_diagnose::report::{
    BackendCount, ExchangeReport, Hop, HopKind, NodeReport, PacketReport, Report, Status,
};
use tracer_model::net::{Direction, Family, Protocol};
use tracer_model::netfilter::Backend;
use tracer_model::record::Visibility;
use tracer_model::text::text;

pub struct Sample(pub Report);

impl Default for Sample {
    fn default() -> Self {
        Self(Report::new(text!("worker-1"), Visibility::default(), 0))
    }
}

impl Sample {
    pub fn with_findings(findings: impl IntoIterator<Item = Finding>) -> Self {
        Self::default().with(|report| report.findings.extend(findings))
    }

    pub fn with(mut self, change: impl FnOnce(&mut Report)) -> Self {
        change(&mut self.0);
        self
    }

    /// Adds an exchange, whose query was sent three times and dropped on the last.
    pub fn traced(self) -> Self {
        let (source, destination) = (
            ([10, 244, 0, 2], 40000).into(),
            ([10, 96, 0, 10], 53).into(),
        );
        let hop = |is_last: bool| Hop {
            kind: HopKind::Transmit,
            time_us: None,
            node: "worker-1".into(),
            pod: None,
            interface: None,
            hook: None,
            chains: Vec::new(),
            text: text!("{} try", if is_last { "last" } else { "early" }),
            source,
            destination,
            minor: false,
            fault: is_last,
            edge: false,
            rules: Vec::new(),
            conntrack: None,
            tunnel: None,
            drop: None,
            headers: None,
            by_a_program: false,
        };
        let packet = |is_last| PacketReport {
            direction: Direction::Request,
            label: text!("A example.test"),
            source,
            destination,
            decisive: is_last,
            minor: false,
            hops: vec![hop(is_last)],
        };
        let exchange = ExchangeReport {
            source: "shop/cart".into(),
            role: None,
            parent: None,
            protocol: Protocol::Udp,
            client: source,
            server: destination,
            service: None,
            backend: destination,
            backend_owner: None,
            started_unix_us: None,
            question: None,
            response: None,
            outcome: Outcome::Dropped,
            is_routine: false,
            packets: [false, false, true].map(packet).into(),
        };
        self.with(|report| report.exchanges.push(exchange))
    }

    /// `worker-1` and so on. Those in `broken` get no answer from the last backend.
    pub fn on_nodes(self, nodes: u64, backends: u8, broken: &[u64]) -> Self {
        let counts = |sent, lost| {
            let count = |host| BackendCount {
                address: ([10, 244, 0, host], 53).into(),
                sent,
                answered: if host == backends { sent - lost } else { sent },
            };
            Vec::from_iter((1..=backends).map(count))
        };
        let node = |number| {
            let (status, causes, lost) = match broken.contains(&number) {
                true => (
                    Status::Broken,
                    vec![&causes::bridge_netfilter_off::CAUSE],
                    4,
                ),
                false => (Status::Healthy, vec![], 0),
            };
            let (name, backends) = (format!("worker-{number}").into(), counts(4, lost));
            NodeReport {
                name,
                status,
                causes,
                backends,
                absence: None,
            }
        };
        self.with(|report| {
            report.nodes.extend((1..=nodes).map(node));
            report.backends = counts(4 * nodes, 4 * broken.len() as u64);
        })
    }

    pub fn report(self) -> Report {
        self.0
    }
}

/// Every field is filled in, with words of its own and then a terminal's escape and a tag.
pub fn finding(cause: &'static str, confidence: Confidence) -> Finding {
    let words = |field: &'static str| text!("{field}-of-{cause} \u{1b}[2J<script>");
    let rule = DecidingRule {
        backend: Backend::Nftables,
        family: Family::Ip,
        table: "filter".into(),
        chain: words("chain").to_string().into(),
        handle: None,
        position: None,
        text: words("rule").to_string().into(),
        inferred: false,
    };
    Finding {
        confidence,
        rule: Some(rule),
        evidence: vec![words("evidence"), words("more-evidence")],
        fix: Fix {
            is_to_follow_on: false,
            text: words("fix"),
            commands: vec![words("command")],
            undo: vec![words("undo")],
            risk: Some(words("risk")),
        },
        count: 1,
        exchange: Some(0),
        ..Finding::at(
            &"worker-1".into(),
            causes::with_id(cause).unwrap(),
            words("summary"),
        )
    }
}
