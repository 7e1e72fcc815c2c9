//! A verdict on a large node, and on one a tenth of its size.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use anyhow::Result;
use lab::cluster::{Lab, PEER, TARGET_PORT};
use lab::proxy::{Protocol, Service};
use lab::server::bind;
use socket2::Type;

use crate::measure::{median, run_to_the_end};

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
        let more: Vec<_> = (lab.proxy.services.len()..services)
            .map(|number| service(lab, number))
            .collect();
        lab.proxy.services.extend(more);
        lab.sync()?;
        fill_conntrack(lab, entries)?;

        let (mut times, mut peak) = (Vec::new(), 0f64);
        for _ in 0..5 {
            let (report, seconds, mebibytes) = run_to_the_end(&lab.node, &["dns".into()])?;
            report.has("status", "healthy")?;
            times.push(seconds);
            peak = peak.max(mebibytes);
        }
        let count = lab
            .node
            .read("/proc/sys/net/netfilter/nf_conntrack_count")?;
        println!(
            "| {} | {services} Services, {pod_count} pods, {} entries | {:.2} s | {peak:.0} MiB |",
            lab.proxy.mode.name(),
            count.trim(),
            median(times)
        );
    }
    pods.iter().try_for_each(|pod| pod.stop())
}

fn service(lab: &Lab, number: usize) -> Service {
    let range: Ipv4Addr = lab
        .plan
        .service(lab.family(), 0)
        .to_string()
        .parse()
        .unwrap_or(Ipv4Addr::UNSPECIFIED);
    let address = Ipv4Addr::from_bits(range.to_bits() + 256 + number as u32);
    let endpoint = |index: usize| {
        SocketAddr::new(
            lab.plan.pod(
                lab.family(),
                PEER + 1 + (number % 100) as u8,
                (number / 100 * 5 + index) as u8,
            ),
            TARGET_PORT,
        )
    };
    let name = format!("team-{}/service-{number}", number % 50).leak();
    Service {
        endpoints: (0..5).map(endpoint).collect(),
        ..Service::new(
            (name, "http"),
            Protocol::Tcp,
            (address, 80).into(),
            endpoint(0),
        )
    }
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
