//! Faults in how the node forwards: switches, routes, source checks and packet sizes.

use anyhow::{Result, ensure};
use lab::cluster::{Lab, NODE, OUTSIDE_PORT, PEER};
use lab::plan::subnet_of;
use lab::scenario::Scenario;
use lab::wiring::{TUNNEL, UPLINK};

const FORWARDING: &str = "forwarding-off";
const RP_FILTER: &str = "rp-filter-drop";
const NO_ROUTE: &str = "route-missing";
const UNMASQUERADED: &str = "masquerade-missing";
const BLACKHOLE: &str = "mtu-blackhole";

pub fn scenarios() -> Vec<Scenario> {
    let remote = [
        Scenario::broken(FORWARDING, forwarding_is_off).resembles("packet-dropped"),
        Scenario::broken(FORWARDING, forwarding_is_off_on_the_uplink).ipv4_only(),
        Scenario::healthy(forwarding_is_off_elsewhere)
            .ipv4_only()
            .resembles(FORWARDING),
        Scenario::broken(RP_FILTER, strict_filter_meets_another_way_back).ipv4_only(),
        Scenario::healthy(loose_interface_outweighs_strict_all)
            .ipv4_only()
            .resembles(RP_FILTER),
        Scenario::broken(NO_ROUTE, node_has_no_route_at_all),
        Scenario::suspected(NO_ROUTE, pod_packet_bypasses_the_tunnel).overlay(),
        Scenario::healthy(gateway_routes_the_pod_ranges).resembles(NO_ROUTE),
        Scenario::broken(BLACKHOLE, switch_loses_large_packets).resembles("unanswered-beyond-node"),
        Scenario::broken(BLACKHOLE, switch_loses_large_packets_and_ports_are_few).once(),
        Scenario::healthy(switch_loses_every_echo).resembles(BLACKHOLE),
        Scenario::healthy(small_mtu_is_announced).resembles(BLACKHOLE),
    ];
    let local = [
        Scenario::suspected(UNMASQUERADED, pod_address_leaves_the_cluster),
        Scenario::suspected(UNMASQUERADED, dns_server_cannot_hear_its_upstream),
        Scenario::healthy(outside_knows_the_way_to_pods).resembles(UNMASQUERADED),
        Scenario::inconclusive(
            "unanswered-beyond-node",
            host_on_a_flat_network_refuses_pods,
        )
        .resembles(UNMASQUERADED),
        Scenario::inconclusive("unanswered-beyond-node", host_refuses_pods_and_every_echo)
            .resembles(UNMASQUERADED),
        Scenario::inconclusive("unanswered-beyond-node", outside_ignores_the_node_too)
            .resembles(UNMASQUERADED),
    ];
    remote
        .into_iter()
        .map(Scenario::remote_backend)
        .chain(local)
        .collect()
}

fn forwarding_is_off(lab: &mut Lab) -> Result<()> {
    lab.node.sysctl(lab.family().forwarding_sysctl(), "0")?;
    lab.diagnose(&lab.dns())?.offers_a_fix()
}

fn forwarding_is_off_on_the_uplink(lab: &mut Lab) -> Result<()> {
    lab.node.sysctl("net.ipv4.conf.eth0.forwarding", "0")?;
    let report = lab.diagnose(&lab.dns())?;
    report.finding_has(&[("place.interface", UPLINK), ("place.direction", "reply")])?;
    report.offers_a_fix()
}

fn forwarding_is_off_elsewhere(lab: &mut Lab) -> Result<()> {
    add_second_link(lab)?;
    lab.node.sysctl("net.ipv4.conf.eth1.forwarding", "0")?;
    lab.diagnose(&lab.dns()).map(drop)
}

pub fn add_second_link(lab: &Lab) -> Result<()> {
    lab.node.configure(&format!(
        "link add eth1 type veth peer name eth1 netns {}",
        lab.peer.pid
    ))?;
    for (host, number) in [(&lab.node, NODE), (&lab.peer, PEER)] {
        let address = subnet_of(lab.plan.lan(lab.family(), 1, number));
        host.configure(&format!("link set eth1 up\naddress add {address} dev eth1"))?;
    }
    Ok(())
}

fn return_replies_on_a_second_link(lab: &Lab) -> Result<()> {
    add_second_link(lab)?;
    let (pods, node) = (
        lab.plan.pod_range(lab.family(), NODE),
        lab.plan.lan(lab.family(), 1, NODE),
    );
    lab.peer
        .configure(&format!("route replace {pods} via {node}"))?;
    lab.dns().wait_until_it_works()?;
    lab.node.sysctl("net.ipv4.conf.all.rp_filter", "1")
}

fn strict_filter_meets_another_way_back(lab: &mut Lab) -> Result<()> {
    return_replies_on_a_second_link(lab)?;
    let report = lab.diagnose(&lab.dns())?;
    report.finding_has(&[("place.interface", "eth1"), ("place.direction", "reply")])?;
    report.finding_mentions(UPLINK)?;
    report.offers_a_fix()
}

fn loose_interface_outweighs_strict_all(lab: &mut Lab) -> Result<()> {
    return_replies_on_a_second_link(lab)?;
    lab.node.sysctl("net.ipv4.conf.eth1.rp_filter", "2")?;
    lab.diagnose(&lab.dns()).map(drop)
}

