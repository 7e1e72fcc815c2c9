//! Pod traffic that travels between the nodes inside a tunnel.

use anyhow::Result;
use lab::cluster::{Lab, NODE, PEER};
use lab::scenario::Scenario;
use lab::wiring::{TUNNEL, TUNNEL_PORT, UPLINK, tunnel_mac};

use crate::across::{UNDERLAY, check_round_trip};
use crate::restricted::withhold_drop_reasons;

const STALE_MAC: &str = "tunnel-stale-mac";
const BAD_CHECKSUM: &str = "tunnel-bad-checksum";
const PEER_MISSING: &str = "tunnel-peer-missing";
const WRONG_PEER: &str = "tunnel-wrong-peer";

pub fn scenarios() -> Vec<Scenario> {
    let of_vxlan = [
        Scenario::healthy(vxlan_round_trip)
            .resembles(BAD_CHECKSUM)
            .resembles(PEER_MISSING),
        Scenario::broken(PEER_MISSING, forwarding_entry_is_gone).resembles("route-missing"),
        Scenario::broken(UNDERLAY, switch_loses_the_tunnel).resembles(WRONG_PEER),
        Scenario::broken("firewall-drop", peer_drops_the_tunnel).resembles(STALE_MAC),
        Scenario::broken(STALE_MAC, peer_changed_its_mac).resembles(UNDERLAY),
        Scenario::broken(STALE_MAC, node_changed_its_mac),
        Scenario::broken(BAD_CHECKSUM, checksum_is_damaged_on_the_way),
        Scenario::broken(BAD_CHECKSUM, checksum_is_damaged_and_no_reason_given),
        Scenario::broken(WRONG_PEER, tunnel_leads_to_another_machine)
            .resembles(UNDERLAY)
            .resembles(PEER_MISSING),
        Scenario::broken("packet-dropped", peer_has_no_tunnel).resembles(UNDERLAY),
        Scenario::broken("packet-dropped", peers_tunnel_is_down_and_no_reason_given)
            .resembles(BAD_CHECKSUM),
        Scenario::broken("route-missing", peer_has_no_route_back).resembles(UNDERLAY),
    ];
    let others = [
        Scenario::healthy(geneve_round_trip),
        Scenario::broken(UNDERLAY, switch_loses_ipip).ipv4_only(),
        Scenario::broken(UNDERLAY, switch_loses_gre).ipv4_only(),
        Scenario::broken("firewall-drop", peer_drops_ethernet_in_gre)
            .ipv4_only()
            .in_slow_guests_only(),
    ];
    let others = others.map(|scenario| scenario.remote_backend().in_guests_only());
    of_vxlan
        .map(Scenario::overlay)
        .into_iter()
        .chain(others)
        .collect()
}

/// The sender leaves the outer checksum for the device to finish, which is normal.
fn vxlan_round_trip(lab: &mut Lab) -> Result<()> {
    check_round_trip(lab, &lab.diagnose_across(&lab.dns(), "dns")?)
}

fn switch_loses_the_tunnel(lab: &mut Lab) -> Result<()> {
    lab.lose_between_nodes(&format!("udp dport {TUNNEL_PORT}"))?;
    let report = lab.diagnose_across(&lab.dns(), "dns")?;
    report.mentions("findings.0.fix.text", format!("UDP port {TUNNEL_PORT}"))?;
    report.finding_has(&[("confidence", "proven"), ("place.direction", "request")])
}

fn peer_drops_the_tunnel(lab: &mut Lab) -> Result<()> {
    let chain = lab.add_rule(&lab.peer, "input", &format!("udp dport {TUNNEL_PORT} drop"))?;
    let report = lab.diagnose_across(&lab.dns(), "dns")?;
    report.finding_has(&[("place.node", &lab.peer.hostname), ("rule.chain", &chain)])
}

fn peer_changed_its_mac(lab: &mut Lab) -> Result<()> {
    lab.peer
        .configure(&format!("link set {TUNNEL} address {}", tunnel_mac(9)))?;
    let report = lab.diagnose_across(&lab.dns(), "dns")?;
    report.mentions("findings.0.evidence", tunnel_mac(9))?;
    report.mentions("findings.0.evidence", tunnel_mac(PEER))?;
    report.finding_has(&[("place.node", &lab.peer.hostname)])
}

/// The receiver can tell this one alone.
fn node_changed_its_mac(lab: &mut Lab) -> Result<()> {
    let (far_end, mac) = (lab.plan.pod(lab.family(), PEER, 0), tunnel_mac(PEER));
    // A new address flushes the device's neighbours.
    lab.node.configure(&format!(
        "link set {TUNNEL} address {}\nneighbour replace {far_end} lladdr {mac} dev {TUNNEL}",
        tunnel_mac(9)
    ))?;
    lab.diagnose(&lab.dns())?
        .finding_has(&[("place.direction", "reply")])
}

fn checksum_is_damaged_on_the_way(lab: &mut Lab) -> Result<()> {
    // With offload on, a veth vouches for every checksum.
    for host in [&lab.node, &lab.peer] {
        host.run(&format!("ethtool -K {UPLINK} tx off rx off"))?;
    }
    lab.client.run("ethtool -K eth0 tx off")?;
    let damage = format!("udp dport {TUNNEL_PORT} @th,48,16 set 0x1234");
    lab.add_rule_to(&lab.outside, "bridge underlay", "forward", &damage)?;
    let report = lab.diagnose_across(&lab.dns(), "dns")?;
    report.mentions("findings.0.fix.text", lab.node.ip())?;
    report.finding_has(&[("place.node", &lab.peer.hostname)])
}

