//! A node with so many Services that nettrace reads the rules of only some, or with many pods.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use lab::cluster::{KUBE_DNS, Lab, WEB};
use lab::judge::CAPTURE;
use lab::nettrace::Nettrace;
use lab::question::Question;
use lab::report::Report;
use lab::scenario::Scenario;
use nix::sys::resource::Resource;

use crate::overload::{end, watch};
use crate::turmoil::capture_mentions;

pub const SERVICES: usize = 350;
const PODS: u8 = 40;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::healthy(each_form_of_target_finds_its_endpoints),
        Scenario::broken("bridge-netfilter-off", doctor_reads_every_service).once(),
        Scenario::broken("no-endpoints", service_is_empty).ipv4_only(),
        Scenario::custom(more_pods_than_open_files).once(),
        Scenario::custom(open_files_run_out_during_a_watch).once(),
    ]
}

fn check_probed_directly(report: &Report) -> Result<()> {
    ensure!(
        report.column("exchanges", "role").contains(&"endpoint"),
        "no endpoint was known"
    );
    Ok(())
}

fn each_form_of_target_finds_its_endpoints(lab: &mut Lab) -> Result<()> {
    lab.add_bystanders(SERVICES);
    lab.edit_service(WEB, |service| service.node_port = Some(30080))?;
    let node_port = SocketAddr::new(lab.node.ip(), 30080);
    for question in [
        lab.dns(),
        lab.web(),
        lab.web().asked_as(&format!("service {WEB}")),
        Question::fetch(&lab.client, node_port),
    ] {
        check_probed_directly(&lab.diagnose(&question)?)?;
    }
    let bystander = lab.proxy.services[SERVICES / 2].endpoints[0];
    ensure!(
        !std::fs::read_to_string(CAPTURE)?.contains(&bystander.to_string()),
        "every Service's rules were read"
    );
    Ok(())
}

/// Only the web Service, which nobody has named, has a pod on the bridge.
fn doctor_reads_every_service(lab: &mut Lab) -> Result<()> {
    lab.add_bystanders(SERVICES);
    let remote = lab.remote.ip();
    lab.edit_service(KUBE_DNS, |service| service.endpoints[0].set_ip(remote))?;
    lab.disable_bridge_netfilter()?;
    lab.diagnose(&lab.web().put_to_the_doctor())?
        .finding_mentions(WEB)
}

fn service_is_empty(lab: &mut Lab) -> Result<()> {
    lab.add_bystanders(SERVICES);
    crate::services::service_has_no_endpoints(lab)
}

fn more_pods_than_open_files(lab: &mut Lab) -> Result<()> {
    for host in 100..100 + PODS {
        lab.add_pod("default/crowd", host)?;
    }
    lab.dns().wait_until_it_works()?;
    let run = |command, soft, hard| {
        Nettrace::on(&lab.node, &format!("{command} --json --write {CAPTURE}"))
            .limited(Resource::RLIMIT_NOFILE, soft, hard)
            .run()
    };
    let probe = lab.dns().arguments();
    let whole = Report::of(&run(&*probe, PODS.into(), 4096)?)?;
    whole
        .has("status", "healthy")?
        .has("visibility.tracepoints", true)?;

    // Wherever the files run out, it says so, or else does all that it would have done.
    let mut outcomes = BTreeSet::new();
    for hard in (12..140).step_by(7) {
        let run = run(&probe, hard, hard)?;
        if run.code == Some(2) {
            run.refused_about(&format!("limit of {hard} open files"))?;
            outcomes.insert("refused");
            continue;
        }
        let report = Report::of(&run)?;
        report.has("status", "healthy")?;
        if report.get("visibility") == whole.get("visibility") {
            report.has("notes", whole.get("notes").clone())?;
            outcomes.insert("traced");
        } else {
            report.mentions("visibility.gaps", "open files")?;
        }
        let capture = std::fs::read_to_string(CAPTURE)?;
        let named = capture.matches(r#""name":"default/crowd-"#).count();
        ensure!(
            named > 0 && named % usize::from(PODS) == 0,
            "a pod was left out"
        );
    }
    ensure!(outcomes.len() == 2, "every run was {outcomes:?}");
    Ok(())
}

fn open_files_run_out_during_a_watch(lab: &mut Lab) -> Result<()> {
    let watcher = watch(lab, &format!("--write {CAPTURE}"))?;
    let open = std::fs::read_dir(format!("/proc/{}/fd", watcher.pid()))?.count();
    lab.node
        .run(&format!("prlimit --pid {} --nofile={open}", watcher.pid()))?;
    lab.add_pod("default/late", 100)?;
    capture_mentions("may be left out")?;
    end(watcher)?.mentions("notes", "open files").map(drop)
}
