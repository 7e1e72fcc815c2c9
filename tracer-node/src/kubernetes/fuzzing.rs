//! The readers of Kubernetes' files, on the fuzzer's input.

use std::time::{Duration, UNIX_EPOCH};

use super::dns_server::corefile::zones;
use super::flags::Flags;
use super::kube_proxy::{Metrics, complaints};
use super::program::Program;
use super::{Sandboxes, logs, read_components, read_host_ports};
use crate::host::Root;

/// Each line of the tree's `/commands` is a running program.
pub fn node(root: &Root) {
    let program = |line: &str| Program {
        name: line.split(' ').next().unwrap_or_default().to_owned(),
        flags: Flags::new(line.split(' ').map(String::from).collect()),
        root: root.clone(),
        directory: Some("/".into()),
        uptime: Some(Duration::from_secs(1)),
        pod_uid: Some("u1".into()),
    };
    let commands = root.read("/commands").unwrap_or_default();
    let programs = Vec::from_iter(commands.lines().map(program));
    read_components(root, &programs, &programs, &[], UNIX_EPOCH);
    read_host_ports(root);
    let sandboxes = Sandboxes::on(root);
    sandboxes.named("n").map(|it| sandboxes.resolv_conf(it));
}

pub fn corefile(text: &str) {
    zones(text);
}

/// The text stands for both its metrics and its log.
pub fn kube_proxy(text: &str) {
    let (log, metrics) = (logs::parse(text), Metrics::parse(text));
    for running in [false, true] {
        complaints::find(&log, metrics.as_ref(), running, UNIX_EPOCH);
    }
}
