//! The cluster's DNS servers on this node: what they forward to, and what their logs say.

pub(super) mod corefile;
mod imports;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use tracer_model::node::DnsServer;

use super::logs::{ContainerLog, Line, quote};
use super::pods::{PodDirectory, Pods};
use super::program::Program;
use crate::host::Process;

/// A CoreDNS anywhere else is some workload's, and its troubles are not the cluster's.
const NAMESPACES: [&str; 3] = ["kube-system", "openshift-dns", "coredns"];
const NODE_LOCAL: &str = "node-cache";
const CONTAINERS: [&str; 4] = ["coredns", NODE_LOCAL, "dns", "kubedns"];
const PROCESSES: [&str; 3] = ["coredns", NODE_LOCAL, "kube-dns"];

/// CoreDNS waits five seconds for the API server, then tests for a loop at once.
const START_UP: Duration = Duration::from_secs(10);
/// Each readiness probe repeats the line, by default every ten seconds.
const READINESS_PERIOD: Duration = Duration::from_secs(15);
/// Up to a minute of back-off, and half a minute for the connection to time out.
const API_RETRY: Duration = Duration::from_secs(100);
const RECENT: Duration = Duration::from_secs(60);

/// These run in their pods' namespaces, so they are matched to this node by their pods' UIDs.
pub(super) fn programs(processes: &[Process]) -> Vec<Program> {
    let servers = processes
        .iter()
        .filter(|it| PROCESSES.contains(&it.name.as_str()));
    servers.filter_map(Program::of).collect()
}

pub(super) fn all(pods: &Pods, programs: &[Program], now: SystemTime) -> Vec<DnsServer> {
    let is_candidate = |pod: &&PodDirectory| {
        NAMESPACES.contains(&pod.namespace.as_str()) && pod.name.contains("dns")
    };
    let read = |pod: &PodDirectory| {
        let mut containers = CONTAINERS.into_iter();
        let (container, log) = containers.find_map(|it| Some((it, pods.log(pod, it)?)))?;
        let program = programs
            .iter()
            .find(|it| it.pod_uid.as_ref() == Some(&pod.uid));
        if program.is_none() && pods.has_lost_its_volumes(pod) {
            return None;
        }
        let mut server = from_log(pod, &log, program, now);
        server.node_local = container == NODE_LOCAL;
        if let Some(corefile) = read_corefile(pods, pod, program) {
            let (root, zones) = corefile::zones(&corefile);
            (server.forwarders, server.zones) = (Some(root.forwarders), zones);
            server.forwards_over_tcp = root.forwards_over_tcp;
        }
        Some(server)
    };
    pods.existing
        .iter()
        .filter(is_candidate)
        .filter_map(read)
        .collect()
}

fn from_log(
    pod: &PodDirectory,
    log: &ContainerLog,
    program: Option<&Program>,
    now: SystemTime,
) -> DnsServer {
    let running = program.is_some();
    let mut lines = log.latest();
    if lines.is_empty() && !running {
        lines = log.previous();
    }
    let has_just_started = program
        .and_then(|it| it.uptime)
        .is_some_and(|it| it < START_UP);
    let previous = if has_just_started {
        log.previous()
    } else {
        Vec::new()
    };
    let last = lines.iter().rfind(|line| !line.text.trim().is_empty());
    let last = last.filter(|_| !running);
    let now = last.map_or(now, |line| line.time);
    let quoted = |line: &Line| quote(&line.text);
    DnsServer {
        pod: pod.full_name(),
        uid: pod.uid.clone(),
        running,
        node_local: false,
        forwarders: None,
        forwards_over_tcp: false,
        zones: Vec::new(),
        loop_line: lines
            .iter()
            .chain(&previous)
            .find(|it| is_loop(it))
            .map(quoted),
        api_line: api_line(&lines, now).map(quoted),
        upstream_line: upstream_line(&lines, now).map(quoted),
        last_line: last.map(quoted),
    }
}

/// The running server's own file comes first: NodeLocal DNSCache generates it from a template.
fn read_corefile(pods: &Pods, pod: &PodDirectory, program: Option<&Program>) -> Option<String> {
    let in_use = program.and_then(|it| imports::read_with(&it.root, &it.path_flag("conf")?));
    in_use.or_else(|| {
        let names = ["Corefile", "Corefile.base"];
        let path = names
            .iter()
            .find_map(|name| pods.config_map_file(pod, name))?;
        pods.root().read_decoded(path).ok()
    })
}

fn is_loop(line: &Line) -> bool {
    line.has_any(&["[FATAL] plugin/loop: "])
}

fn api_line(lines: &[Line], now: SystemTime) -> Option<&Line> {
    let newest = |phrases: &[&str], window| {
        let line = lines.iter().rfind(|line| line.has_any(phrases));
        line.filter(|line| line.is_within(window, now))
    };
    let unready = [
        r#"Still waiting on: "kubernetes"#,
        r#"Plugins not ready: "kubernetes"#,
    ];
    newest(&["failed to list *", "Failed to list *"], API_RETRY)
        .or_else(|| newest(&["plugin/kubernetes: Failed to watch"], API_RETRY))
        .or_else(|| newest(&["unsynced Kubernetes API"], READINESS_PERIOD))
        .or_else(|| {
            // A healthy start logs this too, but then goes on to print its version.
            let line = newest(&unready, READINESS_PERIOD)?;
            let banner = lines.iter().rfind(|line| line.text.starts_with("CoreDNS-"));
            banner.is_none_or(|it| it.time < line.time).then_some(line)
        })
}

fn upstream_line(lines: &[Line], now: SystemTime) -> Option<&Line> {
    let causes = [
        "read udp ",
        "read tcp ",
        "dial udp ",
        "dial tcp ",
        "no healthy ",
    ];
    let is_error =
        |line: &&Line| line.has_any(&["[ERROR] plugin/errors: "]) && line.has_any(&causes);
    lines
        .iter()
        .rfind(is_error)
        .filter(|line| line.is_within(RECENT, now))
}
