//! A verdict on a large node, and on one a tenth of its size.

use std::net::{Ipv4Addr, UdpSocket};

use anyhow::{Context, Result};
use lab::cluster::Lab;
use lab::server::bind;
use socket2::Type;

use crate::verdict::{Cost, time_report, time_verdict};

pub fn run(lab: &mut Lab) -> Result<()> {
    lab.node
        .sysctl("net.netfilter.nf_conntrack_udp_timeout", "600")?;
    let taken = [lab.client.ip(), lab.local.ip()];
    let is_free = |host: &u8| !taken.contains(&lab.plan.pod(lab.family(), 1, *host));
    let (hosts, mut pods): (Vec<_>, _) = ((2..255).filter(is_free).collect(), Vec::new());
    for (services, pod_count, entries) in [(500, 25, 10_000), (5000, 250, 100_000)] {
        while pods.len() + taken.len() < pod_count {
            pods.push(lab.add_pod("default/app", hosts[pods.len()])?);
        }
        lab.add_bystanders(services);
        lab.sync()?;
        fill_conntrack(lab, entries)?;
        let count = lab
            .node
            .read("/proc/sys/net/netfilter/nf_conntrack_count")?;

        let (healthy, doctor) = (
            time_verdict(lab, &["dns"], None)?,
            time_verdict(lab, &["doctor"], None)?,
        );
        let switch = "net.bridge.bridge-nf-call-iptables";
        lab.node.sysctl(switch, "0")?;
        let broken = time_verdict(lab, &["dns"], Some("bridge-netfilter-off"))?;
        let thorough = doctor_of_every_service(lab)?;
        lab.node.sysctl(switch, "1")?;
        println!(
            "| {} | {services} Services, {pod_count} pods, {} entries | {healthy} | {broken} | {doctor} | {thorough} |",
            lab.proxy.mode.name(),
            count.trim(),
        );
    }
    pods.iter().try_for_each(|pod| pod.stop())
}

/// A node with a route to every block of pods in a large cluster, and a policy engine's sets.
pub fn with_routes_and_sets(lab: &Lab) -> Result<()> {
    const ROUTES: u32 = 50_000;
    const SETS: u32 = 100;
    const MEMBERS: u32 = 100_000;
    let address =
        |number: u32| Ipv4Addr::from_bits(Ipv4Addr::new(100, 64, 0, 0).to_bits() + number);
    let route = |number| {
        format!(
            "route add {}/26 via {}\n",
            address(number * 64),
            lab.peer.ip()
        )
    };
    lab.node
        .configure(&String::from_iter((0..ROUTES).map(route)))?;
    let sets = (0..SETS).map(|set| format!("create cali40s:{set} hash:net\n"));
    let members =
        (0..MEMBERS).map(|number| format!("add cali40s:{} {}\n", number % SETS, address(number)));
    lab.node
        .feed("ipset restore", &String::from_iter(sets.chain(members)))?;
    let chain = format!("cali-fw-{}", lab.client.veth);
    let allowing =
        (0..SETS).map(|set| format!("-A {chain} -m set --match-set cali40s:{set} dst -j ACCEPT\n"));
    let rules = format!(
        ":{chain} - [0:0]\n-I FORWARD -s {} -j {chain}\n",
        lab.client.ip()
    );
    lab.add_iptables(
        lab.proxy.mode,
        "filter",
        &(rules + &String::from_iter(allowing)),
    )?;

    let dns = ["dns", "--pod", &lab.client.name];
    let (healthy, doctor) = (
        time_verdict(lab, &dns, None)?,
        time_verdict(lab, &["doctor"], None)?,
    );
    lab.add_iptables(lab.proxy.mode, "filter", &format!("-A {chain} -j DROP"))?;
    let broken = time_verdict(lab, &dns, Some("network-policy-drop"))?;
    let mode = lab.proxy.mode.name();
    println!(
        "| {mode} | {ROUTES} routes, {MEMBERS} ipset members | {healthy} | {broken} | {doctor} |"
    );
    Ok(())
}

/// `doctor` with bridge netfilter off, when the only pod on the bridge that serves anything serves
/// the last Service. It has to read them all to find that.
fn doctor_of_every_service(lab: &mut Lab) -> Result<Cost> {
    let (usual, local, remote) = (lab.proxy.services.clone(), lab.local.ip(), lab.remote.ip());
    let endpoints = lab
        .proxy
        .services
        .iter_mut()
        .flat_map(|it| &mut it.endpoints);
    endpoints
        .filter(|endpoint| endpoint.ip() == local)
        .for_each(|endpoint| endpoint.set_ip(remote));
    let last = lab.proxy.services.last_mut().context("no Service")?;
    last.endpoints[0].set_ip(local);
    let name = last.name;
    lab.sync()?;
    let cost = time_report(lab, &["doctor"], |report| {
        report.has("findings.0.cause", "bridge-netfilter-off")?;
        report.finding_mentions(name)
    });
    lab.proxy.services = usual;
    cost
}

/// With UDP flows, the kind that nettrace has to read.
fn fill_conntrack(lab: &Lab, entries: u32) -> Result<()> {
    for source in 0..entries / 10_000 {
        let socket = UdpSocket::from(bind(
            &lab.client,
            lab.any(2000 + source as u16),
            Type::DGRAM,
        )?);
        for port in 10_000..20_000 {
            socket.send_to(&[0], (lab.local.ip(), port))?;
        }
    }
    Ok(())
}
