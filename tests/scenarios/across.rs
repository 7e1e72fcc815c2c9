//! Two nodes' captures, joined: faults on the peer and between the nodes.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use lab::cluster::{KUBE_DNS, Lab, NODE, PEER, TARGET_PORT, WEB};
use lab::plan::subnet_of;
use lab::question::Question;
use lab::report::Report;
use lab::scenario::Scenario;

pub const UNDERLAY: &str = "underlay-loss";
const DUPLICATE: &str = "pod-cidr-duplicate";
const ASYMMETRIC: &str = "asymmetric-return";
const NODE_PORT: u16 = 30080;

pub fn scenarios() -> Vec<Scenario> {
    let scenarios = [
        Scenario::healthy(routed_round_trip).resembles(UNDERLAY),
        Scenario::healthy(outside_client_is_masqueraded).resembles(ASYMMETRIC),
        Scenario::broken(ASYMMETRIC, outside_client_is_not_masqueraded).resembles(UNDERLAY),
        Scenario::broken(UNDERLAY, switch_loses_the_syn),
        Scenario::broken(UNDERLAY, switch_loses_the_reply).resembles(ASYMMETRIC),
        Scenario::broken(UNDERLAY, both_nodes_only_watch),
        Scenario::broken("firewall-drop", peer_drops_the_masqueraded_request).resembles(UNDERLAY),
        Scenario::broken("firewall-drop", peer_drops_the_reply).resembles(UNDERLAY),
        Scenario::broken("no-listener", server_on_the_peer_is_down).resembles(DUPLICATE),
        Scenario::broken(DUPLICATE, peer_claims_the_same_range),
    ];
    scenarios.map(Scenario::remote_backend).into()
}

/// The request must pass the node and then the peer, the reply the reverse, and time must run on.
pub fn check_round_trip(lab: &Lab, report: &Report) -> Result<()> {
    let (node, peer) = (&*lab.node.hostname, &*lab.peer.hostname);
    let mut times = Vec::new();
    for (packet, wanted) in [(0, [node, peer]), (1, [peer, node])] {
        let hops = format!("exchanges.0.packets.{packet}.hops");
        let mut nodes = report.column(&hops, "node");
        nodes.dedup();
        ensure!(nodes == wanted, "packet {packet} passed {nodes:?}");
        times.extend(
            report
                .list(&hops)
                .iter()
                // A server can reply before the kernel has freed the request.
                .filter(|hop| hop["kind"] != "socket")
                .filter_map(|hop| hop["time_us"].as_u64()),
        );
    }
    ensure!(times.is_sorted(), "time runs backwards: {times:?}");
    report.has_hop("request", &[("pod", &lab.remote.name)])
}

fn remote_web(lab: &Lab) -> String {
    format!("service {}", SocketAddr::new(lab.remote.ip(), TARGET_PORT))
}

fn routed_round_trip(lab: &mut Lab) -> Result<()> {
    check_round_trip(lab, &lab.diagnose_across(&lab.dns(), "dns")?)
}

fn from_outside(lab: &mut Lab) -> Result<Question> {
    lab.edit_service(WEB, |service| service.node_port = Some(NODE_PORT))?;
    Ok(Question::fetch(&lab.outside, (lab.node.ip(), NODE_PORT).into()).watched())
}

fn outside_client_is_masqueraded(lab: &mut Lab) -> Result<()> {
    let question = from_outside(lab)?;
    check_round_trip(lab, &lab.diagnose_across(&question, &remote_web(lab))?)
}

fn outside_client_is_not_masqueraded(lab: &mut Lab) -> Result<()> {
    let question = from_outside(lab)?;
    lab.add_rule(&lab.node, "forward", "meta mark set 0")?;
    let report = lab.diagnose_across(&question, &remote_web(lab))?;
    report.finding_has(&[
        ("place.node", &lab.peer.hostname),
        ("place.direction", "reply"),
    ])
}

fn switch_loses_the_syn(lab: &mut Lab) -> Result<()> {
    lab.lose_between_nodes(&format!("tcp dport {TARGET_PORT}"))?;
    let report = lab.diagnose_across(&lab.web(), &format!("service {WEB}"))?;
    report.mentions("findings.0.fix.text", format!("tcp port {TARGET_PORT}"))?;
    report.finding_has(&[("confidence", "proven"), ("place.direction", "request")])
}

fn switch_loses_the_reply(lab: &mut Lab) -> Result<()> {
    lab.lose_between_nodes("udp sport 53")?;
    let report = lab.diagnose_across(&lab.dns(), "dns")?;
    report.has_hop("reply", &[("pod", &lab.remote.name)])?;
    report.finding_has(&[
        ("place.node", &lab.peer.hostname),
        ("place.direction", "reply"),
    ])
}

fn both_nodes_only_watch(lab: &mut Lab) -> Result<()> {
    lab.lose_between_nodes("udp dport 53")?;
    let report = lab.diagnose_across(&lab.dns().watched(), "dns")?;
    report
        .has("findings.0.count", 1)?
        .has("findings.1", ())
        .map(drop)
}

fn peer_drops_the_masqueraded_request(lab: &mut Lab) -> Result<()> {
    let chain = lab.add_rule(
        &lab.peer,
        "forward",
        &format!("tcp dport {TARGET_PORT} drop"),
    )?;
    let question = Question::fetch(&lab.node, lab.web_address()).starting_at("--host");
    let report = lab.diagnose_across(&question, &remote_web(lab))?;
    report.finding_has(&[("place.node", &lab.peer.hostname), ("rule.chain", &chain)])
}

/// Both watches see this one failure, which must be counted once.
fn peer_drops_the_reply(lab: &mut Lab) -> Result<()> {
    let chain = lab.add_rule(&lab.peer, "forward", "udp sport 53 drop")?;
    let report = lab.diagnose_across(&lab.dns().watched(), "dns")?;
    report.has("findings.0.count", 1)?.has("findings.1", ())?;
    report.finding_has(&[
        ("clients_on.0", &lab.node.hostname),
        ("place.direction", "reply"),
        ("rule.chain", &chain),
    ])
}

fn server_on_the_peer_is_down(lab: &mut Lab) -> Result<()> {
    lab.servers.others.clear();
    let report = lab.diagnose_across(&lab.dns(), "dns")?;
    report.finding_has(&[("confidence", "proven"), ("place.pod", &lab.remote.name)])
}

fn peer_claims_the_same_range(lab: &mut Lab) -> Result<()> {
    let [gateway, server] = [1, 120].map(|host| lab.plan.pod(lab.family(), NODE, host));
    let (bridge, range) = (lab.plan.bridge, lab.plan.pod_range(lab.family(), NODE));
    lab.peer.configure(&format!(
        "route delete {range}\naddress add {} dev {bridge}",
        subnet_of(gateway)
    ))?;
    lab.remote
        .configure(&format!("address add {} dev eth0", subnet_of(server)))?;
    lab.edit_service(KUBE_DNS, |service| service.endpoints[0].set_ip(server))?;
    lab.proxy.sync(&lab.plan, &lab.peer, PEER)?;
    let report = lab.diagnose_across(&lab.dns(), "dns")?;
    report.mentions("findings.0.summary", &lab.peer.hostname)?;
    report.finding_mentions(range)
}
