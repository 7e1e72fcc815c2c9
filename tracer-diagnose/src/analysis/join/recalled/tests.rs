use tracer_model::record::IncidentState::{Failing, Healed, Quiet};
use tracer_model::record::{ClusterFacts, Destination};

use super::*;

/// Of `shop/cart`, whose requests went to one backend. The times are in seconds.
fn incident(node: &str, cause: &str, state: IncidentState, [first, last]: [u64; 2]) -> Incident {
    Incident {
        id: format!("{node}-{cause}-{first}").into(),
        node: node.into(),
        cause: cause.into(),
        is_decisive: cause != "unanswered-beyond-node",
        destinations: vec![Destination {
            service: Some("shop/cart".into()),
            address: [10, 96, 0, 9].into(),
        }],
        backends: vec![([10, 244, 1, 5], 8080).into()],
        first_unix_ms: first * 1000,
        last_unix_ms: last * 1000,
        count: 10,
        state,
        ..Incident::default()
    }
}

fn recall(incidents: &[Incident]) -> Report {
    let all = incidents
        .iter()
        .map(|it| Recalled::new(it.clone(), Report::default()));
    report(
        all.collect(),
        &Topic::Cluster,
        &Api::new(&ClusterFacts::default()),
    )
}

#[test]
fn only_what_is_still_failing_is_broken() {
    let of = |state| recall(&[incident("a", "firewall-drop", state, [100, 120])]);
    assert_eq!(
        [Failing, Quiet, Healed].map(|it| of(it).status),
        [Status::Broken, Status::Inconclusive, Status::Healthy]
    );
    assert_eq!(of(Quiet).findings[0].confidence, Confidence::Possible);
    let healed = of(Healed);
    assert!(healed.findings.is_empty());
    assert_eq!(
        healed.headline.to_string(),
        "Nothing is failing now. shop/cart failed, last at 1970-01-01T00:02:00Z, and healed"
    );
}

#[test]
fn a_clients_node_and_its_backends_tell_one_incident() {
    let report = recall(&[
        incident("client", "unanswered-beyond-node", Quiet, [99, 121]),
        incident("server", "firewall-drop", Healed, [100, 120]),
    ]);
    let [only] = &report.incidents[..] else {
        panic!("{:?}", report.incidents)
    };
    assert_eq!(
        (&*only.cause, only.count, only.nodes.len()),
        ("firewall-drop", 10, 2)
    );
    assert_eq!(report.status, Status::Healthy);
}

#[test]
fn a_healed_fault_does_not_explain_failures_that_outlast_it() {
    let report = recall(&[
        incident("client", "unanswered-beyond-node", Failing, [99, 500]),
        incident("server", "firewall-drop", Healed, [100, 120]),
    ]);
    assert_eq!(
        (report.incidents.len(), report.status),
        (2, Status::Inconclusive)
    );
}

#[test]
fn one_fault_on_many_nodes_is_failing_while_any_has_it() {
    let report = recall(&[
        incident("a", "no-endpoints", Healed, [100, 120]),
        incident("b", "no-endpoints", Failing, [110, 200]),
        incident("a", "no-endpoints", Healed, [10, 20]),
    ]);
    let told = Vec::from_iter(report.incidents.iter().map(|it| (it.state, it.count)));
    assert_eq!(told, [(Failing, 20), (Healed, 10)]);
}
