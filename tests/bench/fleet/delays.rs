//! How long all but the client takes. An agent's times are those of a real one, on the lab's node.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lab::cluster::Lab;
use lab::sandbox::NETTRACE;
use serde_json::{Value, json};
use tracer_model::net::Protocol;
use tracer_model::netfilter::Digest;
use tracer_model::record::{Question, Topic};

use crate::measure::median;

/// Assumed, as for a laptop and a cluster in a cloud.
pub const REQUEST: Duration = Duration::from_millis(30);
/// Assumed: a new connection, the way to the kubelet, and the runtime's start of a process.
pub const EXEC: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct Delays {
    pub inspection: Duration,
    /// Before a sweep's first probe.
    pub survey: Duration,
    pub trace: Duration,
}

impl Delays {
    /// Of the lab's node as it is now.
    pub fn measure(lab: &Lab) -> Result<Self> {
        let everything = json!({"start": "0.0.0.0", "end": "255.255.255.255"});
        let digest = Digest::with_room_for(lab.proxy.services.len());
        let inspect = json!({"ranges": [everything], "digest": digest, "endpoints": []});
        let allowance = json!({"probes": 0, "per_second": 1});
        let errand = json!({
            "kind": {"Handshake": lab.web_address()}, "tries": 1, "is_from_the_node": false,
            "backends_here": [], "may_be_refused": false, "tests_size": false,
        });
        Ok(Self {
            inspection: time(lab, json!({"Inspect": inspect}))?,
            survey: time(lab, json!({"Sweep": [[], allowance]}))?,
            trace: time(lab, json!({"Retrace": [errand]}))?,
        })
    }
}

/// The median of three.
fn time(lab: &Lab, task: Value) -> Result<Duration> {
    let question = Question {
        topic: Topic::Service {
            name: None,
            ports: vec![(Protocol::Tcp, lab.web_address())],
            dialled: None,
        },
        ..Question::default()
    };
    let order = json!({
        "node": lab.node.hostname, "pod_ranges": [], "question": question, "max_probes": 100,
        "tracing": {"is_light": false, "read_only": false}, "backends": [], "task": task,
    });
    let times = (0..3).map(|_| lab.node.enter(|| seconds_until_done(&order)));
    let seconds = median(times.collect::<Result<_>>()?);
    Ok(Duration::from_secs_f64(seconds))
}

fn seconds_until_done(order: &Value) -> Result<f64> {
    let start = Instant::now();
    let mut agent = Command::new(NETTRACE)
        .args(["agent", "serve"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    writeln!(agent.stdin.as_ref().context("no stdin")?, "{order}")?;
    let lines = BufReader::new(agent.stdout.take().context("no stdout")?).split(b'\n');
    // A capture's bytes run into the line after them.
    let is_done = |line: &[u8]| line.ends_with(br#""Done""#);
    let last = lines
        .map_while(Result::ok)
        .find(|line| is_done(line) || line.starts_with(br#"{"Failed""#));
    let (last, seconds) = (last.unwrap_or_default(), start.elapsed().as_secs_f64());
    agent.wait()?;
    let said = String::from_utf8_lossy(&last);
    ensure!(is_done(&last), "the real agent did not finish: {said}");
    Ok(seconds)
}
