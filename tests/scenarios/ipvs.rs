//! kube-proxy's IPVS mode.

use std::net::SocketAddr;

use anyhow::Result;
use lab::cluster::{Lab, WEB};
use lab::dns;
use lab::proxy::Mode;
use lab::scenario::Scenario;

use crate::services::client_uses_the_target_port;

const STALE: &str = "ipvs-stale-destination";

pub fn scenarios() -> Vec<Scenario> {
    let scenarios = [
        Scenario::healthy(flow_moves_on_from_a_deleted_server).resembles(STALE),
        Scenario::broken(STALE, flow_is_not_expired_with_its_server),
        Scenario::broken(STALE, flow_sticks_to_a_drained_server),
        Scenario::broken("no-endpoints", no_endpoints_may_be_a_local_policy),
        Scenario::broken("service-port-undefined", client_uses_the_target_port),
    ];
    scenarios
        .map(|scenario| scenario.modes(&[Mode::Ipvs]).in_guests_only())
        .into()
}

/// Replaces the local DNS pod with the remote one. `retire` is the `ipvsadm` command for the old
/// UDP server; the TCP one is drained.
fn roll_out_dns(lab: &Lab, retire: impl Fn(&str) -> String) -> Result<()> {
    let [service, old, new] =
        [lab.dns_ip(), lab.local.ip(), lab.remote.ip()].map(|ip| SocketAddr::new(ip, dns::PORT));
    let commands = format!(
        "-a -u {service} -r {new} -m -w 1\n-a -t {service} -r {new} -m -w 1\n{}\n{}\n",
        retire(&format!("-u {service} -r {old}")),
        drain(&format!("-t {service} -r {old}"))
    );
    lab.node.feed("ipvsadm --restore", &commands)?;
    lab.delete_pod(&lab.local)?;
    lab.dns().wait_until_it_works()
}

fn drain(server: &str) -> String {
    format!("-e {server} -m -w 0")
}

/// What kube-proxy does with a UDP server.
fn delete(server: &str) -> String {
    format!("-d {server}")
}

fn flow_moves_on_from_a_deleted_server(lab: &mut Lab) -> Result<()> {
    let question = lab.long_lived_dns()?;
    roll_out_dns(lab, delete)?;
    lab.diagnose(&question)?
        .mentions("exchanges.0.backend", lab.remote.ip())
        .map(drop)
}

fn flow_is_not_expired_with_its_server(lab: &mut Lab) -> Result<()> {
    lab.node.sysctl("net.ipv4.vs.expire_nodest_conn", "0")?;
    let question = lab.long_lived_dns()?.with_irreversible_fix();
    roll_out_dns(lab, delete)?;
    let report = lab.diagnose(&question)?;
    report.finding_mentions(lab.local.ip())?;
    report.offers_a_fix()
}

fn flow_sticks_to_a_drained_server(lab: &mut Lab) -> Result<()> {
    let question = lab.long_lived_dns()?.with_irreversible_fix();
    roll_out_dns(lab, drain)?;
    lab.diagnose(&question)?.finding_mentions("weight 0")
}

/// IPVS holds the same for a Service whose pods are all on other nodes.
fn no_endpoints_may_be_a_local_policy(lab: &mut Lab) -> Result<()> {
    lab.edit_service(WEB, |service| service.endpoints.clear())?;
    let report = lab.diagnose(&lab.web())?;
    report.mentions("findings.0.summary", "Local")?;
    report.proves_nothing()
}
