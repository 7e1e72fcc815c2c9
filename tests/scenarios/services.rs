//! Faults in what kube-proxy wrote for a cluster IP.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use lab::cluster::{KUBE_DNS, Lab, NODE, TARGET_PORT, WEB};
use lab::proxy::Mode;
use lab::question::Question;
use lab::scenario::Scenario;
use lab::server::{PAGE, Server};
use socket2::SockRef;

const RULES_MISSING: &str = "service-rules-missing";
const PORT_UNDEFINED: &str = "service-port-undefined";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken(RULES_MISSING, kube_proxy_wrote_nothing)
            .resembles("kube-proxy-not-syncing")
            .resembles("kernel-feature-missing")
            .in_guests_too(),
        Scenario::broken(RULES_MISSING, one_service_is_unallocated)
            .modes(&[Mode::Nftables])
            .resembles(PORT_UNDEFINED),
        // iptables mode does not record the Service range, so this could be any silent host.
        Scenario::suspected(RULES_MISSING, one_service_leaks_from_the_node)
            .or("unanswered-beyond-node")
            .modes(&[Mode::IptablesNft, Mode::IptablesLegacy])
            .routed()
            .resembles(PORT_UNDEFINED),
        Scenario::broken("no-endpoints", service_has_no_endpoints)
            .resembles("no-local-endpoints")
            .resembles("firewall-drop")
            .in_old_guests_too(),
        Scenario::broken("no-endpoints", dns_has_no_endpoints).resembles("dns-loop"),
        Scenario::broken(PORT_UNDEFINED, client_uses_the_target_port),
        Scenario::broken("no-local-endpoints", local_policy_with_a_remote_pod).remote_backend(),
        Scenario::healthy(local_policy_with_a_local_pod).resembles("no-local-endpoints"),
        Scenario::broken("endpoint-unreachable", one_endpoint_of_four_is_gone)
            .resembles("neighbour-table-full"),
        Scenario::broken("endpoint-unreachable", gone_beside_endpoints_that_reset),
        Scenario::broken("endpoint-unreachable", gone_endpoint_is_counted)
            .resembles("packet-dropped"),
    ]
}

fn kube_proxy_wrote_nothing(lab: &mut Lab) -> Result<()> {
    lab.proxy.services.clear();
    lab.sync()?;
    lab.diagnose(&lab.dns())?.finding_mentions(lab.dns_ip())
}

fn one_service_is_unallocated(lab: &mut Lab) -> Result<()> {
    lab.proxy.services.retain(|service| service.name != WEB);
    lab.sync()?;
    lab.diagnose(&lab.web())?
        .finding_mentions(lab.web_address().ip())
}

fn one_service_leaks_from_the_node(lab: &mut Lab) -> Result<()> {
    one_service_is_unallocated(lab)
}

pub fn service_has_no_endpoints(lab: &mut Lab) -> Result<()> {
    lab.edit_service(WEB, |service| service.endpoints.clear())?;
    let report = lab.diagnose(&lab.web())?;
    match lab.proxy.mode {
        // It keeps no names.
        Mode::Ipvs => report.finding_mentions(lab.web_address()),
        _ => report.finding_mentions(WEB),
    }
}

fn dns_has_no_endpoints(lab: &mut Lab) -> Result<()> {
    lab.edit_service(KUBE_DNS, |service| service.endpoints.clear())?;
    let report = lab.diagnose(&lab.dns())?;
    report.finding_mentions(KUBE_DNS)?;
    report.finding_mentions("kubectl")
}

pub fn client_uses_the_target_port(lab: &mut Lab) -> Result<()> {
    let wrong = SocketAddr::new(lab.web_address().ip(), TARGET_PORT);
    lab.diagnose(&Question::fetch(&lab.client, wrong))?
        .finding_mentions(TARGET_PORT)
}

fn local_policy_with_a_remote_pod(lab: &mut Lab) -> Result<()> {
    lab.edit_service(WEB, |service| service.internal_policy_local = true)?;
    lab.diagnose(&lab.web())?.finding_mentions(WEB)
}

fn local_policy_with_a_local_pod(lab: &mut Lab) -> Result<()> {
    lab.edit_service(WEB, |service| service.internal_policy_local = true)?;
    lab.diagnose(&lab.web()).map(drop)
}

fn add_a_gone_endpoint(lab: &mut Lab) -> Result<SocketAddr> {
    let gone = SocketAddr::new(lab.plan.pod(lab.family(), NODE, 200), TARGET_PORT);
    lab.edit_service(WEB, |service| service.endpoints.push(gone))?;
    Ok(gone)
}

fn one_endpoint_of_four_is_gone(lab: &mut Lab) -> Result<()> {
    lab.scale_web(3)?;
    let gone = add_a_gone_endpoint(lab)?;
    lab.diagnose(&lab.web().repeated(100))?
        .finding_mentions(gone.ip())
}

/// A SYN that waits for the gone endpoint is sent again, and reaches one that ends in a reset.
fn gone_beside_endpoints_that_reset(lab: &mut Lab) -> Result<()> {
    lab.servers.local_web.clear();
    let server = Server::tcp(&lab.local, lab.any(TARGET_PORT), |mut stream| match stream
        .read(&mut [0])?
    {
        0 => SockRef::from(&stream).set_linger(Some(Duration::ZERO)),
        _ => stream.write_all(&PAGE),
    })?;
    lab.servers.local_web.push(server);
    let gone = add_a_gone_endpoint(lab)?;
    lab.diagnose(&lab.web().repeated(100))?
        .finding_mentions(gone.ip())
}

fn gone_endpoint_is_counted(lab: &mut Lab) -> Result<()> {
    let gone = add_a_gone_endpoint(lab)?;
    let question = lab.web().repeated(100).with("--count 20 --interval 5ms");
    lab.diagnose(&question)?.finding_mentions(gone.ip())
}
