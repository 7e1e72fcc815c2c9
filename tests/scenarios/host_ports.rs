//! hostPorts, as the portmap plugin writes them: stale, missing, or in a Service's way.

use std::io::Write;
use std::net::SocketAddr;

use anyhow::Result;
use lab::cluster::{Lab, TARGET_PORT, WEB_PORT};
use lab::plan::subnet_of;
use lab::proxy::Mode;
use lab::question::Question;
use lab::scenario::Scenario;
use lab::server::Server;
use serde_json::json;

const STALE: &str = "host-port-stale";
const MISSING: &str = "host-port-missing";
const HIJACKED: &str = "service-hijacked";
const HOST_PORT: u16 = 9443;

pub fn scenarios() -> Vec<Scenario> {
    let in_iptables = [Mode::IptablesNft, Mode::IptablesLegacy];
    vec![
        Scenario::healthy(host_port_works)
            .resembles(STALE)
            .resembles(MISSING),
        Scenario::broken(STALE, old_pods_rule_comes_first)
            .modes(&in_iptables)
            .resembles("endpoint-unreachable"),
        Scenario::broken(STALE, old_pods_rule_comes_first_in_nftables).modes(&[Mode::Nftables]),
        Scenario::broken(MISSING, rules_were_flushed).resembles("no-listener"),
        Scenario::broken("no-listener", pod_does_not_listen)
            .resembles(MISSING)
            .resembles(STALE),
        Scenario::broken(HIJACKED, host_port_takes_a_service_on_a_local_address)
            .modes(&in_iptables),
        Scenario::healthy(host_port_shares_only_a_services_number)
            .modes(&in_iptables)
            .resembles(HIJACKED),
    ]
}

fn from_the_client(lab: &Lab) -> Question {
    Question::fetch(&lab.client, (lab.node.ip(), HOST_PORT).into())
}

/// Writes one rule for each target, in order, through the backend that kube-proxy uses.
fn map(lab: &Lab, port: u16, targets: &[SocketAddr]) -> Result<()> {
    if lab.proxy.mode == Mode::Nftables {
        let rules = targets
            .iter()
            .map(|target| format!("tcp dport {port} dnat to {target}\n"));
        return lab.node.nft(&format!(
            "table {} cni_hostport {{
                 chain hostports {{ {} }}
                 chain prerouting {{ type nat hook prerouting priority dstnat; fib daddr type local jump hostports; }}
             }}",
            lab.family().keyword(),
            String::from_iter(rules)
        ));
    }
    let mut rules = String::from(
        ":CNI-HOSTPORT-DNAT - [0:0]\n-I PREROUTING -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT\n",
    );
    for target in targets {
        let chain = format!("CNI-DN-{}", lab.plan.word(&target.to_string()));
        rules += &format!(
            ":{chain} - [0:0]
             -A CNI-HOSTPORT-DNAT -p tcp -m multiport --dports {port} -j {chain}
             -A {chain} -p tcp --dport {port} -j DNAT --to-destination {target}\n"
        );
    }
    lab.add_iptables(lab.proxy.mode, "nat", &rules)
}

/// What libcni keeps of a pod that containerd started.
fn record_in_the_cache(lab: &Lab) -> Result<()> {
    let mapping = json!({"HostPort": HOST_PORT, "ContainerPort": TARGET_PORT, "Protocol": "tcp", "HostIP": ""});
    let record = json!({
        "containerId": "c0ffee",
        "cniArgs": [["K8S_POD_UID", lab.plan.uid(&lab.local.hostname)]],
        "capabilityArgs": {"portMappings": [mapping]},
        "result": {"ips": [{"address": subnet_of(lab.local.ip()).to_string()}]},
    });
    lab.node
        .write("/var/lib/cni/results/pods-c0ffee-eth0", &record.to_string())
}

fn host_port_works(lab: &mut Lab) -> Result<()> {
    record_in_the_cache(lab)?;
    map(lab, HOST_PORT, &[lab.web_backend()])?;
    lab.diagnose(&from_the_client(lab)).map(drop)
}

fn diagnose_a_stale_rule(lab: &Lab, question: &Question) -> Result<()> {
    let gone = SocketAddr::new(lab.plan.pod(lab.family(), 1, 200), TARGET_PORT);
    map(lab, HOST_PORT, &[gone, lab.web_backend()])?;
    // Before any client has started the neighbour look-up, whose end nettrace has to wait for.
    lab.observe(question)?.has("findings.0.cause", STALE)?;
    let report = lab.diagnose(question)?;
    report.finding_mentions(&lab.local.name)?;
    report.offers_a_fix()
}

fn old_pods_rule_comes_first(lab: &mut Lab) -> Result<()> {
    diagnose_a_stale_rule(lab, &from_the_client(lab))
}

fn old_pods_rule_comes_first_in_nftables(lab: &mut Lab) -> Result<()> {
    diagnose_a_stale_rule(lab, &from_the_client(lab).with_irreversible_fix())
}

fn rules_were_flushed(lab: &mut Lab) -> Result<()> {
    record_in_the_cache(lab)?;
    lab.diagnose(&from_the_client(lab))?
        .finding_mentions(&lab.local.name)
}

fn pod_does_not_listen(lab: &mut Lab) -> Result<()> {
    record_in_the_cache(lab)?;
    map(lab, HOST_PORT, &[lab.web_backend()])?;
    lab.servers.local_web.clear();
    lab.diagnose(&from_the_client(lab)).map(drop)
}

/// Another application has the web Service's port number as its hostPort.
fn add_ingress_pod(lab: &mut Lab) -> Result<String> {
    let pod = lab.add_pod("ingress/proxy", 3)?;
    let target = SocketAddr::new(pod.ip(), WEB_PORT);
    lab.servers
        .others
        .push(Server::tcp(&pod, target, |mut stream| {
            stream.write_all(b"404")
        })?);
    map(lab, WEB_PORT, &[target])?;
    Ok(pod.name)
}

/// IPVS mode makes every Service address a local one.
fn host_port_takes_a_service_on_a_local_address(lab: &mut Lab) -> Result<()> {
    let pod = add_ingress_pod(lab)?;
    lab.node
        .configure(&format!("address add {} dev lo", lab.web_address().ip()))?;
    let report = lab.diagnose(&lab.web())?;
    report.finding_mentions(pod)?;
    report.offers_no_command()
}

fn host_port_shares_only_a_services_number(lab: &mut Lab) -> Result<()> {
    add_ingress_pod(lab)?;
    lab.diagnose(&lab.web()).map(drop)
}
