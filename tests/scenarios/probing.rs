//! How many probes are sent: none, a capped few, or enough to catch rare loss.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use lab::cluster::{KUBE_DNS, Lab};
use lab::dns;
use lab::nettrace::Nettrace;
use lab::scenario::Scenario;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::custom(dry_run_lists_probes_and_sends_none),
        Scenario::healthy(endpoints_are_capped_unless_all_are_asked_for),
        Scenario::suspected("unanswered-beyond-node", count_finds_the_lossy_backend),
    ]
}

fn dry_run_lists_probes_and_sends_none(lab: &mut Lab) -> Result<()> {
    let endpoints = lab.scale_web(3)?;
    let sent = lab.count_probes()?;
    let run = Nettrace::on(&lab.node, &lab.web().with("--dry-run").arguments()).run()?;
    print!("{}{}", run.stdout, run.stderr);
    ensure!(run.code == Some(0), "exit status {:?}", run.code);
    for target in endpoints.into_iter().chain([lab.web_address()]) {
        ensure!(
            run.stdout.contains(&target.to_string()),
            "{target} is not listed"
        );
    }
    sent.ensure_none()?;
    ensure!(
        lab.web().works() && sent.ensure_none().is_err(),
        "the counter misses real probes"
    );
    Ok(())
}

fn endpoints_are_capped_unless_all_are_asked_for(lab: &mut Lab) -> Result<()> {
    let endpoints = lab.scale_web(12)?;
    let dialled_directly = |options| -> Result<usize> {
        let report = lab.diagnose(&lab.web().with(options))?;
        let servers = report.column("exchanges", "server");
        Ok(endpoints
            .iter()
            .filter(|endpoint| servers.contains(&&*endpoint.to_string()))
            .count())
    };
    let (capped, all) = (dialled_directly("")?, dialled_directly("--all-endpoints")?);
    ensure!(
        (1..=8).contains(&capped) && all == 12,
        "dialled {capped}, and {all} when asked for all"
    );
    Ok(())
}

fn count_finds_the_lossy_backend(lab: &mut Lab) -> Result<()> {
    let [sound, lossy] = [&lab.local, &lab.remote].map(|pod| SocketAddr::new(pod.ip(), dns::PORT));
    lab.edit_service(KUBE_DNS, |service| service.endpoints = vec![sound, lossy])?;
    lab.lose_between_nodes("udp dport 53 numgen inc mod 10 == 9")?;
    let report = lab.diagnose(&lab.dns().repeated(100).with("--count 60 --interval 10ms"))?;
    let lost_by = |backend: SocketAddr| {
        let rows = report
            .list("backends")
            .iter()
            .filter(|row| row["address"] == backend.to_string());
        let losses = rows.map(|row| row["sent"] != row["answered"]);
        losses
            .reduce(|some, more| some || more)
            .with_context(|| format!("{backend} is not listed"))
    };
    ensure!(
        lost_by(lossy)? && !lost_by(sound)?,
        "wrong tally: {}",
        report.get("backends")
    );
    report.finding_mentions(lossy.ip())
}
