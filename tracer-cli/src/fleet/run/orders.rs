//! What a plan has each node do.

use tracer_model::record::{Endpoint, Method, Origin, Question, Target, Topic};
use tracer_model::text::HostName;

use super::plan::Plan;
use crate::fleet::agent::Recall;
use crate::fleet::protocol::{Order, Task};

impl Plan {
    /// What `node` does about the question itself.
    pub(super) fn main_order(&self, node: &HostName) -> Order {
        let mut question = self.request.question.clone();
        if !self.clients.contains(node) {
            question.origin = Origin::Anywhere;
        }
        if let Some(pod) = self.pods.get(node) {
            question.origin = Origin::Pod(pod.clone());
        }
        let target = self
            .request
            .target
            .as_ref()
            .filter(|_| question.sends_probes());
        let task = match question.method {
            Method::Recall => Task::Recall(Recall {
                since: self.request.since,
                namespaces: self.request.namespaces.clone(),
                endpoints: self.endpoints_on(node).map(|one| one.address).collect(),
            }),
            _ => Task::Answer,
        };
        Order {
            task,
            query_string: target.and_then(|target| target.query_string.clone()),
            ..self.order(node, question)
        }
    }

    /// What `node` does to see the other nodes' probes arrive.
    pub(super) fn receivers_order(&self, node: &HostName, asked: &Question) -> Order {
        let mut question = Question {
            origin: Origin::Anywhere,
            method: Method::Watch,
            ..asked.clone()
        };
        if let Topic::Dns { name } = &mut question.topic {
            // The default name's domain is each node's to know, and is among its search suffixes.
            name.get_or_insert("kubernetes.default".into());
        }
        self.order(node, question)
    }

    /// For a task that needs no more than the node.
    pub(super) fn order_to(&self, node: &HostName, task: Task) -> Order {
        Order {
            node: node.clone(),
            pod_ranges: self.pod_ranges.clone(),
            tracing: self.request.tracing.clone(),
            task,
            ..Order::default()
        }
    }

    fn endpoints_on(&self, node: &HostName) -> impl Iterator<Item = &Endpoint> {
        self.destination
            .all_endpoints()
            .filter(move |one| one.node.as_ref() == Some(node))
    }

    pub(super) fn order(&self, node: &HostName, question: Question) -> Order {
        let backends = self.endpoints_on(node).map(|one| Target {
            protocol: one.protocol,
            address: Some(one.address.ip()),
            port: one.address.port(),
        });
        Order {
            question,
            max_probes: self.probes_per_node(),
            backends: backends.collect(),
            ..self.order_to(node, Task::Answer)
        }
    }
}
