//! What a probe cannot find: trouble in the middle of a connection.

use std::io::Read;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use lab::across::PEER_CAPTURE;
use lab::cluster::{Lab, TARGET_PORT, WEB};
use lab::conversation::Conversation;
use lab::nettrace::Nettrace;
use lab::proxy::Mode;
use lab::scenario::Scenario;

use super::{BEYOND, FIREWALL, converse, judge, start, stop, use_the_node};

const RESET: &str = "connection-reset";
const MTU: &str = "mtu-blackhole";
/// Longer than a jiffy, by which the kernel says who spoke last.
const A_MOMENT: Duration = Duration::from_millis(30);

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken(FIREWALL, rule_cuts_the_replies_of_a_service).resembles(RESET),
        Scenario::broken(FIREWALL, rule_resets_it).resembles(RESET),
        Scenario::broken(FIREWALL, rule_drops_one_segment_in_many),
        Scenario::broken(FIREWALL, rule_in_the_servers_pod_cuts_it).routed(),
        Scenario::broken(FIREWALL, only_acknowledgements_are_dropped).remote_backend(),
        Scenario::broken("packet-dropped", route_goes_under_it).routed(),
        Scenario::inconclusive(BEYOND, stalls_beyond_the_node)
            .overlay()
            .resembles(MTU)
            .in_guests_too(),
        Scenario::broken(FIREWALL, stall_is_followed_to_the_other_node).overlay(),
        Scenario::broken(MTU, long_segments_meet_a_narrow_link).routed(),
        Scenario::broken(RESET, server_aborts_a_request).in_old_guests_too(),
        Scenario::broken(RESET, server_elsewhere_has_forgotten_it).remote_backend(),
        Scenario::broken("conntrack-invalid", entry_vanishes)
            .modes(&[Mode::Nftables])
            .resembles(RESET),
        Scenario::healthy(both_sides_close_with_resets).resembles(RESET),
        Scenario::healthy(one_segment_is_lost_beyond_the_node)
            .remote_backend()
            .resembles(BEYOND),
        Scenario::healthy(outside_client_goes_away).resembles(BEYOND),
    ]
}

fn through_the_service(lab: &mut Lab) -> Result<Conversation> {
    lab.edit_service(WEB, |service| {
        service.endpoints[0].set_port(TARGET_PORT + 1)
    })?;
    let is_local = lab
        .proxy
        .services
        .iter()
        .any(|service| service.endpoints[0].ip() == lab.local.ip());
    let server = if is_local { &lab.local } else { &lab.remote };
    Conversation::open(
        &lab.client,
        lab.web_address(),
        server,
        lab.any(TARGET_PORT + 1),
    )
}

fn rule_cuts_the_replies_of_a_service(lab: &mut Lab) -> Result<()> {
    let mut conversation = through_the_service(lab)?;
    let watcher = start(lab, "")?;
    let chain = lab.add_rule(&lab.node, "forward", "tcp sport 8081 drop")?;
    ensure!(!conversation.answers(100), "the answer arrives");
    let report = judge(lab, watcher, &[FIREWALL])?;
    report
        .has("findings.1", ())?
        .finding_mentions("open already")?;
    report.finding_has(&[
        ("rule.chain", &chain),
        ("place.direction", "reply"),
        ("affected.0.destination", "default/web:80"),
    ])
}

fn rule_resets_it(lab: &mut Lab) -> Result<()> {
    let watcher = start(lab, "")?;
    let mut conversation = converse(lab, &lab.remote, 7000)?;
    let chain = lab.add_rule(&lab.node, "forward", "tcp dport 7000 reject with tcp reset")?;
    ensure!(!conversation.takes_a_turn(), "the connection goes on");
    judge(lab, watcher, &[FIREWALL])?.finding_has(&[("rule.chain", &chain)])
}

