//! Pods on a macvlan or an ipvlan, beside their veth or in its place.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use lab::cluster::{Lab, TARGET_PORT};
use lab::kubelet::{Pod, SEARCH};
use lab::plan::subnet_of;
use lab::question::Question;
use lab::scenario::Scenario;
use lab::server::Server;
use lab::wiring::UPLINK;

const BYPASSES: &str = "pod-route-bypasses-node";
const MACVLAN: &str = "macvlan mode bridge";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken(BYPASSES, macvlan_took_the_default_route)
            .resembles("service-rules-missing"),
        Scenario::healthy(service_range_stays_on_the_veth).resembles(BYPASSES),
        Scenario::healthy(pod_on_a_macvlan_is_picked_and_followed).resembles(BYPASSES),
        Scenario::healthy(pod_on_an_ipvlan_is_picked_and_followed).in_slow_guests_only(),
        Scenario::broken("neighbour-unanswered", node_cannot_reach_its_own_macvlan),
    ]
}

/// Puts `pod` on the nodes' own network, and makes that its way out.
fn attach(lab: &Lab, pod: &Pod, kind: &str) -> Result<IpAddr> {
    let address = lab.plan.lan(lab.family(), 0, 50);
    lab.node.configure(&format!(
        "link add link {UPLINK} name net1 netns {} type {kind}",
        pod.pid
    ))?;
    pod.configure(&format!(
        "link set lo up
         link set net1 up
         address add {} dev net1
         route replace default via {} dev net1",
        subnet_of(address),
        lab.outside.ip()
    ))?;
    Ok(address)
}

fn macvlan_took_the_default_route(lab: &mut Lab) -> Result<()> {
    attach(lab, &lab.client, MACVLAN)?;
    lab.diagnose(&lab.web())?
        .finding_has(&[("place.interface", "net1"), ("place.pod", &lab.client.name)])
}

fn service_range_stays_on_the_veth(lab: &mut Lab) -> Result<()> {
    attach(lab, &lab.client, MACVLAN)?;
    let (range, gateway) = (
        lab.plan.service_range(lab.family()),
        lab.plan.pod(lab.family(), 1, 1),
    );
    lab.client
        .configure(&format!("route add {range} via {gateway} dev eth0"))?;
    lab.diagnose(&lab.web()).map(drop)
}

fn add_pod_with_only(lab: &Lab, kind: &str) -> Result<(Pod, IpAddr)> {
    let pod = Pod::start(&lab.plan, &lab.node, "edge/router", Some(Vec::new()))?;
    pod.use_nameserver(lab.dns_ip(), SEARCH)?;
    let address = attach(lab, &pod, kind)?;
    Ok((pod, address))
}

fn check_picked_and_followed(lab: &mut Lab, kind: &str) -> Result<()> {
    let (pod, _) = add_pod_with_only(lab, kind)?;
    let server = SocketAddr::new(lab.outside.ip(), TARGET_PORT);
    lab.servers.others.push(Server::web(&lab.outside, server)?);
    let report = lab.diagnose(&Question::fetch(&pod, server).starting_at(""))?;
    report.has_hop("request", &[("pod", &pod.name), ("interface", "net1")])?;
    report.has_hop("reply", &[("pod", &pod.name), ("interface", "net1")])
}

fn pod_on_a_macvlan_is_picked_and_followed(lab: &mut Lab) -> Result<()> {
    check_picked_and_followed(lab, MACVLAN)
}

fn pod_on_an_ipvlan_is_picked_and_followed(lab: &mut Lab) -> Result<()> {
    check_picked_and_followed(lab, "ipvlan mode l2")
}

/// kubernetes/kubernetes#41736: kubelet's probes cannot reach such a pod.
fn node_cannot_reach_its_own_macvlan(lab: &mut Lab) -> Result<()> {
    let (pod, address) = add_pod_with_only(lab, MACVLAN)?;
    let server = SocketAddr::new(address, TARGET_PORT);
    lab.servers.others.push(Server::web(&pod, server)?);
    Question::fetch(&lab.outside, server).wait_until_it_works()?;
    lab.diagnose(&Question::fetch(&lab.node, server))?
        .finding_mentions("macvlan")
}
