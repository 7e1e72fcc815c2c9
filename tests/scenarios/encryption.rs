//! IPsec's policies, and pod traffic inside WireGuard.

use std::net::SocketAddr;

use anyhow::Result;
use lab::cluster::{Lab, NODE, PEER};
use lab::scenario::Scenario;

use crate::across::check_round_trip;

const IPSEC: &str = "ipsec-policy-drop";
const PEER_MISSING: &str = "tunnel-peer-missing";

pub fn scenarios() -> Vec<Scenario> {
    let all = [
        Scenario::broken(IPSEC, policy_blocks_the_peers_pods).resembles("route-missing"),
        Scenario::broken(IPSEC, policy_has_no_state),
        Scenario::healthy(policy_is_for_another_range).resembles(IPSEC),
        Scenario::healthy(esp_carries_the_pods)
            .in_slow_guests_only()
            .resembles(IPSEC),
        Scenario::healthy(wireguard_round_trip)
            .in_guests_only()
            .resembles(PEER_MISSING),
        Scenario::broken(PEER_MISSING, no_wireguard_peer_is_allowed_the_pod).in_slow_guests_only(),
    ];
    let in_a_pod = Scenario::broken(IPSEC, policy_in_the_server_blocks_it);
    all.map(Scenario::remote_backend)
        .into_iter()
        .chain([in_a_pod])
        .collect()
}

fn add_policy(lab: &Lab, to_the_pods_of: u8, action: &str) -> Result<()> {
    let [own, far] = [NODE, to_the_pods_of].map(|node| lab.plan.pod_range(lab.family(), node));
    lab.node.configure(&format!(
        "xfrm policy add src {own} dst {far} dir out {action}"
    ))
}

fn through_esp(lab: &Lab) -> String {
    format!(
        "tmpl src {} dst {} proto esp mode tunnel",
        lab.node.ip(),
        lab.peer.ip()
    )
}

fn policy_blocks_the_peers_pods(lab: &mut Lab) -> Result<()> {
    add_policy(lab, PEER, "action block")?;
    lab.diagnose(&lab.web())?.offers_no_command()
}

fn policy_in_the_server_blocks_it(lab: &mut Lab) -> Result<()> {
    let server = lab.local.ip();
    lab.local.configure(&format!(
        "xfrm policy add dst {server} proto udp dir in action block"
    ))?;
    lab.diagnose(&lab.dns())?.finding_has(&[
        ("place.pod", &lab.local.name),
        ("place.direction", "request"),
    ])
}

fn policy_has_no_state(lab: &mut Lab) -> Result<()> {
    add_policy(lab, PEER, &through_esp(lab))?;
    lab.diagnose(&lab.web())?
        .finding_mentions(format!("no state for {}", lab.peer.ip()))
}

fn policy_is_for_another_range(lab: &mut Lab) -> Result<()> {
    add_policy(lab, PEER + 1, "action block")?;
    lab.diagnose(&lab.web()).map(drop)
}

fn esp_carries_the_pods(lab: &mut Lab) -> Result<()> {
    let key = "5e".repeat(16);
    let ends = [(&lab.node, NODE), (&lab.peer, PEER)];
    for (host, own) in ends {
        let mut script = String::new();
        for ((from, sender), (to, receiver)) in [(ends[0], ends[1]), (ends[1], ends[0])] {
            let tunnel = format!("src {} dst {} proto esp", from.ip(), to.ip());
            let [source, destination] =
                [sender, receiver].map(|node| lab.plan.pod_range(lab.family(), node));
            let direction = if sender == own { "out" } else { "fwd" };
            script += &format!(
                "xfrm state add {tunnel} spi {} mode tunnel enc aes 0x{key}
                 xfrm policy add src {source} dst {destination} dir {direction} tmpl {tunnel} mode tunnel\n",
                256 + u32::from(sender)
            );
        }
        host.configure(&script)?;
    }
    let report = lab.diagnose(&lab.dns())?;
    report.has_hop("request", &[("text", "left the node")])
}

/// Returns the peer's public key.
fn add_wireguard(lab: &Lab) -> Result<String> {
    const PORT: u16 = 51871;
    let mut keys = Vec::new();
    for (host, number) in [(&lab.node, NODE), (&lab.peer, PEER)] {
        let own = lab.plan.pod(lab.family(), number, 0);
        keys.push(host.shell(&format!(
            "ip link add wg0 up type wireguard
             ip address add {own} dev wg0
             wg genkey > /var/lib/wg0.key
             wg set wg0 listen-port {PORT} private-key /var/lib/wg0.key
             wg show wg0 public-key"
        ))?);
    }
    for (host, other, number, key) in [
        (&lab.node, &lab.peer, PEER, &keys[1]),
        (&lab.peer, &lab.node, NODE, &keys[0]),
    ] {
        let (range, endpoint) = (
            lab.plan.pod_range(lab.family(), number),
            SocketAddr::new(other.ip(), PORT),
        );
        host.run(&format!(
            "wg set wg0 peer {key} endpoint {endpoint} allowed-ips {range}"
        ))?;
        host.configure(&format!("route replace {range} dev wg0"))?;
    }
    lab.dns().wait_until_it_works()?;
    Ok(keys.swap_remove(1))
}

fn wireguard_round_trip(lab: &mut Lab) -> Result<()> {
    add_wireguard(lab)?;
    let report = lab.diagnose_across(&lab.dns(), "dns")?;
    report.has_hop(
        "request",
        &[("interface", "wg0"), ("node", &lab.node.hostname)],
    )?;
    report.has_hop(
        "request",
        &[("interface", "wg0"), ("node", &lab.peer.hostname)],
    )?;
    check_round_trip(lab, &report)
}

fn no_wireguard_peer_is_allowed_the_pod(lab: &mut Lab) -> Result<()> {
    let key = add_wireguard(lab)?;
    lab.node.run(&format!(
        "wg set wg0 peer {key} allowed-ips {}",
        lab.plan.pod_range(lab.family(), PEER + 1)
    ))?;
    lab.diagnose(&lab.dns())?.finding_mentions("wg0")
}
