//! Joins many nodes' captures. They are copies of a real pair, each pair with its own names and
//! addresses, and with the query lost between the two.

use std::fs;

use anyhow::{Context, Result, ensure};
use lab::across::PEER_CAPTURE;
use lab::cluster::{Lab, NODE, PEER};
use lab::judge::CAPTURE;
use serde_json::Value;

use crate::measure::{median, run_to_the_end};

pub fn run(lab: &mut Lab) -> Result<()> {
    lab.lose_between_nodes("tcp dport 53")?;
    lab.capture_on_both(&lab.dns(), "dns")?;
    let pair = [
        fs::read_to_string(CAPTURE)?,
        fs::read_to_string(PEER_CAPTURE)?,
    ];
    let network = |address: std::net::IpAddr| address.to_string().trim_end_matches('0').to_owned();
    let networks = [
        lab.plan.pod(lab.family(), NODE, 0),
        lab.plan.pod(lab.family(), PEER, 0),
        lab.plan.lan(lab.family(), 0, 0),
    ]
    .map(network);
    let directory = tempfile::tempdir()?;
    let mut arguments = vec!["replay".to_owned()];
    for nodes in [100, 1000, 2000] {
        for copy in arguments.len() / 2..nodes / 2 {
            for (text, side) in pair.iter().zip(["client", "server"]) {
                let mut text = as_another_run(text, copy)?;
                for (network, first) in networks.iter().zip([11, 12, 13]) {
                    text =
                        text.replace(network, &format!("{first}.{}.{}.", copy / 256, copy % 256));
                }
                for name in [&lab.node.hostname, &lab.peer.hostname] {
                    text = text.replace(name, &format!("{name}-{copy}"));
                }
                let path = directory.path().join(format!("{side}-{copy}"));
                fs::write(&path, text)?;
                arguments.push(path.display().to_string());
            }
        }
        let (mut times, mut peak) = (Vec::new(), 0f64);
        for _ in 0..3 {
            let (report, seconds, mebibytes) = run_to_the_end(&lab.outside, &arguments)?;
            report.finding_has(&[("cause", "underlay-loss")])?;
            let joined = report.list("findings.0.clients_on").len();
            ensure!(joined == nodes / 2, "only {joined} pairs were joined");
            times.push(seconds);
            peak = peak.max(mebibytes);
        }
        let megabytes = (pair[0].len() + pair[1].len()) * nodes / 2 / 1_000_000;
        println!(
            "| {nodes} nodes | {megabytes} MB of captures | {:.2} s | {peak:.0} MiB |",
            median(times)
        );
    }
    Ok(())
}

/// Files with one run in their headers are taken for copies of each other.
fn as_another_run(capture: &str, run: usize) -> Result<String> {
    let (header, records) = capture.split_once('\n').context("an empty capture")?;
    let mut header: Value = serde_json::from_str(header)?;
    if let Some(part) = header.get_mut("part") {
        part["run"] = run.into();
    }
    Ok(format!("{header}\n{records}"))
}
