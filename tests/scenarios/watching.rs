//! `--watch`: nettrace sends nothing, and follows what real clients do.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use anyhow::{Result, ensure};
use lab::cluster::{Lab, WEB};
use lab::dns::client::resolve;
use lab::dns::{API_NAME, OUTSIDE_NAME, PORT};
use lab::host::Host;
use lab::judge::CAPTURE;
use lab::kubelet;
use lab::proxy::Protocol;
use lab::question::Question;
use lab::scenario::Scenario;
use nix::sys::signal::Signal;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::healthy(healthy_lookups_until_sigterm),
        Scenario::broken("bridge-netfilter-off", connected_client_drops_the_reply),
        Scenario::broken("bridge-netfilter-off", unconnected_client_ignores_the_reply),
        Scenario::broken("no-endpoints", duration_ends_the_watch),
        Scenario::broken("firewall-drop", deep_watch_traces_the_rule).in_guests_too(),
        Scenario::healthy(failures_on_another_node_are_not_reported),
        Scenario::healthy(capture_holds_only_the_name_asked_for),
        Scenario::healthy(probes_capture_holds_no_other_query).once(),
        Scenario::custom(watching_sends_nothing),
    ]
}

fn healthy_lookups_until_sigterm(lab: &mut Lab) -> Result<()> {
    let report = lab.diagnose(&lab.dns().watched_until(Some(Signal::SIGTERM)))?;
    report
        .has("exchanges.0.source", &*lab.client.name)
        .map(drop)
}

fn connected_client_drops_the_reply(lab: &mut Lab) -> Result<()> {
    lab.disable_bridge_netfilter()?;
    lab.diagnose(&lab.dns().watched())?
        .finding_has(&[("place.direction", "reply")])
}

/// The kernel drops nothing here: the only sign is the reply's source address.
fn unconnected_client_ignores_the_reply(lab: &mut Lab) -> Result<()> {
    let question = lab.long_lived_dns()?.watched();
    lab.disable_bridge_netfilter()?;
    lab.diagnose(&question)?
        .finding_has(&[("place.direction", "reply")])
}

fn duration_ends_the_watch(lab: &mut Lab) -> Result<()> {
    lab.edit_service(WEB, |service| service.endpoints.clear())?;
    lab.diagnose(&lab.web().watched_until(None).with("--duration 3s"))?
        .finding_mentions(WEB)
}

fn deep_watch_traces_the_rule(lab: &mut Lab) -> Result<()> {
    let chain = lab.add_rule(&lab.node, "forward", "udp dport 53 drop")?;
    let report = lab.diagnose(&lab.dns().watched().with("--deep"))?;
    report.has("findings.0.rule.inferred", false)?;
    report.finding_has(&[("rule.chain", &chain)])
}

/// Both nodes share one kernel, as in kind.
fn failures_on_another_node_are_not_reported(lab: &mut Lab) -> Result<()> {
    lab.remote.use_nameserver(lab.dns_ip(), kubelet::SEARCH)?;
    lab.add_rule(&lab.peer, "prerouting", "udp dport 53 drop")?;
    let (here, there) = (lab.dns(), lab.remote.clone());
    let only_here = move || resolve(&there, API_NAME, Protocol::Udp).is_err() && here.works();
    let report = lab.diagnose(&Question::new("dns", only_here).watched())?;
    let sources = report.column("exchanges", "source");
    ensure!(
        sources.iter().all(|source| *source == lab.client.name),
        "saw {sources:?}"
    );
    Ok(())
}

fn watching_sends_nothing(lab: &mut Lab) -> Result<()> {
    let sent = lab.count_probes()?;
    let report = lab.observe(&Question::new("dns", || true).watched())?;
    ensure!(
        report.list("exchanges").is_empty(),
        "saw traffic on a silent node"
    );
    sent.ensure_none()
}

/// The first has nothing in common with the name that is asked for, and the second starts with it.
const PRIVATE_NAMES: [&str; 2] = ["payroll.example.test", "api.example.test.payroll.test"];

fn ask_for_private_names(client: &Host) {
    for name in PRIVATE_NAMES {
        let _ = resolve(client, name, Protocol::Udp);
    }
}

fn capture_holds_only_the_name_asked_for(lab: &mut Lab) -> Result<()> {
    let (client, wanted) = (lab.client.clone(), lab.outside_dns());
    let among_others = move || {
        ask_for_private_names(&client);
        wanted.works()
    };
    let question = Question::new(&format!("dns {OUTSIDE_NAME}"), among_others);
    lab.diagnose(&question.watched().with("--deep"))?;
    let capture = fs::read_to_string(CAPTURE)?;
    ensure!(
        !capture.contains("payroll"),
        "the capture holds other queries"
    );
    let has_query = |name: &str, to: IpAddr| {
        let to = SocketAddr::new(to, PORT).to_string();
        capture
            .lines()
            .any(|line| line.contains(name) && line.contains(&to))
    };
    let searched = format!("{OUTSIDE_NAME}.default.svc.cluster.local.");
    ensure!(
        has_query(&searched, lab.dns_ip()),
        "the search list's queries are missing"
    );
    ensure!(
        has_query(OUTSIDE_NAME, lab.outside.ip()),
        "the server's own query is missing"
    );
    Ok(())
}

/// A probe for an outside name also follows the DNS server's own queries.
fn probes_capture_holds_no_other_query(lab: &mut Lab) -> Result<()> {
    let (client, is_over) = (&lab.client, AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                ask_for_private_names(client);
            }
        });
        let report = lab.diagnose(&lab.outside_dns().with("--count 20"));
        is_over.store(true, Ordering::Relaxed);
        report
    })?;
    ensure!(
        !fs::read_to_string(CAPTURE)?.contains("payroll"),
        "the capture holds other queries"
    );
    Ok(())
}
