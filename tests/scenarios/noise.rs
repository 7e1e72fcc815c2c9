//! Ordinary life on a node, which a watch must not take for a fault, and what it must still see.

use std::net::UdpSocket;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use lab::cluster::{Lab, OUTSIDE_PORT, TARGET_PORT, WEB};
use lab::dns::{API_NAME, OUTSIDE_NAME, PORT, query};
use lab::judge::CAPTURE;
use lab::nettrace::Nettrace;
use lab::question::Question;
use lab::scan::scan;
use lab::scenario::Scenario;
use lab::server::{Server, connect, exchange, fetches};

use crate::overload::{end, watch};
use crate::turmoil::capture_mentions;

const PORTS: [u16; 5] = [22, PORT, 80, OUTSIDE_PORT, TARGET_PORT];

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::healthy(node_and_pods_are_scanned)
            .resembles("no-listener")
            .resembles("dns-server-silent"),
        Scenario::healthy(service_and_its_pods_are_scanned).resembles("conntrack-invalid"),
        Scenario::broken("firewall-drop", programs_own_resolver_is_blocked).once(),
        Scenario::broken("no-listener", queries_go_straight_to_a_dead_endpoint).once(),
        Scenario::broken("firewall-drop", known_resolver_is_blocked_over_tcp).once(),
        Scenario::healthy(former_endpoint_is_dialled_directly).once(),
        Scenario::custom(job_ends_with_a_query_in_flight),
        Scenario::custom(routed_job_ends_with_a_query_in_flight).routed(),
    ]
}

fn node_and_pods_are_scanned(lab: &mut Lab) -> Result<()> {
    let scanner = lab.add_pod("security/scanner", 3)?.host;
    let of_the_pod = [&lab.node, &lab.peer, &lab.client, &lab.local].map(|host| host.ip());
    let services = [lab.dns_ip(), lab.web_address().ip()];
    let (outside, node, dns) = (lab.outside.clone(), lab.node.ip(), lab.dns());
    let amid_scans = move || {
        scan(&outside, node, &PORTS).expect("the scan from outside");
        for target in of_the_pod.into_iter().chain(services) {
            scan(&scanner, target, &PORTS).expect("the scan from a pod");
        }
        // Long enough for silence to count.
        sleep(Duration::from_millis(1100));
        dns.works()
    };
    let report = lab.diagnose(&Question::new("dns", amid_scans).watched())?;
    report.mentions("notes", "scan").map(drop)
}

fn service_and_its_pods_are_scanned(lab: &mut Lab) -> Result<()> {
    let scanner = lab.add_pod("security/scanner", 3)?.host;
    let (service, endpoint, web) = (lab.web_address(), lab.local.ip(), lab.web());
    let amid_scans = move || {
        for target in [service.ip(), endpoint, service.ip()] {
            scan(&scanner, target, &[TARGET_PORT, service.port(), 22]).expect("the scan");
        }
        web.works()
    };
    lab.diagnose(&Question::new(&format!("service {service}"), amid_scans).watched())
        .map(drop)
}

/// The address is in no resolv.conf, but the query is a real one.
fn programs_own_resolver_is_blocked(lab: &mut Lab) -> Result<()> {
    let (client, resolver, family) = (lab.client.clone(), lab.outside.ip(), lab.family());
    let resolves = move || {
        let query = query(OUTSIDE_NAME, family);
        let ask = || Ok(exchange((resolver, PORT).into(), &query)?);
        client.enter(ask).is_ok()
    };
    lab.add_rule(&lab.node, "forward", "oifname eth0 udp dport 53 drop")?;
    lab.diagnose(&Question::new("dns", resolves).watched())
        .map(drop)
}

/// As under a socket-level balancer, where no rule lists the endpoints.
fn queries_go_straight_to_a_dead_endpoint(lab: &mut Lab) -> Result<()> {
    lab.proxy.services.clear();
    lab.sync()?;
    lab.servers.local_dns.clear();
    let (client, endpoint) = (lab.client.clone(), (lab.local.ip(), PORT).into());
    let query = query(API_NAME, lab.family());
    let resolves = move || client.enter(|| Ok(exchange(endpoint, &query)?)).is_ok();
    lab.diagnose(&Question::new("dns", resolves).watched())
        .map(drop)
}

/// A bare SYN could be a scanner's, but this address has just answered a query.
fn known_resolver_is_blocked_over_tcp(lab: &mut Lab) -> Result<()> {
    let (client, resolver) = (lab.client.clone(), (lab.outside.ip(), PORT).into());
    let query = query(OUTSIDE_NAME, lab.family());
    let retries_over_tcp = move || {
        let ask = || Ok(exchange(resolver, &query).and_then(|_| connect(resolver))?);
        client.enter(ask).is_ok()
    };
    lab.add_rule(&lab.node, "forward", "oifname eth0 tcp dport 53 drop")?;
    lab.diagnose(&Question::new("dns", retries_over_tcp).watched())
        .map(drop)
}

/// As by a second nettrace, whose list of endpoints is a moment old.
fn former_endpoint_is_dialled_directly(lab: &mut Lab) -> Result<()> {
    let (old, new) = (lab.local.ip(), lab.remote.ip());
    let of_web = Nettrace::on(&lab.node, &format!("service {WEB} --watch --json")).watch()?;
    let of_dns = watch(lab, &format!("--write {CAPTURE}"))?;
    lab.move_dns_to_the_peer()?;
    lab.edit_service(WEB, |service| service.endpoints[0].set_ip(new))?;
    lab.servers.local_dns.clear();
    lab.servers.local_web.clear();
    let query = query(API_NAME, lab.family());
    let resolves = lab
        .client
        .enter(|| Ok(exchange((old, PORT).into(), &query)?))
        .is_ok();
    let is_served = fetches(&lab.client, (old, TARGET_PORT).into());
    ensure!(!resolves && !is_served, "the old pod still answers");
    ensure!(
        lab.dns().works() && lab.web().works(),
        "the node is not healthy"
    );
    end(of_web)?.has("status", "healthy")?;
    lab.judge_finished(&end(of_dns)?)
}

fn routed_job_ends_with_a_query_in_flight(lab: &mut Lab) -> Result<()> {
    job_ends_with_a_query_in_flight(lab)
}

/// nettrace reads the node while the query waits, so that its latest reading still has the Job.
fn job_ends_with_a_query_in_flight(lab: &mut Lab) -> Result<()> {
    let job = lab.add_pod("batch/job", 3)?;
    lab.dns_from(&job).wait_until_it_works()?;
    let watcher = watch(lab, &format!("--write {CAPTURE}"))?;
    ensure!(lab.dns().works(), "the node is not healthy");

    let (release, released) = mpsc::channel::<()>();
    let released = Arc::new(Mutex::new(released));
    let zones = lab.cluster_zones(lab.outside.ip());
    drop(lab.servers.local_dns.remove(0));
    let _slow = Server::udp(&lab.local, lab.any(PORT), move |query| {
        released.lock().ok()?.recv().ok()?;
        zones.answer(query)
    })?;
    let (any, server, query) = (
        lab.any(0),
        (lab.dns_ip(), PORT),
        query(API_NAME, lab.family()),
    );
    job.enter(|| Ok(UdpSocket::bind(any)?.send_to(&query, server)?))?;
    let bystander = lab.add_pod("default/bystander", 4)?;
    capture_mentions(&bystander.name)?;
    lab.delete_pod(&job)?;
    release.send(())?;
    sleep(Duration::from_millis(1200));
    let report = end(watcher)?;
    report.has("status", "healthy")?;
    report.mentions("notes", "came or went").map(drop)
}
