//! What goes on on the node meanwhile. None of it may hurt a client that stays.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use lab::cluster::{KUBE_DNS, Lab, NODE, TARGET_PORT, WEB};
use lab::dns::{API_NAME, PORT, query};
use lab::kubelet::Pod;
use lab::scan::scan;
use lab::server::Server;

/// Runs for as long as its last argument says, and returns how often it did its thing.
type Activity = fn(&Lab, &mut Rng, &(dyn Fn() -> bool + Sync)) -> Result<usize>;

pub const ACTIVITIES: [(&str, Activity); 4] = [
    ("rounds of an ordinary client's requests", client),
    ("Jobs", jobs),
    ("rollouts", rollouts),
    ("scans", scans),
];

fn pause(random: &mut Rng, milliseconds: std::ops::Range<u64>) {
    sleep(Duration::from_millis(random.u64(milliseconds)));
}

fn repeat(goes_on: &dyn Fn() -> bool, mut once: impl FnMut(usize) -> Result<()>) -> Result<usize> {
    let mut times = 0;
    while goes_on() {
        once(times)?;
        times += 1;
    }
    Ok(times)
}

/// Shows that the node really is healthy. A busy machine can make one try late.
fn client(lab: &Lab, random: &mut Rng, goes_on: &(dyn Fn() -> bool + Sync)) -> Result<usize> {
    let questions = [lab.dns(), lab.web(), lab.outside_dns()];
    repeat(goes_on, |_| {
        pause(random, 20..200);
        let works = questions
            .iter()
            .all(|question| question.works() || question.works());
        ensure!(works, "the node is not healthy");
        Ok(())
    })
}

/// Wires a pod step by step, as a network plugin does.
fn start_pod(lab: &Lab, random: &mut Rng, workload: &str, host: u8) -> Result<Pod> {
    let (pod, on_node, in_pod) = lab.add_unwired_pod(workload, host)?;
    let (link, rest) = on_node.split_once('\n').unwrap_or_default();
    lab.node.configure(link)?;
    // An address comes round again, and its neighbours may remember the last pod's MAC address.
    pod.configure(&format!("link set eth0 address 02:00:00:00:50:{host:02x}"))?;
    for (side, steps) in [(&pod.host, &*in_pod), (&lab.node, rest)] {
        pause(random, 0..150);
        side.configure(steps)?;
    }
    lab.dns_from(&pod).wait_until_it_works()?;
    Ok(pod)
}

/// Each is named so that nettrace picks it first, and is deleted with a query in flight.
fn jobs(lab: &Lab, random: &mut Rng, goes_on: &(dyn Fn() -> bool + Sync)) -> Result<usize> {
    repeat(goes_on, |number| {
        let job = start_pod(lab, random, "a-batch/job", 100 + (number % 100) as u8)?;
        let mut sockets = Vec::new();
        for _ in 0..random.usize(1..20) {
            pause(random, 0..150);
            let socket = sockets.push_mut(job.enter(|| Ok(UdpSocket::bind(lab.any(0))?))?);
            socket.send_to(&query(API_NAME, lab.family()), (lab.dns_ip(), PORT))?;
        }
        lab.delete_pod(&job)
    })
}

/// Replaces the pod behind both Services: the new one is ready before the old one is taken out,
/// and the old one serves for a moment more.
fn rollouts(lab: &Lab, random: &mut Rng, goes_on: &(dyn Fn() -> bool + Sync)) -> Result<usize> {
    let mut proxy = lab.proxy.clone();
    let mut point_at = |pods: &[IpAddr]| {
        let services = proxy.services.iter_mut();
        for service in services.filter(|service| [KUBE_DNS, WEB].contains(&service.name)) {
            let port = service.endpoints[0].port();
            service.endpoints = pods.iter().map(|pod| SocketAddr::new(*pod, port)).collect();
        }
        proxy.sync(&lab.plan, &lab.node, NODE)
    };
    let mut current: Option<(Pod, [Server; 3])> = None;
    let times = repeat(goes_on, |number| {
        pause(random, 500..4000);
        let pod = start_pod(
            lab,
            random,
            "kube-system/coredns",
            200 + (number % 50) as u8,
        )?;
        pod.write("/etc/resolv.conf", &lab.node.read("/etc/resolv.conf")?)?;
        let servers = serve(lab, &pod)?;
        point_at(&[lab.remote.ip(), pod.ip()])?;
        let Some((old, old_servers)) = current.replace((pod, servers)) else {
            return Ok(());
        };
        pause(random, 500..1500);
        drop(old_servers);
        // As kube-proxy does once the pod no longer serves. It fails if there are none.
        let forget = format!("conntrack -D -p udp --reply-src {} || true", old.ip());
        lab.node.shell(&forget)?;
        lab.delete_pod(&old)
    })?;
    // The watches are still running.
    std::mem::forget(current);
    Ok(times)
}

/// Its answers take a while, so that there is always a query in flight.
fn serve(lab: &Lab, pod: &Pod) -> Result<[Server; 3]> {
    let zones = lab.cluster_zones(lab.outside.ip());
    let over_tcp = zones.serve_over_tcp(pod, lab.any(PORT))?;
    let slow = Server::udp(pod, lab.any(PORT), move |query| {
        sleep(Duration::from_millis(60));
        zones.answer(query)
    })?;
    Ok([slow, over_tcp, Server::web(pod, lab.any(TARGET_PORT))?])
}

fn scans(lab: &Lab, random: &mut Rng, goes_on: &(dyn Fn() -> bool + Sync)) -> Result<usize> {
    let scanner = start_pod(lab, random, "security/scanner", 5)?;
    let hosts = [&lab.node, &lab.peer, &lab.client, &lab.remote].map(|host| host.ip());
    let targets = [&hosts[..], &[lab.dns_ip(), lab.web_address().ip()]].concat();
    repeat(goes_on, |_| {
        let mut ports = vec![PORT, 80, TARGET_PORT, random.u16(1..), random.u16(1..)];
        random.shuffle(&mut ports);
        pause(random, 100..1000);
        match random.choice(&targets).filter(|_| random.bool()) {
            Some(target) => scan(&scanner, *target, &ports),
            None => scan(&lab.outside, lab.node.ip(), &ports),
        }
    })
}
