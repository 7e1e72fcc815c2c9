//! Monitor mode, as a DaemonSet spells it: in arguments, a port and Prometheus's annotations.

use serde_json::{Value, json};

use super::DEFAULT_METRICS_PORT;
use super::agent_set::{AgentSet, items, remove};

const PORT_NAME: &str = "metrics";
const SCRAPE_ANNOTATION: &str = "prometheus.io/scrape";
const PORT_ANNOTATION: &str = "prometheus.io/port";

impl AgentSet {
    /// `None` unless it is in monitor mode.
    pub(super) fn metrics_port(&self) -> Option<u16> {
        let (port, others) = self.arguments();
        let is_monitoring = others.get(1).is_some_and(|mode| mode == "monitor");
        is_monitoring.then_some(port.unwrap_or(DEFAULT_METRICS_PORT))
    }

    pub(super) fn set_metrics_port(&mut self, port: Option<u16>) {
        let earlier = self.metrics_port();
        if port == earlier {
            return;
        }
        let mut ports: Vec<_> = items(&self.agent()["ports"]).cloned().collect();
        ports.retain(|one| one["name"] != PORT_NAME && one["containerPort"] != json!(earlier));
        match port {
            Some(port) => {
                if earlier.is_none() {
                    self.agent_mut()["args"] = json!(["agent", "monitor", "--address=$(NODE_IP)"]);
                }
                self.listen_on(port);
                ports.push(json!({"name": PORT_NAME, "containerPort": port}));
            }
            None => self.agent_mut()["args"] = json!(["agent", "idle"]),
        }
        self.agent_mut()["ports"] = ports.into();
        self.advertise(port);
    }

    pub(super) fn listen_on(&mut self, port: u16) {
        let (_, mut arguments) = self.arguments();
        arguments.push(format!("--port={port}"));
        self.agent_mut()["args"] = arguments.into();
    }

    pub(super) fn advertise(&mut self, port: Option<u16>) {
        let annotations = &mut self.template_mut()["metadata"]["annotations"];
        let Some(port) = port else {
            remove(annotations, SCRAPE_ANNOTATION);
            return remove(annotations, PORT_ANNOTATION);
        };
        annotations[PORT_ANNOTATION] = port.to_string().into();
        if annotations[SCRAPE_ANNOTATION].is_null() {
            annotations[SCRAPE_ANNOTATION] = "true".into();
        }
    }

    /// The value of `--port`, and all the other arguments.
    fn arguments(&self) -> (Option<u16>, Vec<String>) {
        let mut words = items(&self.agent()["args"]).filter_map(Value::as_str);
        let (mut port, mut others) = (None, Vec::new());
        while let Some(word) = words.next() {
            match word.split_once('=') {
                Some(("--port", value)) => port = Some(value),
                None if word == "--port" => port = words.next(),
                _ => others.push(word.to_owned()),
            }
        }
        (port.and_then(|text| text.parse().ok()), others)
    }
}
