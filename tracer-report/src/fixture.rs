//! Reports for tests. They are built as JSON, which is the contract that stays.

use serde_json::{Value, json};
use tracer_diagnose::report::Report;

pub struct Sample(Value);

impl Default for Sample {
    fn default() -> Self {
        Self(json!(Report::default()))
    }
}

impl Sample {
    pub fn with_findings(findings: impl IntoIterator<Item = Value>) -> Self {
        Self::default().with("/findings", Vec::from_iter(findings))
    }

    pub fn with(mut self, pointer: &str, value: impl Into<Value>) -> Self {
        *self.0.pointer_mut(pointer).unwrap() = value.into();
        self
    }

    /// Adds an exchange, whose query was sent three times and dropped on the last.
    pub fn traced(self) -> Self {
        let (client, server) = ("10.244.0.2:40000", "10.96.0.10:53");
        let packet = |is_last: bool| {
            let hop = json!({
                "kind": "transmit", "node": "worker-1", "chains": [],
                "text": if is_last { "last try" } else { "early try" },
                "source": client, "destination": server,
                "minor": false, "fault": is_last, "edge": false,
            });
            json!({
                "direction": "request", "label": "A example.test",
                "source": client, "destination": server,
                "decisive": is_last, "minor": false, "hops": [hop],
            })
        };
        let exchange = json!({
            "source": "shop/cart", "protocol": "udp", "outcome": "dropped",
            "client": client, "server": server, "backend": server,
            "packets": [packet(false), packet(false), packet(true)],
        });
        self.with("/exchanges", [exchange])
    }

    /// `worker-1` and so on. Those in `broken` get no answer from the last backend.
    pub fn on_nodes(self, nodes: u32, backends: u32, broken: &[u32]) -> Self {
        let counts = |sent: u32, lost: u32| {
            let count = |host| {
                let answered = if host == backends { sent - lost } else { sent };
                json!({"address": format!("10.244.0.{host}:53"), "sent": sent, "answered": answered})
            };
            Vec::from_iter((1..=backends).map(count))
        };
        let node = |number| {
            let (status, causes, lost) = match broken.contains(&number) {
                true => ("broken", vec!["bridge-netfilter-off"], 4),
                false => ("healthy", vec![], 0),
            };
            json!({
                "name": format!("worker-{number}"), "status": status, "causes": causes,
                "backends": counts(4, lost), "absence": null,
            })
        };
        self.with("/nodes", Vec::from_iter((1..=nodes).map(node)))
            .with("/backends", counts(4 * nodes, 4 * broken.len() as u32))
    }

    pub fn report(&self) -> Report {
        serde_json::from_value(self.0.clone()).unwrap()
    }
}

/// Every field is filled in, with words of its own and then a terminal's escape and a tag.
pub fn finding(cause: &str, confidence: &str) -> Value {
    let words = |field: &str| format!("{field}-of-{cause} \u{1b}[2J<script>");
    json!({
        "cause": cause, "confidence": confidence, "summary": words("summary"),
        "place": {"node": "worker-1"},
        "rule": {
            "backend": "nftables", "family": "ip", "table": "filter", "chain": words("chain"),
            "text": words("rule"), "inferred": false,
        },
        "evidence": [words("evidence"), words("more-evidence")],
        "fix": {
            "text": words("fix"), "risk": words("risk"),
            "commands": [words("command")], "undo": [words("undo")],
        },
        "count": 1, "clients_on": [], "exchange": 0,
    })
}
