//! `ip rule`s, routes that compete, and addresses that the node wrongly takes for its own.

use anyhow::Result;
use lab::cluster::{Lab, NODE, PEER, TARGET_PORT};
use lab::plan::subnet_of;
use lab::proxy::Mode;
use lab::question::Question;
use lab::scenario::Scenario;
use lab::server::{Server, bind};
use lab::wiring::UPLINK;
use socket2::Type;

use crate::routing::add_second_link;

const DIVERTS: &str = "policy-route-diverts";
const MISSING: &str = "policy-route-missing";
const CONFLICT: &str = "route-conflict";
const LOCAL: &str = "address-taken-for-local";
const NO_ROUTE: &str = "route-missing";
const UNREACHABLE: &str = "endpoint-unreachable";
const BEYOND: &str = "unanswered-beyond-node";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken(DIVERTS, vpn_takes_the_pod_range)
            .routed()
            .resembles(UNREACHABLE),
        Scenario::broken(DIVERTS, marked_packets_are_discarded)
            .remote_backend()
            .resembles(NO_ROUTE),
        Scenario::suspected(DIVERTS, mark_takes_the_tunnel_past_the_vpn)
            .overlay()
            .once(),
        Scenario::healthy(vpn_leaves_the_pod_range_alone)
            .routed()
            .resembles(DIVERTS),
        Scenario::inconclusive(BEYOND, own_table_works_and_the_peer_is_silent)
            .remote_backend()
            .routed()
            .resembles(DIVERTS)
            .resembles(MISSING),
        Scenario::suspected(MISSING, pods_rule_is_gone)
            .remote_backend()
            .routed()
            .ipv4_only(),
        Scenario::broken(MISSING, main_rule_is_gone)
            .remote_backend()
            .resembles(NO_ROUTE),
        Scenario::broken(MISSING, local_rule_is_gone)
            .remote_backend()
            .ipv4_only()
            .resembles(UNREACHABLE),
        Scenario::healthy(local_rule_was_only_moved)
            .remote_backend()
            .resembles(MISSING),
        Scenario::broken(CONFLICT, idle_bridge_shadows_the_pods)
            .ipv4_only()
            .resembles(UNREACHABLE),
        Scenario::healthy(idle_bridge_loses_to_the_pods).resembles(CONFLICT),
        Scenario::broken(NO_ROUTE, route_to_a_pod_is_gone)
            .routed()
            .resembles(CONFLICT),
        Scenario::broken(LOCAL, node_holds_its_peers_address)
            .overlay()
            .ipv4_only()
            .resembles("tunnel-stale-mac"),
        Scenario::broken(LOCAL, unbound_tunnel_leads_back_to_the_node)
            .overlay()
            .once(),
        Scenario::broken(LOCAL, source_check_follows_a_proxys_mark)
            .routed()
            .once()
            .resembles("rp-filter-drop"),
        Scenario::healthy(source_check_ignores_a_proxys_mark)
            .routed()
            .once()
            .resembles(LOCAL),
    ]
}

/// Runs each line as `ip rule` or `ip route` of the lab's family.
fn ip(lab: &Lab, lines: &str) -> Result<()> {
    let family = lab.family().pick("-4", "-6");
    lab.node
        .feed(&format!("ip {family} -batch -"), lines)
        .map(drop)
}

fn route_everything_into_a_vpn(lab: &Lab) -> Result<()> {
    let outside = format!("netns {}", lab.outside.pid);
    lab.node.configure(&format!(
        "link add vpn0 up arp off type veth peer name vpn0 {outside}"
    ))?;
    lab.outside.configure("link set vpn0 up")?;
    ip(
        lab,
        "route add default dev vpn0 table 52\nrule add lookup 52 priority 5270",
    )
}

fn vpn_takes_the_pod_range(lab: &mut Lab) -> Result<()> {
    for host in [&lab.client, &lab.local] {
        host.pin_neighbours()?;
    }
    lab.node.pin_neighbours()?;
    route_everything_into_a_vpn(lab)?;
    let report = lab.diagnose(&lab.web())?;
    report.finding_mentions("5270")?;
    report.has_hop("request", &[("kind", "route")])?;
    report.offers_a_fix()
}

fn vpn_leaves_the_pod_range_alone(lab: &mut Lab) -> Result<()> {
    ip(
        lab,
        "rule add lookup main suppress_prefixlength 0 priority 5260",
    )?;
    route_everything_into_a_vpn(lab)?;
    lab.diagnose(&lab.web()).map(drop)
}

