//! Things that take packets off the usual path: BPF programs, sidecars and virtual machines.

use std::net::SocketAddr;

use anyhow::{Result, bail, ensure};
use lab::bpf::{Instruction, Kind, Program};
use lab::cgroup::Cgroup;
use lab::cluster::{Lab, WEB, WEB_PORT};
use lab::nettrace::Nettrace;
use lab::sandbox::mount_new;
use lab::scenario::Scenario;
use lab::server::Server;
use lab::wiring::UPLINK;

const BPF_DROP: &str = "bpf-program-drop";
const INTERCEPTED: &str = "intercepted-by-proxy";
const SIDECAR_PORT: u16 = 15001;
const TC_PASS: i32 = 0;
pub const TC_DROP: i32 = 2;
const XDP_DROP: i32 = 1;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken(BPF_DROP, tc_program_drops_the_request).routed(),
        Scenario::broken(BPF_DROP, calicos_program_is_named)
            .routed()
            .once(),
        Scenario::broken(BPF_DROP, aws_policy_agents_program_is_named)
            .routed()
            .once(),
        Scenario::broken(BPF_DROP, xdp_program_drops_the_reply).remote_backend(),
        Scenario::broken(BPF_DROP, netkit_program_drops_the_request)
            .routed()
            .once()
            .only_on_linux("6.12"),
        Scenario::broken("firewall-drop", tc_program_passes_and_a_rule_drops).resembles(BPF_DROP),
        Scenario::healthy(socket_balancer_replaces_kube_proxy)
            .once()
            .resembles("service-rules-missing"),
        Scenario::inconclusive(INTERCEPTED, sidecar_accepts_and_never_dials),
        Scenario::healthy(sidecar_leaves_this_port_alone).resembles(INTERCEPTED),
        Scenario::custom(workload_is_behind_a_tap_device),
    ]
}

/// Loads a program that always gives `verdict`, and returns its name and its path on the node.
pub fn pin_program(lab: &Lab, kind: Kind, verdict: i32) -> Result<(String, String)> {
    pin_as(lab, lab.plan.word("program"), kind, verdict)
}

fn pin_as(lab: &Lab, name: String, kind: Kind, verdict: i32) -> Result<(String, String)> {
    let path = format!("/sys/fs/bpf/{name}");
    lab.node.enter(|| {
        mount_new("bpf", "/sys/fs/bpf")?;
        Program::load(
            kind,
            &name,
            &[Instruction::set(0, verdict), Instruction::EXIT],
        )?
        .pin(&path)
    })?;
    Ok((name, path))
}

fn filter_what_the_client_sends(lab: &Lab, verdict: i32) -> Result<String> {
    filter_as(lab, lab.plan.word("program"), verdict)
}

fn filter_as(lab: &Lab, name: String, verdict: i32) -> Result<String> {
    let ((name, path), veth) = (pin_as(lab, name, Kind::TC, verdict)?, &lab.client.veth);
    let commands = format!(
        "qdisc add dev {veth} clsact\nfilter add dev {veth} ingress bpf da object-pinned {path}\n"
    );
    lab.node.feed("tc -batch -", &commands)?;
    Ok(name)
}

fn tc_program_drops_the_request(lab: &mut Lab) -> Result<()> {
    lab.client.pin_neighbours()?;
    lab.node.pin_neighbours()?;
    let name = filter_what_the_client_sends(lab, TC_DROP)?;
    let report = lab.diagnose(&lab.dns())?;
    report.finding_has(&[
        ("place.interface", &lab.client.veth),
        ("place.direction", "request"),
    ])?;
    report.finding_mentions(name)
}

fn check_engine(lab: &Lab, program: &str, next_command: &str) -> Result<()> {
    lab.client.pin_neighbours()?;
    filter_as(lab, program.to_owned(), TC_DROP)?;
    let report = lab.diagnose(&lab.web())?;
    report.mentions("findings.0.summary", program)?;
    report.mentions("findings.0.fix.text", next_command)?;
    report.offers_no_command()
}

fn calicos_program_is_named(lab: &mut Lab) -> Result<()> {
    check_engine(
        lab,
        "cali_tc_preambl",
        &format!("counters dump --iface={}", lab.client.veth),
    )
}

fn aws_policy_agents_program_is_named(lab: &mut Lab) -> Result<()> {
    lab.node.configure(&format!(
        "link set {old} down\nlink set {old} name eni4f1c\nlink set eni4f1c up",
        old = lab.client.veth
    ))?;
    lab.client.veth = "eni4f1c".into();
    lab.node
        .configure(&format!("route add {} dev eni4f1c", lab.client.ip()))?;
    lab.web().wait_until_it_works()?;
    check_engine(lab, "handle_egress", "aws-eks-na-cli")
}

fn xdp_program_drops_the_reply(lab: &mut Lab) -> Result<()> {
    lab.node.pin_neighbours()?;
    lab.peer.pin_neighbours()?;
    let (name, path) = pin_program(lab, Kind::XDP, XDP_DROP)?;
    lab.node.configure(&format!(
        "link set {UPLINK} xdpgeneric object-pinned {path}"
    ))?;
    let report = lab.diagnose(&lab.dns())?;
    report.finding_has(&[("place.interface", UPLINK), ("place.direction", "reply")])?;
    report.finding_mentions(name)
}

