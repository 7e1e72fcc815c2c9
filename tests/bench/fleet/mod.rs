//! `fleet check` of clusters too large to start. Only the client is real.

mod agent;
mod api;
mod cluster;
mod delays;
mod objects;

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use cluster::{Cluster, PODS_PER_SERVICE, SERVICES_PER_NODE};
use delays::Delays;
use lab::cluster::Lab;
use lab::report::Report;
use objects::Objects;

use crate::measure::{cpu_seconds_of_children, run_to_the_end};

const NODES: [usize; 3] = [250, 500, 1000];

const KUBECONFIG: &str = "/run/lab/kubeconfig";

struct Simulation {
    cluster: Arc<Cluster>,
    objects: Arc<Objects>,
    delays: Delays,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    probes: AtomicUsize,
    execs: AtomicUsize,
    api_bytes: AtomicUsize,
    /// Both ways.
    exec_bytes: AtomicUsize,
}

pub fn run(lab: &mut Lab) -> Result<()> {
    let hosts = (100..).take(SERVICES_PER_NODE * PODS_PER_SERVICE);
    let pods = hosts.map(|host| lab.add_pod("default/app", host));
    let pods = pods.collect::<Result<Vec<_>>>()?;
    for nodes in NODES {
        let services = nodes * SERVICES_PER_NODE;
        lab.add_bystanders(services);
        lab.sync()?;
        let delays = Delays::measure(lab)?;
        println!(
            "With {services} Services, a real agent compares in {:.2?}, surveys in {:.2?} and traces in {:.2?}.",
            delays.inspection, delays.survey, delays.trace
        );
        for (has_faults, state) in [(false, "healthy"), (true, "faults")] {
            let cluster = Arc::new(Cluster::new(nodes, has_faults));
            let objects = Arc::new(Objects::of(&cluster));
            let simulation = Simulation {
                cluster,
                objects,
                delays,
                totals: Totals::default(),
            };
            let figures = check(lab, simulation)?;
            println!("| {nodes} nodes, {services} Services | {state} | {figures} |");
        }
    }
    pods.iter().try_for_each(|pod| pod.stop())
}

/// Returns its figures as a table's cells.
fn check(lab: &Lab, simulation: Simulation) -> Result<String> {
    let simulation = Arc::new(simulation);
    let listener = lab
        .outside
        .enter(|| Ok(TcpListener::bind("127.0.0.1:0")?))?;
    fs::write(KUBECONFIG, api::serve(listener, &simulation)?)?;
    let arguments = ["fleet", "check", "--kubeconfig", KUBECONFIG].map(String::from);
    let cpu_before = cpu_seconds_of_children()?;
    let (report, seconds, mebibytes) = run_to_the_end(&lab.outside, &arguments)?;
    let cpu = cpu_seconds_of_children()? - cpu_before;
    verify(&report, &simulation.cluster)?;
    let totals = &simulation.totals;
    Ok(format!(
        "{seconds:.1} s | {cpu:.1} s of CPU | {mebibytes:.0} MiB | {} probes | {} execs | {} MB from the API | {} MB with agents",
        totals.probes.load(Relaxed),
        totals.execs.load(Relaxed),
        totals.api_bytes.load(Relaxed) / 1_000_000,
        totals.exec_bytes.load(Relaxed) / 1_000_000,
    ))
}

/// Each empty Service has a finding, the nodes that are behind share one, and all else works.
fn verify(report: &Report, cluster: &Cluster) -> Result<()> {
    let behind = cluster.nodes.iter().filter(|node| node.is_behind);
    let behind = Vec::from_iter(behind.map(|node| &node.name));
    let empty = cluster.services.iter().filter(|it| it.has_a_typo);
    let mut wanted = Vec::from_iter(empty.map(|it| format!("no-endpoints {}", it.full_name())));
    let of_nodes = format!("kube-proxy-not-syncing {behind:?}");
    wanted.extend((!behind.is_empty()).then_some(of_nodes));
    let mut found = Vec::from_iter((0..report.list("findings").len()).map(|index| {
        let field = |name| format!("findings.{index}.{name}");
        let cause = report.text(&field("cause"));
        match report.text(&field("service")) {
            "" => format!("{cause} {:?}", report.strings(&field("clients_on"))),
            service => format!("{cause} {service}"),
        }
    }));
    wanted.sort();
    found.sort();
    let wrong = found.iter().zip(&wanted).find(|(one, other)| one != other);
    ensure!(
        found == wanted,
        "it has {} findings for {}; first wrong: {wrong:?}; not tested: {}",
        found.len(),
        wanted.len(),
        report.get("not_tested")
    );
    report.has(
        "status",
        if wanted.is_empty() {
            "healthy"
        } else {
            "broken"
        },
    )?;

    let rows = report.list("checks").iter();
    let healthy = rows.filter(|row| row["status"] == "healthy");
    let healthy = BTreeSet::from_iter(healthy.filter_map(|row| row["name"].as_str()));
    let nodes = cluster.nodes.iter().map(|node| (node.name.clone(), true));
    let services = cluster.services.iter().map(|service| {
        let is_stale = service.has_grown && !behind.is_empty();
        (service.full_name(), !service.has_a_typo && !is_stale)
    });
    for (name, is_healthy) in nodes.chain(services) {
        let has_passed = healthy.contains(name.as_str());
        ensure!(has_passed == is_healthy, "the row of {name} is wrong");
    }
    Ok(())
}