fn delete_route_to_the_peer(lab: &Lab) -> Result<()> {
    lab.node.configure(&format!(
        "route delete {}",
        lab.plan.pod_range(lab.family(), PEER)
    ))
}

fn node_has_no_route_at_all(lab: &mut Lab) -> Result<()> {
    delete_route_to_the_peer(lab)?;
    lab.node
        .configure(&format!("route delete default via {}", lab.outside.ip()))?;
    lab.diagnose(&lab.dns())?.finding_mentions(lab.remote.ip())
}

fn pod_packet_bypasses_the_tunnel(lab: &mut Lab) -> Result<()> {
    delete_route_to_the_peer(lab)?;
    lab.diagnose(&lab.dns())?.finding_mentions(TUNNEL)
}

fn route_pods_from_outside(lab: &Lab) -> Result<()> {
    let route = |(number, via)| {
        format!(
            "route add {} via {via}\n",
            lab.plan.pod_range(lab.family(), number)
        )
    };
    lab.outside.configure(
        &[(NODE, lab.node.ip()), (PEER, lab.peer.ip())]
            .map(route)
            .concat(),
    )
}

/// As in a cloud network, where nodes have only a default route.
fn gateway_routes_the_pod_ranges(lab: &mut Lab) -> Result<()> {
    delete_route_to_the_peer(lab)?;
    lab.outside.sysctl(lab.family().forwarding_sysctl(), "1")?;
    route_pods_from_outside(lab)?;
    lab.diagnose(&lab.dns()).map(drop)
}

fn switch_loses_large_packets(lab: &mut Lab) -> Result<()> {
    lab.lose_between_nodes("meta length > 1300")?;
    let report = lab.diagnose(&lab.web())?;
    let finding = report.get("findings.0").to_string();
    let mut numbers = finding
        .split(|character: char| !character.is_ascii_digit())
        .flat_map(str::parse::<u16>);
    ensure!(
        numbers.any(|size| (1200..=1300).contains(&size)),
        "no size that passes is given"
    );
    Ok(())
}

/// Echoes that are sent together would often be given the same port as their identifier.
fn switch_loses_large_packets_and_ports_are_few(lab: &mut Lab) -> Result<()> {
    lab.client
        .sysctl("net.ipv4.ip_local_port_range", "40000 40031")?;
    switch_loses_large_packets(lab)
}

fn switch_loses_every_echo(lab: &mut Lab) -> Result<()> {
    lab.lose_between_nodes(
        lab.family()
            .pick("icmp type echo-request", "icmpv6 type echo-request"),
    )?;
    lab.diagnose(&lab.web()).map(drop)
}

/// The nodes answer a packet that is too large, so path MTU discovery works.
fn small_mtu_is_announced(lab: &mut Lab) -> Result<()> {
    for node in [&lab.node, &lab.peer] {
        node.configure(&format!("link set {UPLINK} mtu 1400"))?;
    }
    lab.diagnose(&lab.web()).map(drop)
}

fn stop_masquerading(lab: &mut Lab) -> Result<()> {
    lab.proxy.masquerade = false;
    lab.sync()
}

fn pod_address_leaves_the_cluster(lab: &mut Lab) -> Result<()> {
    let question = lab.outside_web()?;
    stop_masquerading(lab)?;
    lab.diagnose(&question)?.finding_mentions(lab.client.ip())
}

fn dns_server_cannot_hear_its_upstream(lab: &mut Lab) -> Result<()> {
    stop_masquerading(lab)?;
    lab.diagnose(&lab.outside_dns())?
        .finding_mentions(lab.local.ip())
}

fn outside_knows_the_way_to_pods(lab: &mut Lab) -> Result<()> {
    let question = lab.outside_web()?;
    stop_masquerading(lab)?;
    route_pods_from_outside(lab)?;
    lab.diagnose(&question).map(drop)
}

fn outside_ignores_the_node_too(lab: &mut Lab) -> Result<()> {
    let question = lab.outside_web()?;
    stop_masquerading(lab)?;
    lab.add_rule(
        &lab.outside,
        "input",
        &format!("tcp dport {OUTSIDE_PORT} drop"),
    )?;
    lab.diagnose(&question).map(drop)
}

fn host_on_a_flat_network_refuses_pods(lab: &mut Lab) -> Result<()> {
    let question = lab.outside_web()?;
    stop_masquerading(lab)?;
    route_pods_from_outside(lab)?;
    let (ip, pods) = (lab.family().keyword(), lab.plan.cluster_range(lab.family()));
    lab.add_rule(
        &lab.outside,
        "input",
        &format!("{ip} saddr {pods} tcp dport {OUTSIDE_PORT} drop"),
    )?;
    lab.diagnose(&question)?.finding_mentions("routes to pods")
}

/// The node's resolver then shows that pods' addresses are answered.
fn host_refuses_pods_and_every_echo(lab: &mut Lab) -> Result<()> {
    let icmp = lab.family().pick("icmp", "icmpv6");
    lab.add_rule(
        &lab.outside,
        "input",
        &format!("{icmp} type echo-request drop"),
    )?;
    host_on_a_flat_network_refuses_pods(lab)
}
