//! `fleet check`, and what `service` and `doctor` gain from holding the nodes to the API.

pub mod bench;
mod faults;
mod healthy;
mod proxy;
mod ways_in;

use anyhow::{Context, Result, ensure};
use lab::report::Report;
use serde_json::{Value, json};

use crate::cases::Body;
use crate::cluster::Cluster;
use crate::setup::wait::until;
use crate::setup::workloads;

pub const ALL: [(&str, Body); 5] = [
    ("fleet_check_healthy", healthy::every_time::<4>),
    ("fleet_check_many_faults", faults::many_at_once),
    ("fleet_check_interrupted", faults::interrupted),
    ("fleet_check_node_ports", ways_in::node_ports),
    ("fleet_check_kube_proxy_killed", proxy::killed),
];

/// Each waits out a grace, or many time-outs.
pub const SLOW: [(&str, Body); 6] = [
    (
        "fleet_check_healthy_20_times/slow",
        healthy::every_time::<20>,
    ),
    ("fleet_check_is_harmless/slow", healthy::is_harmless),
    ("fleet_check_policy/slow", faults::denial_by_any_engine),
    ("fleet_check_one_wide_fault/slow", faults::one_wide_fault),
    ("fleet_check_kube_proxy_cut_off/slow", proxy::cut_off),
    ("fleet_check_paths/slow", faults::paths),
];

/// Port 80, to `target` on the pods of `app`.
pub fn service(name: &str, app: &str, target: impl Into<Value>) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": name},
        "spec": {"selector": {"app": app}, "ports": [{"port": 80, "targetPort": target.into()}]},
    })
}

/// A pod with a web server on each of `ports`, the first of which it declares as `http`.
pub fn server(app: &str, name: &str, node: &str, ports: &[&str]) -> Value {
    let servers = ports
        .iter()
        .map(|port| format!("httpd -p {port} -h /tmp; "));
    let script = format!(
        "hostname >/tmp/index.html; {}exec sleep 86400",
        String::from_iter(servers)
    );
    let mut pod = workloads::script(app, name, node, &script);
    let first = ports.first().and_then(|port| port.parse::<u16>().ok());
    pod["spec"]["containers"][0]["ports"] = json!([{"name": "http", "containerPort": first}]);
    pod
}

/// Until each node's rules have the Service, and the address of each of `pods`.
pub fn await_rules(cluster: &Cluster, service: &str, pods: &[&str]) -> Result<()> {
    let mut words = vec![address_of(cluster, service)?];
    for pod in pods {
        words.push(
            cluster
                .control
                .kubectl(&format!("get pod {pod} -o jsonpath={{.status.podIP}}"))?,
        );
    }
    let searches = String::from_iter(
        words
            .iter()
            .map(|it| format!("grep -qwF {it} /run/rules; ")),
    );
    let script = format!("nft list ruleset >/run/rules; {searches}");
    (cluster.nodes.iter())
        .try_for_each(|node| until("kube-proxy has them", || node.shell(&script)).map(drop))
}

fn address_of(cluster: &Cluster, service: &str) -> Result<String> {
    cluster.control.kubectl(&format!(
        "get service {service} -o jsonpath={{.spec.clusterIP}}"
    ))
}

/// The row of the table with this name.
fn row<'a>(report: &'a Report, name: &str) -> Result<&'a Value> {
    let row = report.list("checks").iter().find(|row| row["name"] == name);
    row.with_context(|| format!("there is no row for {name}"))
}

fn expect_statuses(report: &Report, wanted: &[(&str, &str)]) -> Result<()> {
    for (name, status) in wanted {
        let row = row(report, name)?;
        ensure!(row["status"] == *status, "{name} is not {status}: {row}");
    }
    Ok(())
}
