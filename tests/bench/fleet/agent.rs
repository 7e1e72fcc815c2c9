//! A simulated agent. It answers as its node's state has it, and takes as long as a real one, but
//! sends no packet and so has no capture to give.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::{Value, from_value, json};
use tracer_model::netfilter::Digest;
use tracer_model::record::{Method, TrialResult};

use super::Simulation;
use super::api::Exec;
use super::cluster::Node;

const GREETING: &str = concat!("nettrace agent ", env!("CARGO_PKG_VERSION"));
const PROGRESS_STEP: usize = 16;
/// A small one, and two of full size.
const ECHOES: usize = 3;
/// Twice more from its own pod, and once from another.
const RETRIES: usize = 3;
const CLOSED_PORT: u16 = 33434;

struct Agent<'a> {
    exec: BufReader<Exec<'a>>,
    node: &'a Node,
    simulation: &'a Simulation,
}

pub fn serve(exec: Exec, node: &Node, simulation: &Simulation) -> Result<()> {
    let mut agent = Agent {
        exec: BufReader::new(exec),
        node,
        simulation,
    };
    agent.exec.get_mut().write_line(GREETING)?;
    let order = agent.hear().context("there was no order")?;
    let task = &order["task"];
    if let Some(inspect) = task.get("Inspect") {
        agent.inspect(inspect)?;
    } else if let Some(sweep) = task.get("Sweep") {
        agent.sweep(items(&sweep[0]), &sweep[1])?;
    } else if let Some(errands) = task.get("Retrace") {
        agent.retrace(items(errands))?;
    } else if order["question"]["method"] == json!(Method::Watch) {
        agent.watch()?;
    } else {
        bail!("this order is not simulated: {order}");
    }
    agent.say(json!("Done"))?;
    while agent.hear().is_some() {}
    Ok(())
}

impl Agent<'_> {
    fn inspect(&mut self, order: &Value) -> Result<()> {
        let (started, node) = (Instant::now(), self.node);
        let services = &self.simulation.cluster.services;
        let expected: Digest = from_value(order["digest"].clone())?;
        let mut own = expected.emptied();
        for it in services {
            own.add(it.protocol, it.frontend(), &node.endpoints_of(it));
        }
        let buckets = own.buckets_unlike(&expected);
        let differing = services
            .iter()
            .filter(|it| buckets.binary_search(&own.bucket_of(it.frontend())).is_ok());
        let ports = differing.map(|it| {
            json!({
                "name": it.full_name(), "protocol": it.protocol, "address": it.frontend(),
                "endpoints": node.endpoints_of(it), "is_local": false, "is_cluster_ip": true,
            })
        });
        let kube_proxy = json!({
            "running": true, "pod": format!("kube-system/kube-proxy-{}", node.name),
            "complaints": [], "pod_ranges": [],
        });
        let beacons = node.pods.iter().take(1);
        let beacons =
            beacons.map(|(pod, address)| (pod, SocketAddr::from((*address, CLOSED_PORT))));
        let inspection = json!({
            "serving": "Rules", "kube_proxy": kube_proxy, "ports": Vec::from_iter(ports),
            "buckets": buckets, "closed": [], "listening": order["endpoints"],
            "beacons": Vec::from_iter(beacons),
        });
        sleep(
            self.simulation
                .delays
                .inspection
                .saturating_sub(started.elapsed()),
        );
        self.say(json!({"Inspected": inspection}))
    }

    fn sweep(&mut self, errands: &[Value], allowance: &Value) -> Result<()> {
        let (mut outcomes, mut probes) = (Vec::new(), 0);
        for errand in errands {
            let (outcome, has_passed) = self.outcome(errand)?;
            let tries: usize = from_value(errand["tries"].clone())?;
            probes += match has_passed {
                true => tries + ECHOES * usize::from(errand["tests_size"] == true),
                false => tries * (1 + RETRIES),
            };
            outcomes.push(outcome);
        }
        let probes = probes.min(from_value(allowance["probes"].clone())?);
        self.simulation.totals.probes.fetch_add(probes, Relaxed);
        let gap = Duration::from_secs(1) / from_value(allowance["per_second"].clone())?;
        sleep(self.simulation.delays.survey);
        for _ in 0..probes / PROGRESS_STEP {
            sleep(gap * PROGRESS_STEP as u32);
            self.say(json!({"Probed": PROGRESS_STEP}))?;
        }
        sleep(gap * (probes % PROGRESS_STEP) as u32);
        self.say(json!({"Tried": outcomes}))
    }

    fn retrace(&mut self, errands: &[Value]) -> Result<()> {
        let outcomes = errands.iter().map(|errand| Ok(self.outcome(errand)?.0));
        let outcomes = outcomes.collect::<Result<Vec<_>>>()?;
        let probes = &self.simulation.totals.probes;
        probes.fetch_add(errands.len(), Relaxed);
        sleep(self.simulation.delays.trace);
        self.say(json!({"Tried": outcomes}))
    }

    fn watch(&mut self) -> Result<()> {
        sleep(self.simulation.delays.trace);
        self.say(json!("Armed"))?;
        while self.hear().is_some_and(|control| control != "Stop") {}
        Ok(())
    }

    /// Every pod listens and every path works, so only a Service with no endpoint fails.
    fn outcome(&self, errand: &Value) -> Result<(Value, bool)> {
        let (cluster, kind) = (&self.simulation.cluster, &errand["kind"]);
        let server = match kind.get("Handshake").or(kind.get("Query")) {
            Some(server) => from_value(server.clone())?,
            None => cluster.services[0].frontend(),
        };
        let service = cluster.service_at(server.ip());
        let has_passed = service.is_none_or(|it| !self.node.endpoints_of(it).is_empty());
        let result = match has_passed {
            true => TrialResult::Passed,
            false => TrialResult::Failed,
        };
        let pod = self.node.pods.first().map(|(name, _)| name);
        let pod = pod.filter(|_| errand["is_from_the_node"] == false);
        let outcome = json!({"result": result, "pod": pod, "server": server});
        Ok((outcome, has_passed))
    }

    fn say(&mut self, message: Value) -> Result<()> {
        self.exec.get_mut().write_line(&message.to_string())
    }

    /// `None` once the client has hung up.
    fn hear(&mut self) -> Option<Value> {
        let mut line = String::new();
        self.exec.read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