fn rule_drops_one_segment_in_many(lab: &mut Lab) -> Result<()> {
    let mut conversation = converse(lab, &lab.local, 7000)?;
    conversation
        .far
        .set_read_timeout(Some(Duration::from_secs(20)))?;
    let chain = lab.add_rule(
        &lab.node,
        "forward",
        "tcp dport 7000 tcp flags & psh == psh numgen inc mod 1000 == 100 drop",
    )?;
    let watcher = start(lab, "")?;
    ensure!(
        (0..200).all(|_| conversation.takes_a_turn()),
        "TCP did not recover"
    );
    judge(lab, watcher, &[FIREWALL])?.finding_has(&[("rule.chain", &chain)])?;
    let events = std::fs::read_to_string(lab::judge::CAPTURE)?
        .matches("{\"event\"")
        .count();
    ensure!(
        events < 20,
        "{events} events were sent up for one lost segment"
    );
    Ok(())
}

fn rule_in_the_servers_pod_cuts_it(lab: &mut Lab) -> Result<()> {
    let mut conversation = through_the_service(lab)?;
    let watcher = start(lab, "")?;
    lab.add_rule(&lab.local, "input", "tcp dport 8081 drop")?;
    ensure!(!conversation.takes_a_turn(), "the connection goes on");
    let report = judge(lab, watcher, &[FIREWALL])?;
    report.finding_has(&[
        ("place.pod", &lab.local.name),
        ("affected.0.destination", "default/web:80"),
    ])
}

/// The sender is on another node, and all of its data arrives.
fn only_acknowledgements_are_dropped(lab: &mut Lab) -> Result<()> {
    let mut conversation = through_the_service(lab)?;
    let watcher = start(lab, "")?;
    let chain = lab.add_rule(&lab.node, "forward", "tcp dport 8081 drop")?;
    conversation.answers(100);
    judge(lab, watcher, &[FIREWALL])?
        .finding_has(&[("rule.chain", &chain), ("place.direction", "request")])
}

fn route_goes_under_it(lab: &mut Lab) -> Result<()> {
    let mut conversation = converse(lab, &lab.remote, 7000)?;
    let watcher = start(lab, "")?;
    lab.node
        .configure(&format!("route add unreachable {}", lab.remote.ip()))?;
    ensure!(!conversation.takes_a_turn(), "the connection goes on");
    let report = judge(lab, watcher, &["packet-dropped"])?;
    report
        .mentions("findings.0.evidence", "route unreachable")?
        .finding_mentions("--functions")
}

fn stalls_beyond_the_node(lab: &mut Lab) -> Result<()> {
    let mut conversation = through_the_service(lab)?;
    let watcher = start(lab, "")?;
    lab.lose_between_nodes("meta l4proto udp")?;
    ensure!(!conversation.asks(3000), "the request arrives");
    let report = judge(lab, watcher, &[BEYOND, "stalled"])?;
    report
        .has("exchanges.0.outcome", "stalled")?
        .has("findings.0.count", 1)?;
    report.has_hop(
        "request",
        &[("kind", "transmit"), ("pod", &lab.client.name)],
    )
}

fn stall_is_followed_to_the_other_node(lab: &mut Lab) -> Result<()> {
    let mut conversation = through_the_service(lab)?;
    let peer = Nettrace::on(&lab.peer, &format!("watch --json --write {PEER_CAPTURE}")).watch()?;
    let watcher = start(lab, "")?;
    lab.add_rule(&lab.peer, "forward", "tcp dport 8081 drop")?;
    ensure!(!conversation.takes_a_turn(), "the connection goes on");
    watcher.await_a_line_with(&[BEYOND])?;
    stop(watcher).and_then(|_| stop(peer))?;
    let report = lab.join()?;
    report
        .has("findings.1", ())?
        .finding_has(&[("place.node", &lab.peer.hostname)])?;
    report.finding_mentions("default/web:80")
}

fn long_segments_meet_a_narrow_link(lab: &mut Lab) -> Result<()> {
    let mut conversation = converse(lab, &lab.local, 7000)?;
    let watcher = start(lab, "")?;
    lab.client.run("ethtool -K eth0 tso off gso off")?;
    lab.node
        .configure(&format!("link set {} mtu 1300", lab.client.veth))?;
    ensure!(
        conversation.takes_a_turn() && !conversation.asks(1400),
        "its size makes no difference"
    );
    judge(lab, watcher, &[MTU]).map(drop)
}

