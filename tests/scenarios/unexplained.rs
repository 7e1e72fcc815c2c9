//! Faults that have no cause of their own. The place must be true, and no cause invented.

use anyhow::Result;
use lab::cluster::Lab;
use lab::scenario::{Body, Scenario};
use lab::wiring::UPLINK;

const BEYOND: &str = "unanswered-beyond-node";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::inconclusive(BEYOND, switch_loses_the_request)
            .remote_backend()
            .resembles("route-missing")
            .in_guests_too(),
        Scenario::inconclusive(BEYOND, switch_loses_the_tunnel)
            .overlay()
            .resembles("mtu-blackhole"),
        Scenario::inconclusive(BEYOND, peer_drops_it_out_of_sight)
            .remote_backend()
            .resembles("firewall-drop"),
        dropped(uplink_queue_has_no_room)
            .remote_backend()
            .in_guests_too(),
        dropped(queue_to_the_client_has_no_room).routed(),
        dropped(hop_limit_runs_out)
            .remote_backend()
            .in_both_families()
            .resembles("forwarding-off"),
        dropped(route_has_a_hop_limit_of_one)
            .remote_backend()
            .in_both_families(),
    ]
}

fn dropped(body: impl Body) -> Scenario {
    Scenario::broken("packet-dropped", body)
}

fn check_left_on_the_uplink(lab: &Lab) -> Result<()> {
    let report = lab.diagnose(&lab.dns())?;
    report.finding_has(&[
        ("place.interface", UPLINK),
        ("place.node", &lab.node.hostname),
    ])?;
    report.finding_mentions("nettrace")
}

fn switch_loses_the_request(lab: &mut Lab) -> Result<()> {
    lab.lose_between_nodes("udp dport 53")?;
    check_left_on_the_uplink(lab)
}

fn switch_loses_the_tunnel(lab: &mut Lab) -> Result<()> {
    lab.lose_between_nodes("meta l4proto udp")?;
    check_left_on_the_uplink(lab)
}

/// The peer shares this kernel, as in kind, but it is another node.
fn peer_drops_it_out_of_sight(lab: &mut Lab) -> Result<()> {
    lab.add_rule(&lab.peer, "forward", "udp dport 53 drop")?;
    check_left_on_the_uplink(lab)
}

fn check_queue_drop(lab: &Lab, interface: &str, direction: &str) -> Result<()> {
    lab.node.pin_neighbours()?;
    lab.client.pin_neighbours()?;
    lab.node
        .run(&format!("tc qdisc add dev {interface} root pfifo limit 0"))?;
    let report = lab.diagnose(&lab.dns())?;
    report.finding_has(&[
        ("place.interface", interface),
        ("place.direction", direction),
    ])
}

fn uplink_queue_has_no_room(lab: &mut Lab) -> Result<()> {
    check_queue_drop(lab, UPLINK, "request")
}

fn queue_to_the_client_has_no_room(lab: &mut Lab) -> Result<()> {
    check_queue_drop(lab, &lab.client.veth, "reply")
}

fn route_has_a_hop_limit_of_one(lab: &mut Lab) -> Result<()> {
    let ip = lab.family().pick("ip -4", "ip -6");
    let route = lab.client.run(&format!("{ip} route show default"))?;
    lab.client
        .run(&format!("{ip} route replace {} hoplimit 1", route.trim()))?;
    lab.diagnose(&lab.web()).map(drop)
}

fn hop_limit_runs_out(lab: &mut Lab) -> Result<()> {
    let setting = lab
        .family()
        .pick("net.ipv4.ip_default_ttl", "net.ipv6.conf.eth0.hop_limit");
    lab.client.sysctl(setting, "1")?;
    let report = lab.diagnose(&lab.dns())?;
    report.has("findings.0.place.pod", ())?;
    report.finding_has(&[("place.direction", "request")])
}
