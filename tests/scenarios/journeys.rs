//! Healthy paths: the journey is complete, and nothing is blamed.

use anyhow::{Result, ensure};
use lab::cluster::{Lab, WEB};
use lab::question::Question;
use lab::report::Report;
use lab::scenario::Scenario;
use lab::wiring::TUNNEL;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::healthy(dns_on_one_bridge)
            .in_old_guests_too()
            .in_each_guest_too(),
        Scenario::healthy(service_between_routed_pods).routed(),
        Scenario::healthy(dns_through_vxlan)
            .overlay()
            .in_guests_too(),
        Scenario::healthy(node_is_masqueraded_to_a_service)
            .remote_backend()
            .in_guests_too(),
        Scenario::healthy(outside_name_is_forwarded)
            .resembles("masquerade-missing")
            .resembles("dns-upstream-unreachable"),
        Scenario::healthy(both_families_of_a_dual_stack_service).dual_stack(),
        Scenario::healthy(every_endpoint_is_tried).resembles("endpoint-unreachable"),
    ]
}

/// The request went from the client to the local backend by DNAT, and the reply came back.
fn check_round_trip(lab: &Lab, report: &Report) -> Result<()> {
    report.mentions("exchanges.0.source", &lab.client.name)?;
    report.mentions("exchanges", lab.local.ip())?;
    report.has("lost_events", 0)?;
    for (direction, sender, receiver) in [
        ("request", &lab.client, &lab.local),
        ("reply", &lab.local, &lab.client),
    ] {
        report.has_hop(direction, &[("kind", "transmit"), ("pod", &sender.name)])?;
        report.has_hop(direction, &[("kind", "nat")])?;
        report.has_hop(direction, &[("kind", "receive"), ("pod", &receiver.name)])?;
    }
    Ok(())
}

fn dns_on_one_bridge(lab: &mut Lab) -> Result<()> {
    let report = lab.diagnose(&lab.dns())?;
    let protocols = report.column("exchanges", "protocol");
    ensure!(
        protocols.contains(&"udp") && protocols.contains(&"tcp"),
        "tried only {protocols:?}"
    );
    check_round_trip(lab, &report)
}

fn service_between_routed_pods(lab: &mut Lab) -> Result<()> {
    let report = lab.diagnose(&lab.web())?;
    report.has("exchanges.0.server", lab.web_address().to_string())?;
    check_round_trip(lab, &report)
}

fn dns_through_vxlan(lab: &mut Lab) -> Result<()> {
    let report = lab.diagnose(&lab.dns())?;
    for (direction, kind) in [("request", "transmit"), ("reply", "receive")] {
        report.has_hop(direction, &[("kind", kind), ("interface", TUNNEL)])?;
    }
    let hops = report.hops("request");
    let on_uplink = hops
        .iter()
        .any(|hop| hop["interface"] == "eth0" && hop["pod"].is_null());
    ensure!(
        on_uplink,
        "the request was not followed into the tunnel's outer packet"
    );
    Ok(())
}

/// The node's address is outside the pod range, so kube-proxy applies SNAT as well as DNAT.
fn node_is_masqueraded_to_a_service(lab: &mut Lab) -> Result<()> {
    let report =
        lab.diagnose(&Question::fetch(&lab.node, lab.web_address()).starting_at("--host"))?;
    report.mentions("exchanges.0.backend", lab.remote.ip())?;
    report.has_hop("request", &[("kind", "nat")])?;
    report.has_hop("reply", &[("kind", "nat")])
}

fn outside_name_is_forwarded(lab: &mut Lab) -> Result<()> {
    check_round_trip(lab, &lab.diagnose(&lab.outside_dns())?)
}

fn both_families_of_a_dual_stack_service(lab: &mut Lab) -> Result<()> {
    let report = lab.diagnose(&lab.web().asked_as(&format!("service {WEB}")))?;
    for &family in &lab.plan.families {
        report.mentions("exchanges", lab.plan.service(family, 20))?;
    }
    Ok(())
}

fn every_endpoint_is_tried(lab: &mut Lab) -> Result<()> {
    let endpoints = lab.scale_web(5)?;
    let report = lab.diagnose(&lab.web().repeated(20))?;
    endpoints
        .iter()
        .try_for_each(|endpoint| report.mentions("backends", endpoint).map(drop))
}
