//! The pod that a probe starts from is no ordinary client: it starts, ends, or is isolated.

use std::process::Child;
use std::sync::{Arc, RwLock, mpsc};

use anyhow::{Result, ensure};
use lab::bpf::Kind;
use lab::cluster::{KUBE_DNS, Lab};
use lab::dns::PORT;
use lab::judge::CAPTURE;
use lab::kubelet::{Pod, SEARCH};
use lab::nettrace::{Nettrace, Run};
use lab::report::Report;
use lab::scenario::Scenario;
use lab::server::Server;

use crate::datapaths::{TC_DROP, pin_program};
use crate::overload::{end, watch};
use crate::probing::start_repeating;
use crate::turmoil::capture_mentions;

const ENDED: &str = "pod-ended";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::custom(picked_pod_ends).once(),
        Scenario::custom(only_pod_ends).once(),
        Scenario::inconclusive(ENDED, named_pod_ends).routed(),
        Scenario::custom(watched_pod_ends).once(),
        Scenario::healthy(picked_pod_is_being_wired)
            .routed()
            .resembles(ENDED),
        Scenario::healthy(picked_pod_is_off_its_bridge).once(),
        Scenario::broken("route-missing", every_pod_lost_its_route)
            .routed()
            .remote_backend()
            .once(),
        Scenario::healthy(isolated_by_a_rule_on_the_node),
        Scenario::healthy(isolated_by_its_own_rules).once(),
        Scenario::healthy(isolated_by_a_program).routed().once(),
        Scenario::healthy(isolated_by_a_route).routed().once(),
        Scenario::healthy(isolated_on_the_servers_node)
            .remote_backend()
            .once(),
        Scenario::broken("firewall-drop", rule_hits_every_pod).once(),
        Scenario::broken("firewall-drop", rare_loss_is_no_isolation).once(),
        Scenario::broken("dns-wrong-nameserver", picked_pod_has_a_fault_of_its_own).once(),
        Scenario::custom(endpoint_is_replaced_before_it_is_probed).once(),
    ]
}

/// Pods are picked in the order of their names.
fn first_pick(lab: &Lab) -> Result<Pod> {
    lab.add_pod("a/first", 3)
}

fn finish(child: Child) -> Result<Report> {
    let run = Run::of(child)?;
    println!("{:.2000}{}", run.stdout, run.stderr);
    Report::of(&run)
}

fn picked_pod_ends(lab: &mut Lab) -> Result<()> {
    let job = first_pick(lab)?;
    let child = start_repeating(lab, "dns --count 100")?;
    lab.delete_pod(&job)?;
    let report = finish(child)?;
    report.has("status", "healthy")?;
    report.mentions("notes", format!("{} ended", job.name))?;
    report.mentions("headline", &lab.client.name)?;
    let (sent, answered) = (
        report.get("backends.0.sent"),
        report.get("backends.0.answered"),
    );
    ensure!(sent == answered, "{answered} of {sent} were answered");
    Ok(())
}

fn only_pod_ends(lab: &mut Lab) -> Result<()> {
    let child = start_repeating(lab, "dns --count 100")?;
    lab.delete_pod(&lab.client)?;
    let report = finish(child)?;
    report.has("status", "healthy")?;
    report.mentions("headline", &lab.node.hostname).map(drop)
}

fn named_pod_ends(lab: &mut Lab) -> Result<()> {
    let job = first_pick(lab)?;
    let child = start_repeating(lab, &format!("dns --count 40 --pod {}", job.name))?;
    lab.delete_pod(&job)?;
    let report = finish(child)?;
    report.mentions("headline", format!("{} ended", job.name))?;
    lab.judge_finished(&report)
}

fn watched_pod_ends(lab: &mut Lab) -> Result<()> {
    let watcher = watch(lab, &format!("--pod {} --write {CAPTURE}", lab.client.name))?;
    ensure!(lab.dns().works(), "the node is not healthy");
    lab.delete_pod(&lab.client)?;
    capture_mentions(&first_pick(lab)?.name)?;
    end(watcher)?
        .mentions("notes", format!("{} ended", lab.client.name))
        .map(drop)
}

fn passes_over(lab: &Lab, pod: &Pod) -> Result<()> {
    ensure!(!lab.dns_from(pod).works(), "the pod is not cut off");
    let report = lab.diagnose(&lab.dns().starting_at(""))?;
    report.mentions("notes", &pod.name)?;
    report.mentions("headline", &lab.client.name).map(drop)
}

/// Stops the plugin after each of its steps.
fn picked_pod_is_being_wired(lab: &mut Lab) -> Result<()> {
    let (pod, on_node, in_pod) = lab.add_unwired_pod("a/first", 3)?;
    let (link, route_to_it) = on_node.split_once('\n').unwrap_or_default();
    lab.node.configure(link)?;
    for step in in_pod.lines() {
        passes_over(lab, &pod)?;
        pod.configure(step)?;
    }
    passes_over(lab, &pod)?;
    lab.node.configure(route_to_it)?;
    let report = lab.diagnose(&lab.dns_from(&pod).starting_at(""))?;
    report.mentions("headline", &pod.name).map(drop)
}