/// As under Cilium. Both ends' programs are attached through the node's end.
fn netkit_program_drops_the_request(lab: &mut Lab) -> Result<()> {
    let (device, pid, address) = (&lab.client.veth, lab.client.pid, lab.client.ip());
    lab.node.configure(&format!(
        "link delete {device}
         link add {device} up type netkit
         link set nk0 netns {pid}
         route add {address} dev {device}"
    ))?;
    lab.client.configure(&format!(
        "link set nk0 up\naddress add {address} dev nk0\nroute add default dev nk0"
    ))?;
    let attach = |kind, name, verdict| {
        let program = Program::load(
            kind,
            name,
            &[Instruction::set(0, verdict), Instruction::EXIT],
        )?;
        lab.node.enter(|| program.attach_to_device(device))
    };
    let _passing = attach(Kind::NETKIT_PRIMARY, "to_pod", TC_PASS)?;
    lab.dns().wait_until_it_works()?;
    let _dropping = attach(Kind::NETKIT_PEER, "from_pod", TC_DROP)?;
    let report = lab.diagnose(&lab.dns())?;
    report.finding_has(&[("place.interface", device), ("confidence", "proven")])?;
    report.finding_mentions("The netkit/peer program from_pod")
}

fn tc_program_passes_and_a_rule_drops(lab: &mut Lab) -> Result<()> {
    filter_what_the_client_sends(lab, TC_PASS)?;
    lab.add_rule(&lab.node, "prerouting", "udp dport 53 drop")?;
    lab.diagnose(&lab.dns()).map(drop)
}

/// As under Cilium: `connect` itself picks the backend, so no packet has the Service's address.
fn socket_balancer_replaces_kube_proxy(lab: &mut Lab) -> Result<()> {
    let (SocketAddr::V4(service), SocketAddr::V4(backend)) = (lab.web_address(), lab.web_backend())
    else {
        bail!("the program knows only IPv4");
    };
    let code = Instruction::redirecting_connect(service, backend);
    lab.proxy.services.clear();
    lab.sync()?;
    let cgroup = Cgroup::around(lab)?;
    let _attached =
        Program::load(Kind::CONNECT4, "sock4_connect", &code)?.attach_to_cgroup(&cgroup.open()?)?;
    lab.diagnose(&lab.web())?
        .mentions("exchanges", backend)
        .map(drop)
}

/// Istio's rules, and a proxy that accepts any connection and then has nowhere to send it.
fn inject_sidecar(lab: &mut Lab, excluded_port: u16) -> Result<()> {
    let rules = format!(
        "*nat\n:ISTIO_OUTPUT - [0:0]\n:ISTIO_REDIRECT - [0:0]\n\
         -A OUTPUT -p tcp -j ISTIO_OUTPUT\n\
         -A ISTIO_OUTPUT -p tcp --dport {excluded_port} -j RETURN\n\
         -A ISTIO_OUTPUT -j ISTIO_REDIRECT\n\
         -A ISTIO_REDIRECT -p tcp -j REDIRECT --to-ports {SIDECAR_PORT}\nCOMMIT\n"
    );
    lab.client.feed(
        &format!("{}-restore", lab.proxy.mode.iptables(lab.family())),
        &rules,
    )?;
    lab.servers
        .others
        .push(Server::tcp(&lab.client, lab.any(SIDECAR_PORT), |_| Ok(()))?);
    Ok(())
}

fn sidecar_accepts_and_never_dials(lab: &mut Lab) -> Result<()> {
    inject_sidecar(lab, 15020)?;
    lab.edit_service(WEB, |service| service.endpoints.clear())?;
    lab.diagnose(&lab.web())?.finding_mentions(SIDECAR_PORT)
}

fn sidecar_leaves_this_port_alone(lab: &mut Lab) -> Result<()> {
    inject_sidecar(lab, WEB_PORT)?;
    lab.diagnose(&lab.web()).map(drop)
}

/// Under Kata the workload has a network stack of its own, which a probe from the pod's namespace
/// does not go through. Whether that probe is answered or not, it says nothing about the workload.
fn workload_is_behind_a_tap_device(lab: &mut Lab) -> Result<()> {
    let gives_no_verdict = || {
        let run = Nettrace::on(&lab.node, &lab.dns().arguments()).run()?;
        print!("{}{}", run.stdout, run.stderr);
        ensure!(
            matches!(run.code, Some(2 | 3)),
            "exit status {:?} for a pod it cannot see into",
            run.code
        );
        Ok(())
    };
    lab.client
        .configure("tuntap add tap0_kata mode tap\nlink set tap0_kata up")?;
    lab.dns().wait_until_it_works()?;
    gives_no_verdict()?;
    let into_the_machine = "qdisc add dev eth0 ingress
        filter add dev eth0 ingress protocol all u32 match u8 0 0 action mirred egress redirect dev tap0_kata\n";
    lab.client.feed("tc -batch -", into_the_machine)?;
    ensure!(
        !lab.dns().works(),
        "replies still reach the pod's namespace"
    );
    gives_no_verdict()
}