fn server_aborts_a_request(lab: &mut Lab) -> Result<()> {
    let watcher = start(lab, "")?;
    let mut conversation = through_the_service(lab)?;
    sleep(A_MOMENT);
    ensure!(conversation.asks(8), "the request does not arrive");
    ensure!(
        conversation.abort()?.read(&mut [0]).is_err(),
        "the client saw no error"
    );
    let report = judge(lab, watcher, &[RESET, "default/web:80"])?;
    report.finding_has(&[("confidence", "proven"), ("place.pod", &lab.local.name)])
}

fn server_elsewhere_has_forgotten_it(lab: &mut Lab) -> Result<()> {
    let conversation = through_the_service(lab)?;
    lab.add_rule_to(
        &lab.remote,
        "inet hush",
        "output",
        "tcp flags & rst == rst drop",
    )?;
    let mut near = conversation.abort()?;
    lab.remote.nft("delete table inet hush")?;
    let watcher = start(lab, "")?;
    std::io::Write::write_all(&mut near, b"?")?;
    ensure!(near.read(&mut [0]).is_err(), "the client saw no error");
    let report = judge(lab, watcher, &[RESET])?;
    report
        .has("findings.0.confidence", "likely")?
        .finding_mentions("no such connection")
}

fn entry_vanishes(lab: &mut Lab) -> Result<()> {
    lab.node
        .sysctl("net.netfilter.nf_conntrack_tcp_loose", "0")?;
    let watcher = start(lab, "")?;
    let mut conversation = through_the_service(lab)?;
    sleep(A_MOMENT);
    lab.node.run("conntrack --flush")?;
    ensure!(!conversation.answers(8), "the answer arrives");
    judge(lab, watcher, &["conntrack-invalid"]).map(drop)
}

fn both_sides_close_with_resets(lab: &mut Lab) -> Result<()> {
    let watcher = start(lab, "")?;
    let mut served = converse(lab, &lab.local, 7000)?;
    sleep(A_MOMENT);
    ensure!(served.takes_a_turn(), "the connection does not work");
    let _near = served.abort()?;
    let mut abandoned = converse(lab, &lab.local, 7001)?;
    sleep(A_MOMENT);
    std::io::Write::write_all(&mut abandoned.far, b"unread")?;
    drop(abandoned.near);
    let _ = std::io::Write::write_all(&mut abandoned.far, b"more");
    judge(lab, watcher, &[])?
        .mentions("notes", "how some servers close")
        .map(drop)
}

fn one_segment_is_lost_beyond_the_node(lab: &mut Lab) -> Result<()> {
    let mut conversation = through_the_service(lab)?;
    conversation
        .far
        .set_read_timeout(Some(Duration::from_secs(20)))?;
    // With a probe for the tail first, TCP would recover before its timer ran out.
    lab.client.sysctl("net.ipv4.tcp_early_retrans", "0")?;
    lab.lose_between_nodes("tcp dport 8081 tcp flags & psh == psh numgen inc mod 1000 == 0")?;
    let watcher = start(lab, "")?;
    ensure!(
        conversation.takes_a_turn() && lab.dns().works(),
        "TCP did not recover"
    );
    let report = judge(lab, watcher, &[])?;
    ensure!(
        super::row(&report, "default/web:80")?["retries"] == 1,
        "the retry was not counted"
    );
    Ok(())
}

fn outside_client_goes_away(lab: &mut Lab) -> Result<()> {
    let mut conversation = Conversation::open(
        &lab.outside,
        (lab.node.ip(), 7000).into(),
        &lab.node,
        lab.any(7000),
    )?;
    let watcher = start(lab, "")?;
    lab.add_rule(&lab.outside, "input", "tcp sport 7000 drop")?;
    ensure!(!conversation.answers(8), "the answer arrives");
    let has_stalled =
        || std::fs::read_to_string(lab::judge::CAPTURE).is_ok_and(|it| it.contains("\"times\":3"));
    lab::machine::eventually("it has timed out three times", has_stalled)?;
    use_the_node(lab)?;
    judge(lab, watcher, &[])?
        .mentions("notes", "may have gone")
        .map(drop)
}
