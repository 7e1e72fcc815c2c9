use super::Outcome::{self, Answered, Dropped};
use crate::testing::*;

fn outcomes(verdict: &Verdict) -> Vec<Outcome> {
    let exchanges = verdict.report.exchanges.iter();
    exchanges.map(|exchange| exchange.outcome).collect()
}

fn parents(node: &TestNode) -> Vec<Option<usize>> {
    let exchanges = node.verdict().report.exchanges;
    exchanges.iter().map(|exchange| exchange.parent).collect()
}

fn probing_and_watching() -> [TestNode; 2] {
    [TestNode::a(), TestNode::a().watching(COREDNS)]
}

#[test]
fn queries_that_share_a_socket_each_get_their_own_packets_and_answer() {
    for mut node in probing_and_watching() {
        node.query_for(OUTSIDE_NAME, CLIENT, COREDNS).answered();
        node.query_for(OUTSIDE_NAME, CLIENT, COREDNS)
            .aaaa()
            .on_the_same_socket()
            .answered_with(SERVFAIL);
        let verdict = node.verdict();
        verdict.assert_cause(&dns_server_error::CAUSE, Proven);
        let [a, aaaa] = &verdict.report.exchanges[..] else {
            panic!("{:#?}", verdict.report.exchanges);
        };
        assert_eq!(a.client, aaaa.client);
        assert_eq!([a.packets.len(), aaaa.packets.len()], [2, 2]);
        assert_eq!(
            (verdict.first().exchange, verdict.first().count),
            (Some(1), 1)
        );
    }
}

#[test]
fn the_first_querys_answer_does_not_hide_the_loss_of_the_second() {
    for mut node in probing_and_watching() {
        node.query(CLIENT, COREDNS).answered();
        node.query(CLIENT, COREDNS)
            .aaaa()
            .on_the_same_socket()
            .delivered()
            .dropped("SOCKET_RCVBUFF");
        let verdict = node.verdict();
        verdict.assert_cause(&udp_buffer_full::CAUSE, Proven);
        assert_eq!(outcomes(&verdict), [Answered, Dropped]);
    }
}

#[test]
fn the_second_querys_answer_does_not_hide_the_loss_of_the_first() {
    for mut node in probing_and_watching() {
        node.query(CLIENT, COREDNS)
            .delivered()
            .dropped("SOCKET_RCVBUFF");
        node.query(CLIENT, COREDNS)
            .aaaa()
            .on_the_same_socket()
            .answered();
        let verdict = node.verdict();
        verdict.assert_cause(&udp_buffer_full::CAUSE, Proven);
        assert_eq!(outcomes(&verdict), [Dropped, Answered]);
    }
}

#[test]
fn queries_that_share_a_socket_are_each_refused_by_their_own_icmp_error() {
    for mut node in [TestNode::a(), TestNode::a().watching(DNS_SERVICE)] {
        let backend = port_of(API, 53);
        node.set_endpoints(DNS_SERVICE, &[backend]);
        node.query(CLIENT, DNS_SERVICE)
            .translated_to(backend)
            .refused_by(NODE_B, IcmpError::Prohibited);
        node.query(CLIENT, DNS_SERVICE)
            .aaaa()
            .on_the_same_socket()
            .translated_to(backend)
            .refused_by(NODE_B, IcmpError::Prohibited);
        let verdict = node.verdict();
        verdict.assert_cause(&firewall_drop::CAUSE, Likely);
        assert_eq!(verdict.first().count, 2);
    }
}

#[test]
fn a_control_probe_hangs_off_its_parent_and_not_off_the_latest_probe() {
    let mut node = TestNode::a();
    node.connect(CLIENT, OUTSIDE).leaves();
    node.connect(WEB, OUTSIDE).leaves();
    node.connect(NODE_A, OUTSIDE)
        .control_of(0, Role::FromNode)
        .answered();
    assert_eq!(parents(&node), [None, None, Some(0)]);
}

#[test]
fn a_dns_servers_own_query_hangs_off_the_one_for_that_name() {
    let mut node = TestNode::a();
    node.query_for(OUTSIDE_NAME, CLIENT, DNS_SERVICE)
        .translated_to(COREDNS)
        .delivered();
    node.query_for("other.example.", CLIENT, DNS_SERVICE)
        .translated_to(COREDNS)
        .delivered();
    node.query_for(&OUTSIDE_NAME.to_uppercase(), COREDNS, RESOLVER)
        .real()
        .leaves();
    assert_eq!(parents(&node), [None, None, Some(0)]);
}

#[test]
fn another_pods_query_for_the_same_name_hangs_off_nothing() {
    let mut node = TestNode::a();
    node.query_for(OUTSIDE_NAME, CLIENT, COREDNS).delivered();
    node.query_for(OUTSIDE_NAME, WEB, RESOLVER).real().leaves();
    assert_eq!(parents(&node), [None, None]);
}

#[test]
fn each_query_hangs_off_the_one_before_through_a_dns_proxy() {
    let (mut node, proxy) = (TestNode::a(), address([10, 244, 1, 5], 53));
    node.add_pod("shop/dns-proxy", proxy);
    node.query_for(OUTSIDE_NAME, CLIENT, proxy).delivered();
    node.query_for(OUTSIDE_NAME, proxy, COREDNS)
        .real()
        .delivered();
    node.query_for(OUTSIDE_NAME, COREDNS, RESOLVER)
        .real()
        .leaves();
    assert_eq!(parents(&node), [None, Some(0), Some(1)]);
}

#[test]
fn a_dns_servers_own_query_belongs_to_the_one_of_its_record_type() {
    let mut node = TestNode::a();
    node.query_for(OUTSIDE_NAME, CLIENT, COREDNS).answered();
    node.query_for(OUTSIDE_NAME, CLIENT, COREDNS)
        .aaaa()
        .on_the_same_socket()
        .delivered();
    node.query_for(OUTSIDE_NAME, COREDNS, RESOLVER)
        .real()
        .masqueraded()
        .answered();
    node.query_for(OUTSIDE_NAME, COREDNS, RESOLVER)
        .aaaa()
        .real()
        .masqueraded()
        .leaves();
    node.verdict()
        .assert_cause(&dns_upstream_unreachable::CAUSE, Likely);
    assert_eq!(parents(&node), [None, None, Some(0), Some(1)]);
}
