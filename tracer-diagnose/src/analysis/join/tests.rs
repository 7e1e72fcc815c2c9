use std::net::SocketAddr;

use tracer_model::record::{AbsentNode, ClusterFacts, LocalPolicy, Method};
use tracer_model::text::text;

use crate::testing::*;

fn fleet(method: Method, facts: ClusterFacts, nodes: &[TestNode]) -> Verdict {
    let mut captures: Vec<_> = nodes.iter().map(TestNode::records).collect();
    captures.push(client_capture(method, facts));
    Verdict::of_captures(&captures)
}

fn probed(facts: ClusterFacts, nodes: &[TestNode]) -> Verdict {
    fleet(Method::default(), facts, nodes)
}

fn rows(verdict: &Verdict) -> Vec<(&str, Status)> {
    let rows = verdict.report.nodes.iter();
    rows.map(|row| (row.name.as_str(), row.status)).collect()
}

fn without(absent: impl Into<Vec<AbsentNode>>) -> ClusterFacts {
    ClusterFacts {
        absent: absent.into(),
        ..ClusterFacts::default()
    }
}

fn healthy() -> TestNode {
    let mut node = TestNode::a();
    node.query(CLIENT, DNS_SERVICE)
        .translated_to(COREDNS)
        .answered();
    node
}

/// Under IPVS, which does not say why it has no endpoint for the Service.
fn refused(mut node: TestNode, client: SocketAddr, service: SocketAddr) -> TestNode {
    node.use_proxy(Proxy::Ipvs);
    node.set_endpoints(service, &[]);
    node.connect(client, service).dropped_at(Hook::Input);
    node
}

/// That of `shop/api`, whose pod is on node-b.
fn local_policy(entry_node: Option<&str>) -> ClusterFacts {
    let policy = LocalPolicy {
        service: "shop/api".into(),
        field: "internalTrafficPolicy".into(),
        addresses: vec![API_SERVICE.ip()],
        entry_node: entry_node.map(Into::into),
        nodes: ["node-b".into()].into(),
    };
    ClusterFacts {
        local_policy: Some(policy),
        ..ClusterFacts::default()
    }
}

/// Both nodes have had a monitor.
fn recalled(absent: &[AbsentNode], failures: &[TestNode]) -> Verdict {
    let monitored = vec![("node-a".into(), 0), ("node-b".into(), 0)];
    fleet(
        Method::Recall,
        ClusterFacts {
            monitored,
            ..without(absent)
        },
        failures,
    )
}

#[test]
fn an_absent_node_keeps_the_cluster_from_being_healthy() {
    probed(without([]), &[healthy()]).assert_healthy();
    let verdict = probed(without([absent("node-b")]), &[healthy()]);
    verdict
        .assert_causes(&[])
        .assert_status(Status::Inconclusive);
    assert_eq!(
        rows(&verdict),
        [
            ("node-a", Status::Healthy),
            ("node-b", Status::Inconclusive)
        ]
    );
}

#[test]
fn an_absent_node_does_not_soften_a_fault_elsewhere() {
    probed(
        without([absent("node-b")]),
        &[refused(TestNode::a(), CLIENT, WEB_SERVICE)],
    )
    .assert_cause(&no_endpoints::CAUSE, Likely)
    .assert_status(Status::Broken);
}

#[test]
fn nodes_that_are_absent_for_want_of_one_resolv_conf_are_one_fault() {
    let path = "/run/systemd/resolve/resolv.conf";
    let stopped = ["node-b", "node-c"].map(|name| AbsentNode {
        missing_resolv_conf: Some(path.into()),
        ..absent(name)
    });
    for reporting in [vec![healthy()], vec![]] {
        let verdict = probed(without(stopped.clone()), &reporting);
        verdict
            .assert_cause(&resolv_conf_missing::CAUSE, Likely)
            .about(Subject::File(path.into()))
            .assert_status(Status::Broken);
        assert_eq!(verdict.first().clients_on, ["node-b", "node-c"]);
    }
}