fn picked_pod_is_off_its_bridge(lab: &mut Lab) -> Result<()> {
    let pod = first_pick(lab)?;
    lab.node
        .configure(&format!("link set {} nomaster", pod.veth))?;
    passes_over(lab, &pod)
}

fn every_pod_lost_its_route(lab: &mut Lab) -> Result<()> {
    for pod in [&first_pick(lab)?, &lab.client] {
        lab.node.configure(&format!("route delete {}", pod.ip()))?;
    }
    // The command is for the pod that was picked, which is not the client.
    let report = lab.observe(&lab.dns().starting_at(""))?;
    lab.judge_finished(&report)
}

fn from(lab: &Lab, pod: &Pod) -> String {
    format!("{} saddr {}", lab.family().keyword(), pod.ip())
}

fn isolated_by_a_rule_on_the_node(lab: &mut Lab) -> Result<()> {
    let pod = first_pick(lab)?;
    lab.add_rule(
        &lab.node,
        "forward",
        &format!("{} th dport 53 drop", from(lab, &pod)),
    )?;
    passes_over(lab, &pod)
}

fn isolated_by_its_own_rules(lab: &mut Lab) -> Result<()> {
    let pod = first_pick(lab)?;
    lab.add_rule(&pod, "output", "th dport 53 reject")?;
    passes_over(lab, &pod)
}

fn isolated_by_a_program(lab: &mut Lab) -> Result<()> {
    let pod = first_pick(lab)?;
    lab.dns_from(&pod).wait_until_it_works()?;
    pod.pin_neighbours()?;
    let ((_, path), veth) = (pin_program(lab, Kind::TC, TC_DROP)?, &pod.veth);
    let commands = format!(
        "qdisc add dev {veth} clsact\nfilter add dev {veth} ingress bpf da object-pinned {path}\n"
    );
    lab.node.feed("tc -batch -", &commands)?;
    passes_over(lab, &pod)
}

fn isolated_by_a_route(lab: &mut Lab) -> Result<()> {
    let pod = first_pick(lab)?;
    lab.dns_from(&pod).wait_until_it_works()?;
    lab.node
        .configure(&format!("route replace blackhole {}", pod.ip()))?;
    passes_over(lab, &pod)
}

/// An ingress policy acts on the server's node, out of this one's sight.
fn isolated_on_the_servers_node(lab: &mut Lab) -> Result<()> {
    let pod = first_pick(lab)?;
    lab.add_rule(&lab.peer, "forward", &format!("{} drop", from(lab, &pod)))?;
    passes_over(lab, &pod)
}

fn rule_hits_every_pod(lab: &mut Lab) -> Result<()> {
    first_pick(lab)?;
    lab.add_rule(&lab.node, "forward", "udp dport 53 drop")?;
    lab.diagnose(&lab.dns().starting_at("")).map(drop)
}

/// Only the first query is lost, so the pod that is tried next meets no loss at all.
fn rare_loss_is_no_isolation(lab: &mut Lab) -> Result<()> {
    first_pick(lab)?;
    lab.add_rule(
        &lab.node,
        "forward",
        "udp dport 53 numgen inc mod 1000 0 drop",
    )?;
    let run = Nettrace::on(&lab.node, &format!("dns --json --write {CAPTURE}")).run()?;
    let report = Report::of(&run)?;
    report.mentions("exchanges", "comparison")?;
    lab.judge_finished(&report)
}

fn picked_pod_has_a_fault_of_its_own(lab: &mut Lab) -> Result<()> {
    let pod = first_pick(lab)?;
    pod.use_nameserver(lab.plan.service(lab.family(), 11), SEARCH)?;
    lab.diagnose(&lab.dns_from(&pod).starting_at("")).map(drop)
}

/// The servers hold nettrace's first query back while one of them is rolled out. That one has
/// already closed its TCP port.
fn endpoint_is_replaced_before_it_is_probed(lab: &mut Lab) -> Result<()> {
    let old = lab.add_pod("kube-system/coredns", 4)?;
    let (staying, leaving) = ((lab.local.ip(), PORT).into(), (old.ip(), PORT).into());
    let (gate, zones) = (
        Arc::new(RwLock::new(())),
        lab.cluster_zones(lab.outside.ip()),
    );
    let (asked, has_been_asked) = mpsc::channel();
    let held = gate.write().expect("nobody has had it");
    let answer = {
        let gate = gate.clone();
        move |query: &[u8]| {
            let _ = asked.send(());
            drop(gate.read());
            zones.answer(query)
        }
    };
    drop(lab.servers.local_dns.remove(0));
    let _staying = Server::udp(&lab.local, lab.any(PORT), answer.clone())?;
    let _leaving = Server::udp(&old, lab.any(PORT), answer)?;
    lab.edit_service(KUBE_DNS, |service| {
        service.endpoints = vec![staying, leaving]
    })?;

    let arguments = format!("dns --json --timeout 20s --pid {}", lab.client.pid);
    let child = Nettrace::on(&lab.node, &arguments).spawn()?;
    has_been_asked.recv()?;
    lab.edit_service(KUBE_DNS, |service| service.endpoints = vec![staying])?;
    drop(held);
    let report = finish(child)?;
    report.has("status", "healthy")?;
    report
        .mentions("notes", format!("{leaving} left its Service"))
        .map(drop)
}
