//! What a plan has each node do.

use tracer_model::net::Protocol;
use tracer_model::record::Target;

use super::plan::{Mode, Plan, Question};
use crate::fleet::protocol::{Order, Origin, Task, Topic, Tracing};

impl Plan {
    pub(super) fn label(&self) -> String {
        let address = match self.destination.ports[..] {
            [] => String::new(),
            [(Protocol::Udp, only)] => format!("{only}/udp"),
            [(_, only)] => only.to_string(),
            [(_, first), ..] => first.ip().to_string(),
        };
        match (&self.mode, &self.destination.service) {
            (Mode::Probe(Question::Dns(_), ..) | Mode::Watch(Question::Dns(_), ..), _) => {
                "DNS".to_owned()
            }
            (_, Some(name)) => format!("{name} ({address})"),
            (_, None) => address,
        }
    }

    /// What `node` does about the question itself.
    pub(super) fn main_order(&self, node: &str) -> Order {
        let task = match &self.mode {
            Mode::Doctor => Task::Doctor,
            Mode::Recall => Task::Recall,
            Mode::Probe(question, origin, tracing, probing) => Task::Probe {
                topic: self.topic(question),
                origin: origin.clone(),
                tracing: *tracing,
                effort: probing.effort,
                allowance: self.allowance(*probing),
            },
            Mode::Watch(question, origin, tracing, _) => {
                let is_a_client = self.clients.iter().any(|client| client == node);
                let origin = if is_a_client {
                    origin
                } else {
                    &Origin::Anywhere
                };
                self.watch(node, self.topic(question), origin.clone(), *tracing)
            }
        };
        self.order(node, task)
    }

    /// What `node` does to see the other nodes' probes arrive.
    pub(super) fn witness_order(&self, node: &str, question: &Question, tracing: Tracing) -> Order {
        let topic = match question {
            // The default name's domain is each node's to know, and is among its search suffixes.
            Question::Dns(None) => Topic::Dns {
                name: Some("kubernetes.default".to_owned()),
            },
            _ => self.topic(question),
        };
        self.order(node, self.watch(node, topic, Origin::Anywhere, tracing))
    }

    fn watch(&self, node: &str, topic: Topic, origin: Origin, tracing: Tracing) -> Task {
        let endpoints = self.destination.endpoints.iter();
        let here = endpoints.filter(|one| one.node.as_deref() == Some(node));
        let backends = here.map(|one| Target {
            protocol: one.protocol,
            address: Some(one.address.ip()),
            port: one.address.port(),
        });
        Task::Watch {
            topic,
            origin,
            tracing,
            backends: backends.collect(),
        }
    }

    fn topic(&self, question: &Question) -> Topic {
        match question {
            Question::Dns(name) => Topic::Dns { name: name.clone() },
            Question::Service(_) => Topic::Service {
                label: self.label(),
                ports: self.destination.ports.clone(),
            },
        }
    }

    fn order(&self, node: &str, task: Task) -> Order {
        Order {
            node: node.to_owned(),
            pod_ranges: self.pod_ranges.clone(),
            // Watches alone start and end at different moments, so they promise nothing.
            fleet_run: matches!(self.mode, Mode::Probe(..)).then(|| self.id.clone()),
            task,
        }
    }
}