fn marked_packets_are_discarded(lab: &mut Lab) -> Result<()> {
    let chain = lab.add_rule(
        &lab.node,
        "prerouting",
        &format!("tcp dport {TARGET_PORT} meta mark set 0x20"),
    )?;
    ip(
        lab,
        "route add blackhole default table 7\nrule add fwmark 0x20 lookup 7 priority 300",
    )?;
    let report = lab.diagnose(&lab.web())?;
    report.finding_mentions("fwmark 0x20")?;
    report.finding_mentions("meta mark set")?;
    report.finding_mentions(chain)?;
    report.offers_no_command()
}

/// cilium/cilium#35338: the nodes meet over Tailscale, whose own packets' mark is also an identity's.
fn mark_takes_the_tunnel_past_the_vpn(lab: &mut Lab) -> Result<()> {
    add_second_link(lab)?;
    let (own, peer, far_end) = (
        lab.node.ip(),
        lab.peer.ip(),
        lab.plan.lan(lab.family(), 1, PEER),
    );
    lab.node.configure(&format!(
        "route delete {} dev {UPLINK}
         route replace default via {} dev {UPLINK} onlink
         route add {peer} via {far_end} table 52
         rule add fwmark 0x80000/0xff0000 lookup main priority 5210
         rule add lookup 52 priority 5270
         link set flannel.1 type vxlan dev eth1",
        subnet_of(own).trunc(),
        lab.outside.ip()
    ))?;
    lab.web().wait_until_it_works()?;
    lab.add_rule(&lab.node, "forward", "meta mark set 0x80f00")?;
    let report = lab.diagnose(&lab.web())?;
    report.finding_mentions("5210")?;
    report.finding_mentions("meta mark set")
}

/// As in a cloud that takes a pod's address only from the interface that it belongs to.
fn give_the_pods_an_interface(lab: &Lab) -> Result<String> {
    add_second_link(lab)?;
    let [own, far] = [NODE, PEER].map(|node| lab.plan.lan(lab.family(), 1, node));
    let (client, family) = (lab.client.ip(), lab.family().keyword());
    lab.peer
        .configure(&format!("route add {client} via {own}"))?;
    lab.lose_between_nodes(&format!("{family} saddr {client}"))?;
    let rule = format!("from {client} lookup 2 priority 1536");
    let pods = lab.plan.pod_range(lab.family(), NODE);
    ip(
        lab,
        &format!(
            "route add default via {far} table 2\nrule add to {pods} lookup main priority 512\nrule add {rule}"
        ),
    )?;
    lab.web().wait_until_it_works()?;
    Ok(rule)
}

fn own_table_works_and_the_peer_is_silent(lab: &mut Lab) -> Result<()> {
    give_the_pods_an_interface(lab)?;
    lab.add_rule(
        &lab.peer,
        "forward",
        &format!("tcp dport {TARGET_PORT} drop"),
    )?;
    lab.diagnose(&lab.web())?
        .mentions("exchanges", "lookup 2")
        .map(drop)
}

fn pods_rule_is_gone(lab: &mut Lab) -> Result<()> {
    let rule = give_the_pods_an_interface(lab)?;
    for neighbour in [3, 4].map(|host| lab.plan.pod(lab.family(), NODE, host)) {
        ip(
            lab,
            &format!("rule add from {neighbour} lookup 2 priority 1536"),
        )?;
    }
    ip(lab, &format!("rule delete {rule}"))?;
    let report = lab.diagnose(&lab.web())?;
    report.finding_mentions(format!("ip rule add {rule}"))?;
    ip(lab, &format!("rule add {rule}"))?;
    lab.web().wait_until_it_works()
}

fn main_rule_is_gone(lab: &mut Lab) -> Result<()> {
    for host in [&*lab.client, &lab.node, &lab.peer] {
        host.pin_neighbours()?;
    }
    // Some kernels go by the rules only once one has been added.
    ip(
        lab,
        "rule add lookup 9 priority 9\nrule delete priority 32766",
    )?;
    lab.diagnose(&lab.web())?.offers_a_fix()
}

fn move_the_local_rule(lab: &Lab) -> Result<()> {
    ip(
        lab,
        "rule add lookup local priority 100\nrule delete priority 0",
    )?;
    lab.client.run("ip neighbour flush all").map(drop)
}

