//! On this machine's own kernel: throughput, a traced query's delay, and the time to a verdict.

use std::net::UdpSocket;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lab::cluster::Lab;
use lab::dns::{self, API_NAME};
use lab::machine::eventually;
use lab::server::bind;
use serde_json::Value;
use socket2::Type;

use crate::measure::{TRACERS, Tracer, median, run_to_the_end};

const ROUNDS: usize = 5;

pub fn run(lab: &mut Lab) -> Result<()> {
    lab.serve_pages()?;
    time_to_verdict(lab, "dns", "healthy")?;
    time_to_verdict(lab, "service http://web.default", "healthy")?;
    lab.node.sysctl(&lab.bridge_netfilter_sysctl(), "0")?;
    time_to_verdict(lab, "dns", "broken")?;
    lab.node.sysctl(&lab.bridge_netfilter_sysctl(), "1")?;

    lab.load()?;
    let mut server = lab.local.enter(|| {
        Ok(Command::new("iperf3")
            .arg("-s")
            .stdout(Stdio::null())
            .spawn()?)
    })?;
    eventually("iperf3 listens", || {
        lab.local
            .run("ss -Hltn")
            .is_ok_and(|ports| ports.contains(":5201"))
    })?;
    let tracers: Vec<_> = [("none", "")].into_iter().chain(TRACERS).collect();
    let mut figures = vec![(Vec::new(), Vec::new()); tracers.len()];
    // In turns, so that the machine's drift falls on all alike.
    for _ in 0..ROUNDS {
        for ((_, line), (rates, delays)) in tracers.iter().zip(&mut figures) {
            let tracer = (!line.is_empty())
                .then(|| Tracer::start(&lab.node, line))
                .transpose()?;
            rates.push(gigabits_a_second(lab)?);
            delays.push(query_microseconds(lab)?);
            tracer.map(Tracer::stop).transpose()?;
        }
    }
    println!("| Tracer | iperf3, Gbit/s | Query round trip, µs |");
    for ((name, _), (rates, delays)) in tracers.iter().zip(figures) {
        println!("| {name} | {:.1} | {:.0} |", median(rates), median(delays));
    }
    Ok(server.kill()?)
}

fn time_to_verdict(lab: &Lab, question: &str, status: &str) -> Result<()> {
    let arguments = Vec::from_iter(question.split(' ').map(str::to_owned));
    let (mut times, mut peak) = (Vec::new(), 0f64);
    for _ in 0..21 {
        let (report, seconds, mebibytes) = run_to_the_end(&lab.node, &arguments)?;
        report.has("status", status)?;
        times.push(seconds);
        peak = peak.max(mebibytes);
    }
    println!(
        "`nettrace {question}`, {status}: {:.2} s from start to exit, {peak:.0} MiB",
        median(times)
    );
    Ok(())
}

fn gigabits_a_second(lab: &Lab) -> Result<f64> {
    let output = lab.client.run(&format!(
        "iperf3 --json --time 2 --client {}",
        lab.local.ip()
    ))?;
    let results: Value = serde_json::from_str(&output)?;
    let rate = results["end"]["sum_received"]["bits_per_second"].as_f64();
    Ok(rate.context("iperf3 gave no rate")? / 1e9)
}

fn query_microseconds(lab: &Lab) -> Result<f64> {
    let socket = UdpSocket::from(bind(&lab.client, lab.any(0), Type::DGRAM)?);
    socket.connect((lab.dns_ip(), dns::PORT))?;
    let ask = |_| {
        std::thread::sleep(Duration::from_micros(500));
        let (query, start) = (dns::query(API_NAME, lab.family()), Instant::now());
        socket.send(&query)?;
        socket.recv(&mut [0; 512])?;
        Ok(start.elapsed().as_secs_f64() * 1e6)
    };
    (0..1000).map(ask).collect::<Result<_>>().map(median)
}
