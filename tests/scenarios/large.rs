//! A node with so many Services that nettrace reads the rules of only some.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use lab::cluster::{KUBE_DNS, Lab, WEB};
use lab::judge::CAPTURE;
use lab::question::Question;
use lab::report::Report;
use lab::scenario::Scenario;

const SERVICES: usize = 350;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::healthy(each_form_of_target_finds_its_endpoints),
        Scenario::broken("bridge-netfilter-off", doctor_reads_every_service).once(),
        Scenario::broken("no-endpoints", service_is_empty).ipv4_only(),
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