/// cilium/cilium#18706: systemd-networkd deletes the rule that Cilium had moved.
fn local_rule_is_gone(lab: &mut Lab) -> Result<()> {
    move_the_local_rule(lab)?;
    ip(lab, "rule delete priority 100")?;
    let report = lab.diagnose(&lab.web().with_irreversible_fix())?;
    report.finding_mentions("lookup local")?;
    report.offers_a_fix()?;
    ip(lab, "rule delete priority 100")?;
    lab.observe(&lab.web().put_to_the_doctor())?
        .has("findings.0.cause", MISSING)
        .map(drop)
}

fn local_rule_was_only_moved(lab: &mut Lab) -> Result<()> {
    move_the_local_rule(lab)?;
    lab.diagnose(&lab.web())?;
    lab.diagnose(&lab.web().put_to_the_doctor()).map(drop)
}

fn add_idle_bridge(lab: &Lab, prefix_len: u8) -> Result<()> {
    let address = lab.plan.pod(lab.family(), NODE, 126);
    lab.node.configure(&format!(
        "link add docker0 up type bridge
         link add port0 master docker0 type veth peer name port1
         address add {address}/{prefix_len} dev docker0"
    ))
}

fn idle_bridge_shadows_the_pods(lab: &mut Lab) -> Result<()> {
    add_idle_bridge(lab, 25)?;
    let from_the_node = Question::fetch(&lab.node, lab.web_address());
    let report = lab.diagnose(&from_the_node)?;
    report.finding_mentions("docker0")?;
    report.offers_a_fix()
}

fn idle_bridge_loses_to_the_pods(lab: &mut Lab) -> Result<()> {
    add_idle_bridge(lab, lab.family().pick(20, 60))?;
    lab.diagnose(&lab.web()).map(drop)
}

fn route_to_a_pod_is_gone(lab: &mut Lab) -> Result<()> {
    ip(lab, &format!("route delete {}", lab.local.ip()))?;
    let report = lab.diagnose(&lab.web())?;
    report.finding_mentions(&lab.local.name)?;
    report.offers_a_fix()
}

/// kubernetes/kubernetes#127410: a Service's external address is that of a node.
fn node_holds_its_peers_address(lab: &mut Lab) -> Result<()> {
    lab.node.configure(&format!(
        "link add kube-ipvs0 type bridge\naddress add {} dev kube-ipvs0",
        lab.peer.ip()
    ))?;
    lab.diagnose(&lab.web())?.finding_mentions("kube-ipvs0")
}

fn unbound_tunnel_leads_back_to_the_node(lab: &mut Lab) -> Result<()> {
    lab.node.configure("link set flannel.1 type vxlan dev lo")?;
    node_holds_its_peers_address(lab)
}

/// Sends the pods' requests to a proxy on the node, which answers in the server's name.
fn add_transparent_proxy(lab: &mut Lab) -> Result<()> {
    const PORT: u16 = 15001;
    let socket = bind(&lab.node, lab.any(PORT), Type::STREAM)?;
    socket.set_ip_transparent_v4(true)?;
    lab.servers.others.push(Server::web_on(&lab.node, socket)?);
    let (backend, veth) = (lab.local.ip(), &lab.client.veth);
    lab.add_iptables(
        Mode::IptablesNft,
        "mangle",
        &format!("-A PREROUTING -i {veth} -d {backend} -p tcp -j TPROXY --on-port {PORT} --tproxy-mark 0x200"),
    )?;
    ip(
        lab,
        "rule add fwmark 0x200 lookup 2004 priority 9\nroute add local default dev lo table 2004",
    )
}

/// cilium/cilium#48706.
fn source_check_follows_a_proxys_mark(lab: &mut Lab) -> Result<()> {
    add_transparent_proxy(lab)?;
    lab.web_without_its_service().wait_until_it_works()?;
    lab.node.sysctl("net.ipv4.conf.all.src_valid_mark", "1")?;
    lab.diagnose(&lab.web_without_its_service())?.offers_a_fix()
}

fn source_check_ignores_a_proxys_mark(lab: &mut Lab) -> Result<()> {
    add_transparent_proxy(lab)?;
    lab.node
        .sysctl(&format!("net.ipv4.conf.{UPLINK}.src_valid_mark"), "1")?;
    lab.diagnose(&lab.web_without_its_service()).map(drop)
}