#[test]
fn the_apis_reason_for_an_empty_service_is_the_first_evidence() {
    let why = text!("Its selector matches no pod.");
    let facts = ClusterFacts {
        why_no_endpoints: vec![why.clone()],
        ..ClusterFacts::default()
    };
    let verdict = probed(facts, &[refused(TestNode::a(), CLIENT, WEB_SERVICE)]);
    verdict.assert_cause(&no_endpoints::CAUSE, Likely);
    assert_eq!(verdict.first().evidence.first(), Some(&why));
}

#[test]
fn a_local_policy_explains_an_empty_service_only_on_a_node_without_its_pod() {
    let nodes = [
        refused(TestNode::a(), CLIENT, API_SERVICE),
        refused(TestNode::b(), API, API_SERVICE),
    ];
    let verdict = probed(local_policy(None), &nodes);
    verdict.assert_causes(&[
        (&no_local_endpoints::CAUSE, Likely),
        (&no_endpoints::CAUSE, Likely),
    ]);
    assert_eq!(verdict.first().clients_on, ["node-a"]);
}

#[test]
fn a_local_policy_does_not_explain_another_service() {
    probed(
        local_policy(None),
        &[refused(TestNode::a(), CLIENT, WEB_SERVICE)],
    )
    .assert_cause(&no_endpoints::CAUSE, Likely);
}

#[test]
fn a_local_policy_goes_by_the_node_at_which_the_request_enters() {
    probed(
        local_policy(Some("node-b")),
        &[refused(TestNode::a(), CLIENT, API_SERVICE)],
    )
    .assert_cause(&no_endpoints::CAUSE, Likely);
}

#[test]
fn the_order_of_the_captures_does_not_change_the_report() {
    let (mut a, mut b) = TestNode::tunnelled_pair();
    a.connect(CLIENT, API)
        .arrives_at(&mut b)
        .dropped("UDP_CSUM");
    let mut c = TestNode::c();
    c.connect(NODE_C, port_of(NODE_C, 443))
        .delivered()
        .dropped("NO_SOCKET");
    let client = client_capture(Method::default(), without([absent("node-d")]));
    let mut captures = [a.records(), b.records(), c.records(), client];
    let first = Verdict::of_captures(&captures);
    first.assert_causes(&[
        (&tunnel_bad_checksum::CAUSE, Proven),
        (&no_listener::CAUSE, Proven),
    ]);
    for _ in 0..2 {
        captures.reverse();
        for _ in 0..captures.len() {
            captures.rotate_left(1);
            let report = Verdict::of_captures(&captures).report;
            assert_eq!(format!("{report:#?}"), format!("{:#?}", first.report));
        }
    }
}

#[test]
fn a_kept_journey_with_no_incident_may_be_over() {
    let [mut dropped, mut failed] = [(); 2].map(|()| TestNode::a().watching(COREDNS));
    dropped
        .query(CLIENT, COREDNS)
        .delivered()
        .dropped("SOCKET_RCVBUFF");
    failed.query(CLIENT, COREDNS).answered_with(SERVFAIL);
    let verdict = recalled(&[], &[dropped, failed]);
    verdict
        .assert_causes(&[
            (&udp_buffer_full::CAUSE, Possible),
            (&dns_server_error::CAUSE, Possible),
        ])
        .assert_status(Status::Inconclusive);
    assert_eq!(
        rows(&verdict),
        [
            ("node-a", Status::Inconclusive),
            ("node-b", Status::Healthy)
        ]
    );
    let journeys = verdict.report.findings.iter().map(|one| one.exchange);
    assert!(journeys.eq([Some(0), Some(1)]));
}

#[test]
fn recall_with_no_kept_failure_is_healthy_unless_a_node_is_absent() {
    recalled(&[], &[]).assert_healthy();
    recalled(&[absent("node-c")], &[]).assert_status(Status::Inconclusive);
}
