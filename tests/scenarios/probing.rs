//! How many probes are sent: none, a capped few, or enough to catch rare loss.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use lab::cluster::{KUBE_DNS, Lab, TARGET_PORT};
use lab::dns::client::resolve;
use lab::dns::server::{Action, Zones};
use lab::dns::{self, Code};
use lab::judge::CAPTURE;
use lab::machine::eventually;
use lab::nettrace::Nettrace;
use lab::proxy::Protocol;
use lab::question::Question;
use lab::scenario::Scenario;
use lab::server::{PAGE, Server};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::custom(dry_run_lists_probes_and_sends_none),
        Scenario::healthy(endpoints_are_capped_unless_all_are_asked_for),
        Scenario::healthy(server_accepts_none_of_the_probes).in_guests_too(),
        Scenario::custom(failing_replica_is_not_counted_as_answering).once(),
        Scenario::suspected("unanswered-beyond-node", count_finds_the_lossy_backend),
        Scenario::broken("firewall-drop", one_connection_in_five_is_lost),
        Scenario::suspected(
            "unanswered-beyond-node",
            one_query_in_five_is_lost_elsewhere,
        )
        .remote_backend(),
        Scenario::healthy(one_connection_in_a_thousand_is_lost_elsewhere).remote_backend(),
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

fn one_connection_in_five_is_lost(lab: &mut Lab) -> Result<()> {
    let rule = format!("tcp dport {TARGET_PORT} tcp flags syn numgen inc mod 5 == 4 drop");
    let chain = lab.add_rule(&lab.node, "forward", &rule)?;
    lab.diagnose(&lab.web().repeated(5))?
        .finding_has(&[("rule.chain", &chain)])
}

fn one_query_in_five_is_lost_elsewhere(lab: &mut Lab) -> Result<()> {
    lab.lose_between_nodes("udp dport 53 numgen inc mod 5 == 4")?;
    lab.diagnose(&lab.dns().repeated(5).with("--timeout 1s"))
        .map(drop)
}

fn one_connection_in_a_thousand_is_lost_elsewhere(lab: &mut Lab) -> Result<()> {
    lab.lose_between_nodes(&format!(
        "tcp dport {TARGET_PORT} tcp flags syn numgen inc mod 1000 == 10"
    ))?;
    lab.diagnose(&lab.web())?
        .mentions("notes", "was lost")
        .map(drop)
}

/// Starts a run with `--count`, and returns once it is well into its repeats.
pub fn start_repeating(lab: &Lab, arguments: &str) -> Result<Child> {
    let flows = || {
        let listed = lab.node.run("conntrack -L -p udp");
        listed.map_or(0, |entries| entries.lines().count())
    };
    let before = flows();
    let child =
        Nettrace::on(&lab.node, &format!("{arguments} --json --write {CAPTURE}")).spawn()?;
    eventually("the repeats begin", || flows() >= before + 6)?;
    Ok(child)
}

/// MySQL and sshd ban a client for connections on which it says nothing.
fn server_accepts_none_of_the_probes(lab: &mut Lab) -> Result<()> {
    const REPEATS: usize = 50;
    lab.servers.local_web.clear();
    let silent = Arc::new(AtomicUsize::new(0));
    let counted = silent.clone();
    let _server = Server::tcp(&lab.local, lab.any(TARGET_PORT), move |mut stream| {
        let heard = stream.read_exact(&mut [0]);
        counted.fetch_add(heard.is_err().into(), Ordering::SeqCst);
        stream.write_all(&PAGE)
    })?;
    let report = lab.diagnose(
        &lab.web()
            .with(&format!("--count {REPEATS} --interval 20ms")),
    )?;
    report.has("backends.0.answered", REPEATS + 1)?;
    // The kernel completes a handshake that a stalled nettrace has not reset within 200 ms.
    let silent = silent.load(Ordering::SeqCst);
    ensure!(
        silent < REPEATS / 5,
        "the server accepted {silent} silent connections"
    );
    Ok(())
}

fn failing_replica_is_not_counted_as_answering(lab: &mut Lab) -> Result<()> {
    let [failing, sound] =
        [&lab.local, &lab.remote].map(|pod| SocketAddr::new(pod.ip(), dns::PORT));
    lab.reconfigure_dns(&Zones(vec![("", Action::Fail(Code::ServerFailure))]))?;
    lab.edit_service(KUBE_DNS, |service| service.endpoints = vec![failing, sound])?;
    let client = lab.client.clone();
    let ask = move |_: &_| resolve(&client, dns::API_NAME, Protocol::Udp).is_ok();
    let watched = Question::new("dns", move || (0..40).filter(&ask).count() == 40);
    for question in [lab.dns().with("--count 40"), watched.watched()] {
        let report = lab.observe(&question)?;
        report.has("backends.0.address", failing.to_string())?;
        report.has("backends.0.answered", 0)?;
        report.has("backends.1.answered", report.get("backends.1.sent").clone())?;
    }
    Ok(())
}
