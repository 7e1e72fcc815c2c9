//! A pod's own link, and the look-ups by which it and the node find each other.

use anyhow::Result;
use lab::cluster::{Lab, NODE};
use lab::host::Host;
use lab::kubelet::Pod;
use lab::question::Question;
use lab::scenario::Scenario;

const GATEWAY: &str = "gateway-unanswered";
const UNANSWERED: &str = "neighbour-unanswered";
const STALE: &str = "neighbour-stale";
const DUPLICATE: &str = "pod-address-duplicate";
const DETACHED: &str = "pod-link-detached";
const UNREACHABLE: &str = "endpoint-unreachable";
/// No link has it. The node answers for it by proxy ARP.
const CALICOS_GATEWAY: &str = "169.254.1.1";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken(GATEWAY, proxy_arp_is_off)
            .routed()
            .ipv4_only()
            .resembles(UNANSWERED),
        Scenario::healthy(proxy_arp_answers)
            .routed()
            .ipv4_only()
            .resembles(GATEWAY),
        Scenario::broken(GATEWAY, node_ignores_askers_from_other_subnets)
            .routed()
            .ipv4_only(),
        Scenario::broken(GATEWAY, bridge_lost_its_address)
            .remote_backend()
            .resembles(DETACHED),
        Scenario::broken(UNANSWERED, both_ports_are_isolated)
            .resembles(UNREACHABLE)
            .resembles(GATEWAY),
        Scenario::healthy(one_port_is_isolated).resembles(UNANSWERED),
        Scenario::broken(STALE, veth_changed_under_a_pinned_gateway)
            .routed()
            .ipv4_only(),
        Scenario::broken(STALE, node_pinned_a_wrong_mac)
            .routed()
            .resembles(UNREACHABLE),
        Scenario::broken(STALE, reply_is_for_another_mac).routed(),
        Scenario::healthy(every_neighbour_is_pinned)
            .routed()
            .resembles(STALE),
        Scenario::broken(DUPLICATE, newer_pod_took_the_servers_address)
            .routed()
            .resembles("no-listener"),
        Scenario::healthy(leftover_pod_has_the_address_and_no_route)
            .routed()
            .resembles(DUPLICATE),
        Scenario::broken(DETACHED, servers_veth_is_off_its_bridge).resembles(UNREACHABLE),
        Scenario::broken(DETACHED, clients_veth_is_down).resembles(GATEWAY),
        Scenario::healthy(bystanders_veth_is_off_its_bridge).resembles(DETACHED),
    ]
}

fn forget_neighbours(host: &Host) -> Result<()> {
    host.run("ip neighbour flush all").map(drop)
}

/// The client then has to ask for its gateway each time, so that an undo shows at once.
fn asking_afresh(lab: &Lab) -> Question {
    let (client, question) = (lab.client.clone(), lab.web());
    let works = move || forget_neighbours(&client).is_ok() && question.works();
    Question::new(&format!("service {}", lab.web_address()), works).from_process(&lab.client)
}

fn use_calicos_gateway(lab: &Lab) -> Result<()> {
    lab.client.configure(&format!(
        "route add {CALICOS_GATEWAY} dev eth0\nroute replace default via {CALICOS_GATEWAY}"
    ))?;
    lab.node.sysctl(
        &format!("net.ipv4.neigh.{}.proxy_delay", lab.client.veth),
        "0",
    )
}

fn proxy_arp_is_off(lab: &mut Lab) -> Result<()> {
    use_calicos_gateway(lab)?;
    let report = lab.diagnose(&asking_afresh(lab))?;
    report.finding_mentions("proxy_arp")?;
    report.offers_a_fix()
}

fn proxy_arp_answers(lab: &mut Lab) -> Result<()> {
    use_calicos_gateway(lab)?;
    lab.node
        .sysctl(&format!("net.ipv4.conf.{}.proxy_arp", lab.client.veth), "1")?;
    lab.diagnose(&asking_afresh(lab)).map(drop)
}

/// kubernetes-sigs/kind#3880.
fn node_ignores_askers_from_other_subnets(lab: &mut Lab) -> Result<()> {
    lab.node.sysctl("net.ipv4.conf.all.arp_ignore", "2")?;
    let report = lab.diagnose(&asking_afresh(lab))?;
    report.finding_mentions("arp_ignore")?;
    report.offers_a_fix()
}

fn bridge_lost_its_address(lab: &mut Lab) -> Result<()> {
    let (gateway, bridge) = (lab.plan.pod(lab.family(), NODE, 1), lab.plan.bridge);
    let address = lab::plan::subnet_of(gateway);
    lab.node
        .configure(&format!("address delete {address} dev {bridge}"))?;
    lab.diagnose(&asking_afresh(lab))?.offers_a_fix()
}

