use crate::testing::*;

#[test]
fn a_healthy_node_has_no_findings_however_it_is_wired() {
    for mut node in [
        TestNode::a(),
        TestNode::a().routed(),
        TestNode::a().tunnelled(),
    ] {
        node.verdict().assert_healthy();
        node.connect(CLIENT, WEB_SERVICE)
            .translated_to(WEB)
            .answered();
        node.connect(CLIENT, API_SERVICE)
            .translated_to(API)
            .answered();
        node.connect(CLIENT, OUTSIDE).masqueraded().answered();
        node.verdict().assert_healthy();
    }
}

#[test]
fn independent_faults_each_keep_their_own_confidence_and_the_surest_comes_first() {
    let mut node = TestNode::a();
    node.rule("FORWARD", Match::To(OUTSIDE), Step::Drop);
    node.close_sockets(WEB);
    node.connect(CLIENT, port_of(API, 9090)).leaves();
    node.connect(CLIENT, API).reset();
    node.connect(CLIENT, OUTSIDE).dropped_by("FORWARD");
    node.connect(CLIENT, WEB).delivered().dropped("NO_SOCKET");
    node.verdict().assert_causes(&[
        (&firewall_drop::CAUSE, Proven),
        (&no_listener::CAUSE, Proven),
        (&no_listener::CAUSE, Likely),
        (&unanswered_beyond_node::CAUSE, Possible),
    ]);
}

#[test]
fn faults_of_one_rank_at_different_servers_are_independent() {
    let mut node = TestNode::a();
    node.connect(CLIENT, WEB)
        .delivered()
        .dropped("TCP_LISTEN_OVERFLOW");
    node.query(CLIENT, COREDNS)
        .delivered()
        .dropped("SOCKET_RCVBUFF");
    node.verdict().assert_causes(&[
        (&accept_queue_full::CAUSE, Proven),
        (&udp_buffer_full::CAUSE, Proven),
    ]);
}

#[test]
fn a_server_that_fills_both_of_its_sockets_is_one_fault() {
    let mut node = TestNode::a();
    node.connect(CLIENT, COREDNS)
        .delivered()
        .dropped("TCP_LISTEN_OVERFLOW");
    node.query(CLIENT, COREDNS)
        .delivered()
        .dropped("SOCKET_RCVBUFF");
    node.verdict().assert_causes(&[
        (&accept_queue_full::CAUSE, Proven),
        (&udp_buffer_full::CAUSE, Likely),
    ]);
}

#[test]
fn only_the_root_stays_proven_though_its_consequence_was_seen_first() {
    let mut node = TestNode::a();
    node.query(CLIENT, DNS_SERVICE)
        .translated_to(GONE)
        .dropped_after_routing("NEIGH_FAILED");
    node.connect(CLIENT, API).dropped("NEIGH_CREATEFAIL");
    node.arp_table().overflows += 1;
    node.verdict().assert_causes(&[
        (&neighbour_table_full::CAUSE, Proven),
        (&endpoint_unreachable::CAUSE, Likely),
    ]);
}

#[test]
fn a_symptom_comes_after_a_fault_of_its_server() {
    let mut node = TestNode::a();
    node.rule("FORWARD", Match::To(RESOLVER), Step::Drop);
    node.query(CLIENT, COREDNS).answered_with(SERVFAIL);
    node.query(COREDNS, RESOLVER).dropped_by("FORWARD");
    node.verdict().assert_causes(&[
        (&firewall_drop::CAUSE, Proven),
        (&dns_server_error::CAUSE, Likely),
    ]);
}

#[test]
fn a_fault_does_not_weaken_a_symptom_of_other_pods_on_its_node() {
    let mut node = TestNode::a();
    node.rule("FORWARD", Match::To(OUTSIDE), Step::Drop);
    node.connect(WEB, OUTSIDE).dropped_by("FORWARD");
    node.query(CLIENT, COREDNS).delivered();
    node.socket(COREDNS).queued = 768;
    node.verdict().assert_causes(&[
        (&firewall_drop::CAUSE, Proven),
        (&dns_server_silent::CAUSE, Proven),
    ]);
}

#[test]
fn a_fault_on_one_node_does_not_weaken_a_symptom_on_another() {
    let (mut a, mut b) = (TestNode::a(), TestNode::b());
    a.connect(CLIENT, WEB).delivered().dropped("TCP_CSUM");
    b.rule("FORWARD", Match::To(OUTSIDE), Step::Drop);
    b.connect(API, OUTSIDE).dropped_by("FORWARD");
    a.verdict_with(&b)
        .assert_causes(&[
            (&firewall_drop::CAUSE, Proven),
            (&packet_dropped::CAUSE, Proven),
        ])
        .on_node("node-b");
}

#[test]
fn a_full_table_on_one_node_explains_nothing_on_another() {
    let (mut a, mut b) = (TestNode::a(), TestNode::b());
    a.query(CLIENT, DNS_SERVICE)
        .translated_to(GONE)
        .dropped_after_routing("NEIGH_FAILED");
    b.connect(API, OUTSIDE).dropped("NEIGH_CREATEFAIL");
    b.arp_table().overflows += 1;
    a.verdict_with(&b).assert_causes(&[
        (&endpoint_unreachable::CAUSE, Proven),
        (&neighbour_table_full::CAUSE, Proven),
    ]);
}

#[test]
fn the_far_nodes_drop_replaces_the_clients_doubt() {
    let (mut a, mut b) = TestNode::tunnelled_pair();
    b.drop_by_default("FORWARD");
    a.connect(CLIENT, API)
        .arrives_at(&mut b)
        .dropped_by("FORWARD");
    a.verdict_with(&b)
        .assert_cause(&firewall_drop::CAUSE, Proven)
        .on_node("node-b");
}

#[test]
fn repeats_of_one_fault_are_counted_in_one_finding() {
    let mut node = TestNode::a();
    node.drop_by_default("FORWARD");
    node.connect(CLIENT, API).dropped_by("FORWARD");
    node.connect(WEB, OUTSIDE).dropped_by("FORWARD");
    let verdict = node.verdict();
    verdict.assert_cause(&firewall_drop::CAUSE, Proven);
    assert_eq!(verdict.first().count, 2);
}

#[test]
fn a_picked_pod_that_a_policy_isolates_is_no_fault_while_another_gets_through() {
    let mut node = TestNode::a();
    node.dropping_chain("cali-fw-veth10", Match::From(CLIENT));
    node.connect(CLIENT, API)
        .picked()
        .dropped_by("cali-fw-veth10");
    node.verdict()
        .assert_cause(&network_policy_drop::CAUSE, Proven);
    node.connect(WEB, API).picked().answered();
    node.verdict().assert_healthy();
}
