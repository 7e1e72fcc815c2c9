//! A verdict on a node of 1,000 pods, and on one of 100.

use anyhow::Result;
use lab::cluster::Lab;
use lab::kubelet::{Pod, SEARCH};
use lab::plan::subnet_of;
use lab::wiring::Wiring;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::verdict::time_verdict;

/// The lab's own client and DNS server.
const PODS_AT_FIRST: usize = 2;
/// A node's range has too few addresses, so this one is also given those of absent nodes.
const FIRST_RANGE: u8 = 200;
const PODS_IN_A_RANGE: usize = 250;

pub fn run(lab: &Lab, wiring: Wiring) -> Result<()> {
    // The lab holds three files open for each pod.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let (mut pods, mut costs) = (Vec::new(), Vec::new());
    for count in [100, 1000] {
        while PODS_AT_FIRST + pods.len() < count {
            pods.push(add_pod(lab, wiring, pods.len())?);
        }
        lab.dns().wait_until_it_works()?;
        costs.push(time_verdict(lab, &["dns"], None)?);
    }
    println!(
        "| {} | {} | {} | {:.1}× | {:.2} s, {:.2} s |",
        if wiring.routed { "Routed" } else { "Bridged" },
        costs[0],
        costs[1],
        costs[1].seconds / costs[0].seconds,
        costs[0].cpu_seconds,
        costs[1].cpu_seconds,
    );
    pods.iter().try_for_each(Pod::stop)
}

fn add_pod(lab: &Lab, wiring: Wiring, number: usize) -> Result<Pod> {
    let (range, place) = (number / PODS_IN_A_RANGE, number % PODS_IN_A_RANGE);
    let range = FIRST_RANGE + range as u8;
    let address = |host| lab.plan.pod(lab.family(), range, host);
    if place == 0 && !wiring.routed {
        let (gateway, bridge) = (subnet_of(address(1)), lab.plan.bridge);
        lab.node
            .configure(&format!("address add {gateway} dev {bridge}"))?;
    }
    let addresses = Some(vec![address(2 + place as u8)]);
    let pod = Pod::start(&lab.plan, &lab.node, "default/app", addresses)?;
    pod.use_nameserver(lab.dns_ip(), SEARCH)?;
    let (on_node, in_pod) = wiring.pod(&lab.plan, range, &pod, &pod.veth);
    lab.node.configure(&on_node)?;
    pod.configure(&in_pod)?;
    Ok(pod)
}
