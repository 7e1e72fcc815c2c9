//! The ways to say where a probe starts and where it goes.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use lab::cluster::{Lab, WEB};
use lab::kubelet::{self, Pod};
use lab::proxy::{Protocol, Service};
use lab::question::Question;
use lab::scenario::Scenario;
use lab::server::{Server, echoes};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::healthy(pod_by_name),
        Scenario::healthy(namespace_by_name_and_by_path),
        Scenario::healthy(host_network_pod),
        Scenario::broken("bridge-netfilter-off", picked_pods_cover_the_same_node_path),
        Scenario::broken("firewall-drop", picked_pods_cover_the_cross_node_path).remote_backend(),
        Scenario::healthy(host_is_picked_when_there_are_no_pods).remote_backend(),
        Scenario::healthy(service_by_name_or_without_a_port),
        Scenario::healthy(udp_service),
        Scenario::healthy(address_of_no_service).resembles("service-rules-missing"),
    ]
}

fn pod_by_name(lab: &mut Lab) -> Result<()> {
    let pod = lab.add_pod("shop/cart", 3)?;
    let question = lab
        .dns_from(&pod)
        .starting_at(&format!("--pod {}", pod.name));
    let report = lab.diagnose(&question)?;
    report.has("exchanges.0.source", &*pod.name)?;
    report.mentions("exchanges.0.client", pod.ip()).map(drop)
}

fn namespace_by_name_and_by_path(lab: &mut Lab) -> Result<()> {
    let (name, pid) = (format!("cni-{}", lab.plan.word("netns")), lab.client.pid);
    lab.node.run(&format!("ip netns attach {name} {pid}"))?;
    for namespace in [name, format!("/proc/{pid}/ns/net")] {
        let report = lab.diagnose(&lab.dns().starting_at(&format!("--netns {namespace}")))?;
        report.mentions("exchanges.0.client", lab.client.ip())?;
    }
    Ok(())
}

fn host_network_pod(lab: &mut Lab) -> Result<()> {
    let pod = Pod::start(&lab.plan, &lab.node, "monitoring/exporter", None)?;
    pod.use_nameserver(lab.dns_ip(), kubelet::SEARCH)?;
    let report = lab.diagnose(
        &lab.dns_from(&pod)
            .starting_at(&format!("--pod {}", pod.name)),
    )?;
    report.mentions("exchanges.0.client", lab.node.ip())?;
    report
        .mentions("exchanges.0.server", lab.dns_ip())
        .map(drop)
}

fn picked_pods_cover_the_same_node_path(lab: &mut Lab) -> Result<()> {
    lab.disable_bridge_netfilter()?;
    let report = lab.diagnose(&lab.dns().starting_at(""))?;
    report.mentions("exchanges", &lab.client.name).map(drop)
}

fn picked_pods_cover_the_cross_node_path(lab: &mut Lab) -> Result<()> {
    lab.add_rule(&lab.node, "forward", "oifname eth0 drop")?;
    let report = lab.diagnose(&lab.dns().starting_at(""))?;
    let sources = report.column("exchanges", "source");
    ensure!(
        !sources.contains(&&*lab.remote.name),
        "picked a pod of another node"
    );
    report.mentions("exchanges", &lab.client.name).map(drop)
}

fn host_is_picked_when_there_are_no_pods(lab: &mut Lab) -> Result<()> {
    lab.delete_pod(&lab.client)?;
    lab.delete_pod(&lab.local)?;
    let report = lab.diagnose(&Question::fetch(&lab.node, lab.web_address()).starting_at(""))?;
    report
        .mentions("exchanges.0.client", lab.node.ip())
        .map(drop)
}

fn service_by_name_or_without_a_port(lab: &mut Lab) -> Result<()> {
    let address = lab.web_address();
    for target in [
        WEB.to_owned(),
        format!("{WEB}:80"),
        address.ip().to_string(),
    ] {
        let report = lab.diagnose(&lab.web().asked_as(&format!("service {target}")))?;
        report.has("exchanges.0.server", address.to_string())?;
    }
    Ok(())
}

fn udp_service(lab: &mut Lab) -> Result<()> {
    let address = SocketAddr::new(lab.plan.service(lab.family(), 30), 7000);
    let endpoint = SocketAddr::new(lab.local.ip(), 7001);
    let _server = Server::echo(&lab.local, endpoint)?;
    lab.proxy.services.push(Service::new(
        ("default/echo", "echo"),
        Protocol::Udp,
        address,
        endpoint,
    ));
    lab.sync()?;
    let client = lab.client.clone();
    let question = Question::new(&format!("service {address}/udp"), move || {
        echoes(&client, address)
    });
    let report = lab.diagnose(&question.from_process(&lab.client))?;
    report.has("exchanges.0.protocol", "udp")?;
    report
        .has("exchanges.0.backend", endpoint.to_string())
        .map(drop)
}

fn address_of_no_service(lab: &mut Lab) -> Result<()> {
    let question = lab.outside_web()?;
    lab.diagnose(&question)?
        .mentions("exchanges.0.server", lab.outside.ip())
        .map(drop)
}
