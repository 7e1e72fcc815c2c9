//! NodePorts and external IPs, from a pod and from outside the cluster.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use lab::cluster::{Lab, NODE, WEB, WEB_PORT};
use lab::question::Question;
use lab::scenario::Scenario;

const WRONG_ADDRESS: &str = "nodeport-wrong-address";
const NO_LOCAL: &str = "no-local-endpoints";
const NODE_PORT: u16 = 30080;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::healthy(node_port_from_a_pod).resembles(WRONG_ADDRESS),
        Scenario::healthy(node_port_from_outside).remote_backend(),
        Scenario::healthy(external_ip_from_a_pod).remote_backend(),
        Scenario::broken("no-endpoints", node_port_without_endpoints).resembles("no-listener"),
        Scenario::broken(WRONG_ADDRESS, node_port_on_the_pods_gateway),
        Scenario::broken("no-listener", port_is_no_node_port).resembles(WRONG_ADDRESS),
        Scenario::broken(NO_LOCAL, local_policy_drops_outside_clients).remote_backend(),
        Scenario::healthy(local_policy_spares_pods)
            .remote_backend()
            .resembles(NO_LOCAL),
        Scenario::healthy(local_policy_with_a_local_pod).resembles(NO_LOCAL),
    ]
}

/// Gives the web Service a NodePort, and returns that port on the node's own address.
fn expose(lab: &mut Lab, policy_is_local: bool) -> Result<SocketAddr> {
    lab.proxy.node_ports_on_primary_only = true;
    lab.edit_service(WEB, |service| {
        service.node_port = Some(NODE_PORT);
        service.external_policy_local = policy_is_local;
    })?;
    Ok(SocketAddr::new(lab.node.ip(), NODE_PORT))
}

fn gateway(lab: &Lab) -> IpAddr {
    lab.plan.pod(lab.family(), NODE, 1)
}

fn node_port_from_a_pod(lab: &mut Lab) -> Result<()> {
    let address = expose(lab, false)?;
    let report = lab.diagnose(&Question::fetch(&lab.client, address))?;
    report
        .mentions("exchanges.0.backend", lab.local.ip())
        .map(drop)
}

fn node_port_from_outside(lab: &mut Lab) -> Result<()> {
    let address = expose(lab, false)?;
    let report = lab.diagnose(&Question::fetch(&lab.outside, address).watched())?;
    report.mentions("exchanges.0.client", lab.outside.ip())?;
    report
        .mentions("exchanges.0.backend", lab.remote.ip())
        .map(drop)
}

fn external_ip_from_a_pod(lab: &mut Lab) -> Result<()> {
    let address = lab.plan.lan(lab.family(), 2, 80);
    lab.edit_service(WEB, |service| service.external_ip = Some(address))?;
    let report = lab.diagnose(&Question::fetch(&lab.client, (address, WEB_PORT).into()))?;
    report
        .mentions("exchanges.0.backend", lab.remote.ip())
        .map(drop)
}

fn node_port_without_endpoints(lab: &mut Lab) -> Result<()> {
    let address = expose(lab, false)?;
    lab.edit_service(WEB, |service| service.endpoints.clear())?;
    lab.diagnose(&Question::fetch(&lab.client, address))?
        .finding_mentions(WEB)
}

fn node_port_on_the_pods_gateway(lab: &mut Lab) -> Result<()> {
    let served = expose(lab, false)?;
    Question::fetch(&lab.client, served).wait_until_it_works()?;
    let question = Question::fetch(&lab.client, (gateway(lab), NODE_PORT).into());
    lab.diagnose(&question)?.finding_mentions(served.ip())
}

fn port_is_no_node_port(lab: &mut Lab) -> Result<()> {
    expose(lab, false)?;
    lab.diagnose(&Question::fetch(
        &lab.client,
        (gateway(lab), NODE_PORT + 1).into(),
    ))
    .map(drop)
}

fn local_policy_drops_outside_clients(lab: &mut Lab) -> Result<()> {
    let address = expose(lab, true)?;
    lab.diagnose(&Question::fetch(&lab.outside, address).watched())?
        .finding_mentions(WEB)
}

fn local_policy_spares_pods(lab: &mut Lab) -> Result<()> {
    let address = expose(lab, true)?;
    lab.diagnose(&Question::fetch(&lab.client, address))
        .map(drop)
}

fn local_policy_with_a_local_pod(lab: &mut Lab) -> Result<()> {
    let address = expose(lab, true)?;
    lab.diagnose(&Question::fetch(&lab.outside, address).watched())
        .map(drop)
}