fn isolate(lab: &Lab, pod: &Pod) -> Result<()> {
    lab.node.configure(&format!(
        "link set {} type bridge_slave isolated on",
        pod.veth
    ))
}

fn both_ports_are_isolated(lab: &mut Lab) -> Result<()> {
    isolate(lab, &lab.client)?;
    isolate(lab, &lab.local)?;
    forget_neighbours(&lab.client)?;
    lab.diagnose(&lab.web_without_its_service())?
        .finding_mentions("isolated")
}

fn one_port_is_isolated(lab: &mut Lab) -> Result<()> {
    isolate(lab, &lab.local)?;
    forget_neighbours(&lab.client)?;
    lab.diagnose(&lab.web_without_its_service()).map(drop)
}

/// aws/amazon-vpc-cni-k8s#2103: udev gives the veth another address after the plugin pinned it.
fn veth_changed_under_a_pinned_gateway(lab: &mut Lab) -> Result<()> {
    lab.client.pin_neighbours()?;
    lab.node.configure(&format!(
        "link set {} address 02:00:00:00:77:01",
        lab.client.veth
    ))?;
    let report = lab.diagnose(&lab.web())?;
    report.finding_mentions("02:00:00:00:77:01")?;
    report.offers_a_fix()
}

fn node_pinned_a_wrong_mac(lab: &mut Lab) -> Result<()> {
    let (address, veth) = (lab.local.ip(), &lab.local.veth);
    lab.node.configure(&format!(
        "neighbour replace {address} dev {veth} lladdr 02:00:00:00:77:02"
    ))?;
    lab.diagnose(&lab.web())?.offers_a_fix()
}

fn reply_is_for_another_mac(lab: &mut Lab) -> Result<()> {
    lab.client.pin_neighbours()?;
    let (address, veth) = (lab.client.ip(), &lab.client.veth);
    lab.node.configure(&format!(
        "neighbour replace {address} lladdr 02:00:00:00:de:ad dev {veth}"
    ))?;
    lab.diagnose(&lab.dns())?.finding_has(&[
        ("place.pod", &lab.client.name),
        ("place.direction", "reply"),
    ])
}

fn every_neighbour_is_pinned(lab: &mut Lab) -> Result<()> {
    for host in [&*lab.client, &lab.local, &lab.node] {
        host.pin_neighbours()?;
    }
    lab.diagnose(&lab.web()).map(drop)
}

/// A second pod with the server's address, and no route to it yet.
fn add_double(lab: &Lab) -> Result<Pod> {
    let pod = Pod::start(
        &lab.plan,
        &lab.node,
        "batch/report",
        Some(lab.local.addresses.clone()),
    )?;
    let (address, gateway, veth) = (
        lab.local.ip(),
        lab.plan.pod(lab.family(), NODE, 1),
        &pod.veth,
    );
    lab.node.configure(&format!(
        "link add {veth} up type veth peer name eth0 netns {}\naddress add {gateway} dev {veth}",
        pod.pid
    ))?;
    pod.configure(&format!(
        "link set eth0 up
         address add {address} dev eth0
         route add {gateway} dev eth0
         route add default via {gateway}"
    ))?;
    Ok(pod)
}

fn newer_pod_took_the_servers_address(lab: &mut Lab) -> Result<()> {
    let double = add_double(lab)?;
    lab.node.configure(&format!(
        "route replace {} dev {}",
        lab.local.ip(),
        double.veth
    ))?;
    let report = lab.diagnose(&lab.web())?;
    report.finding_mentions(&double.name)?;
    report.finding_mentions(&lab.local.name)
}

fn leftover_pod_has_the_address_and_no_route(lab: &mut Lab) -> Result<()> {
    add_double(lab)?;
    lab.diagnose(&lab.web()).map(drop)
}

fn servers_veth_is_off_its_bridge(lab: &mut Lab) -> Result<()> {
    lab.node
        .configure(&format!("link set {} nomaster", lab.local.veth))?;
    let report = lab.diagnose(&lab.web())?;
    report.finding_has(&[("place.pod", &lab.local.name)])?;
    report.offers_a_fix()
}

fn clients_veth_is_down(lab: &mut Lab) -> Result<()> {
    lab.node
        .configure(&format!("link set {} down", lab.client.veth))?;
    let report = lab.diagnose(&lab.web())?;
    report.finding_has(&[("place.pod", &lab.client.name)])?;
    report.offers_a_fix()
}

fn bystanders_veth_is_off_its_bridge(lab: &mut Lab) -> Result<()> {
    let pod = lab.add_pod("batch/report", 3)?;
    lab.node
        .configure(&format!("link set {} nomaster", pod.veth))?;
    lab.diagnose(&lab.web()).map(drop)
}