fn checksum_is_damaged_and_no_reason_given(lab: &mut Lab) -> Result<()> {
    withhold_drop_reasons(&lab.peer)?;
    checksum_is_damaged_on_the_way(lab)?;
    lab.join()?.finding_has(&[("confidence", "likely")])
}

/// The switch floods the unknown MAC address, so the peer overhears a packet that is not for it.
fn tunnel_leads_to_another_machine(lab: &mut Lab) -> Result<()> {
    let (mac, wrong) = (tunnel_mac(PEER), lab.plan.lan(lab.family(), 0, 77));
    lab.node.run(&format!(
        "bridge fdb replace {mac} dev {TUNNEL} dst {wrong}"
    ))?;
    lab.node.configure(&format!(
        "neighbour replace {wrong} lladdr 02:00:00:00:77:77 dev {UPLINK}"
    ))?;
    let report = lab.diagnose_across(&lab.dns(), "dns")?;
    report.mentions("findings.0.summary", wrong)?;
    report.mentions("findings.0.evidence", lab.peer.ip())?;
    report.finding_has(&[("place.node", &lab.node.hostname)])
}

fn peer_has_no_tunnel(lab: &mut Lab) -> Result<()> {
    lab.peer.configure(&format!("link delete {TUNNEL}"))?;
    let report = lab.diagnose_across(&lab.dns(), "dns")?;
    report.mentions("findings.0.summary", TUNNEL_PORT)?;
    report.finding_has(&[("place.node", &lab.peer.hostname)])
}

fn peers_tunnel_is_down_and_no_reason_given(lab: &mut Lab) -> Result<()> {
    withhold_drop_reasons(&lab.peer)?;
    lab.peer.configure(&format!("link set {TUNNEL} down"))?;
    lab.diagnose_across(&lab.dns(), "dns").map(drop)
}

fn peer_has_no_route_back(lab: &mut Lab) -> Result<()> {
    lab.peer.configure(&format!(
        "route delete {}",
        lab.plan.pod_range(lab.family(), NODE)
    ))?;
    let report = lab.diagnose_across(&lab.dns(), "dns")?;
    report.finding_has(&[
        ("place.node", &lab.peer.hostname),
        ("place.direction", "reply"),
    ])
}

/// Sends each node's pod traffic to the other through a device of this `kind`.
fn tunnel_with(lab: &Lab, kind: &str) -> Result<()> {
    for (node, number, other, others_number) in [
        (&lab.node, NODE, &lab.peer, PEER),
        (&lab.peer, PEER, &lab.node, NODE),
    ] {
        let [own, far] = [number, others_number].map(|node| lab.plan.pod(lab.family(), node, 0));
        node.configure(&format!(
            "link add tunnel up type {kind} remote {}
             address add {own} dev tunnel
             route delete {range}
             route add {range} via {far} dev tunnel onlink",
            other.ip(),
            range = lab.plan.pod_range(lab.family(), others_number)
        ))?;
    }
    lab.dns().wait_until_it_works()
}

fn geneve_round_trip(lab: &mut Lab) -> Result<()> {
    tunnel_with(lab, "geneve id 7")?;
    for host in [&lab.client, &lab.remote] {
        host.configure("link set eth0 mtu 1400")?;
    }
    let report = lab.diagnose_across(&lab.dns(), "dns")?;
    report.mentions("exchanges.0", ":6081")?;
    check_round_trip(lab, &report)
}

fn switch_loses_ipip(lab: &mut Lab) -> Result<()> {
    tunnel_with(lab, "ipip")?;
    lab.lose_between_nodes(&format!("ip saddr {} ip protocol 4", lab.peer.ip()))?;
    let report = lab.diagnose_across(&lab.dns(), "dns")?;
    report.mentions("findings.0.fix.text", "IP protocol 4")?;
    report.has_hop("request", &[("pod", &lab.remote.name)])?;
    report.finding_has(&[("place.direction", "reply")])
}

fn switch_loses_gre(lab: &mut Lab) -> Result<()> {
    tunnel_with(lab, "gre key 7 csum")?;
    lab.lose_between_nodes(&format!("ip saddr {} ip protocol gre", lab.peer.ip()))?;
    let report = lab.diagnose_across(&lab.dns(), "dns")?;
    report.mentions("findings.0.fix.text", "IP protocol 47")?;
    report.has_hop("request", &[("pod", &lab.remote.name)])
}

fn peer_drops_ethernet_in_gre(lab: &mut Lab) -> Result<()> {
    tunnel_with(lab, "gretap")?;
    let chain = lab.add_rule(&lab.peer, "input", "ip protocol gre drop")?;
    let report = lab.diagnose_across(&lab.dns(), "dns")?;
    report.finding_has(&[("place.node", &lab.peer.hostname), ("rule.chain", &chain)])?;
    report.offers_no_command()
}

fn forwarding_entry_is_gone(lab: &mut Lab) -> Result<()> {
    lab.node.run(&format!(
        "bridge fdb delete {} dev {TUNNEL}",
        tunnel_mac(PEER)
    ))?;
    lab.diagnose(&lab.dns())?.finding_mentions(tunnel_mac(PEER))
}
