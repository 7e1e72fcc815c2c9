//! The capture of a fleet's client, which holds what the API said and no node.

use tracer_model::record::{AbsentNode, ClusterFacts, Method, Question, Record};
use tracer_model::text::text;

pub fn client_capture(method: Method, facts: ClusterFacts) -> Vec<Record> {
    vec![
        Record::Question(Question {
            method,
            ..Question::default()
        }),
        Record::Cluster(facts.into()),
        Record::End { time_ns: 0 },
    ]
}

pub fn absent(name: &str) -> AbsentNode {
    AbsentNode {
        name: name.into(),
        why: text!("Its agent did not start."),
        missing_resolv_conf: None,
    }
}
