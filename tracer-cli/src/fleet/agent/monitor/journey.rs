//! A capture of one failed exchange.

use std::sync::Arc;

use tracer_diagnose::evidence::Case;
use tracer_model::node::Node;
use tracer_model::record::{Record, Scope, Target, Topic, Visibility};

use super::incidents::Attempt;
use super::{TIMEOUT, question};

/// With no clock records it claims to have watched at no time, so a join never takes what it leaves
/// out for loss.
pub fn records(
    case: &Case,
    attempt: &Attempt,
    nodes: [&Arc<Node>; 2],
    visibility: &Visibility,
) -> Vec<Record> {
    let Attempt {
        protocol, server, ..
    } = *attempt;
    let (topic, mut targets) = match attempt.is_of_dns {
        true => (Topic::default(), Target::ANY_DNS.to_vec()),
        false => (
            Topic::Service {
                name: attempt.destination.service.clone(),
                ports: vec![(protocol, server)],
                dialled: None,
            },
            vec![Target {
                protocol,
                address: Some(server.ip()),
                port: server.port(),
            }],
        ),
    };
    // Only a watch of every connection makes anything of a reset in one that is open.
    targets.extend(
        case.exchange
            .is_midstream
            .then_some(Target::every(protocol)),
    );
    let packets = case.exchange.packets.iter();
    let mut events = Vec::from_iter(packets.flat_map(|one| one.events()).cloned());
    events.sort_by_key(|event| event.time_ns);
    let mut records = vec![
        Record::Question(question(topic)),
        Record::Visibility(visibility.clone()),
    ];
    records.extend(nodes.map(|node| Record::Node(Arc::clone(node))));
    records.push(Record::Scope(Scope {
        targets,
        ..Scope::default()
    }));
    records.extend(events.into_iter().map(Record::Event));
    records.extend(case.exchange.news.as_deref().cloned().map(Record::Socket));
    records.push(Record::End {
        time_ns: case.exchange.last_event_ns() + TIMEOUT.as_nanos() as u64,
    });
    records
}
