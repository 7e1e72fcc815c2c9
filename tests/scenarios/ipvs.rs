//! kube-proxy's IPVS mode.

use std::net::SocketAddr;

use anyhow::Result;
use lab::cluster::Lab;
use lab::dns;
use lab::proxy::Mode;
use lab::scenario::Scenario;

use crate::services::{client_uses_the_target_port, service_has_no_endpoints};

const STALE: &str = "ipvs-stale-destination";

pub fn scenarios() -> Vec<Scenario> {
    let scenarios = [
        Scenario::healthy(drained_server_gets_no_traffic).resembles(STALE),
        Scenario::broken(STALE, flow_sticks_to_a_drained_server),
        Scenario::broken("no-endpoints", service_has_no_endpoints),
        Scenario::broken("service-port-undefined", client_uses_the_target_port),
    ];
    scenarios
        .map(|scenario| scenario.modes(&[Mode::Ipvs]).in_guests_only())
        .into()
}

/// Replaces the local DNS pod with the remote one, leaving the old server at weight 0.
fn drain_local_dns(lab: &Lab) -> Result<()> {
    let [service, old, new] =
        [lab.dns_ip(), lab.local.ip(), lab.remote.ip()].map(|ip| SocketAddr::new(ip, dns::PORT));
    let replace = |flag| {
        format!("-a {flag} {service} -r {new} -m -w 1\n-e {flag} {service} -r {old} -m -w 0\n")
    };
    lab.node
        .feed("ipvsadm --restore", &["-u", "-t"].map(replace).concat())?;
    lab.delete_pod(&lab.local)?;
    lab.dns().wait_until_it_works()
}

fn drained_server_gets_no_traffic(lab: &mut Lab) -> Result<()> {
    drain_local_dns(lab)?;
    lab.diagnose(&lab.dns())?
        .mentions("exchanges.0.backend", lab.remote.ip())
        .map(drop)
}

fn flow_sticks_to_a_drained_server(lab: &mut Lab) -> Result<()> {
    let question = lab.long_lived_dns()?.with_irreversible_fix();
    drain_local_dns(lab)?;
    lab.diagnose(&question)?.finding_mentions(lab.local.ip())
}
