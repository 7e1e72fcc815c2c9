//! `--functions`: kernel functions as hops.

use anyhow::{Result, ensure};
use lab::cluster::Lab;
use lab::machine::is_guest;
use lab::nettrace::Nettrace;
use lab::report::Report;
use lab::scenario::Scenario;
use nix::sys::signal::Signal;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken("packet-dropped", show_the_way_to_an_unexplained_drop)
            .remote_backend()
            .in_each_guest_too()
            .in_old_guests_too()
            .in_guests_only(),
        Scenario::healthy(stay_with_their_own_query)
            .remote_backend()
            .in_both_families()
            .in_slow_guests_only(),
        Scenario::custom(are_limited_and_work_in_a_watch)
            .once()
            .in_guests_only(),
        Scenario::custom(every_suggestion_is_within_the_limit)
            .once()
            .in_slow_guests_only(),
        Scenario::healthy(need_function_probes).once(),
    ]
}

fn called(report: &Report, direction: &str) -> Vec<String> {
    let hops = report
        .hops(direction)
        .into_iter()
        .filter(|hop| hop["kind"] == "function");
    hops.filter_map(|hop| Some(hop["text"].as_str()?.to_owned()))
        .collect()
}

fn show_the_way_to_an_unexplained_drop(lab: &mut Lab) -> Result<()> {
    let (setting, ip) = lab.family().pick(
        ("net.ipv4.ip_default_ttl", "ip"),
        ("net.ipv6.conf.eth0.hop_limit", "ip6"),
    );
    lab.client.sysctl(setting, "1")?;
    let report = lab.diagnose(&lab.dns().with(&format!(
        "--functions {ip}_forw?rd,{ip}_output --functions kfree_skbmem"
    )))?;
    report.mentions("notes", "--functions attached to 3 of 3")?;
    let calls = called(&report, "request");
    ensure!(
        calls.starts_with(&[format!("{ip}_output()"), format!("{ip}_forward()")]),
        "it passed {calls:?}"
    );
    report.finding_mentions(format!("{ip}_forward had it last"))
}

/// glibc sends two from one socket, and IPv6 has no id to tell them apart by.
fn stay_with_their_own_query(lab: &mut Lab) -> Result<()> {
    let forward = lab.family().pick("ip_forward", "ip6_forward");
    let report = lab.diagnose(&lab.dns().with(&format!("--functions {forward}")))?;
    let mut checked = 0;
    for (number, exchange) in report.list("exchanges").iter().enumerate() {
        if exchange["protocol"] == "udp" {
            for packet in 0..2 {
                let kinds =
                    report.column(&format!("exchanges.{number}.packets.{packet}.hops"), "kind");
                let calls = kinds.iter().filter(|kind| **kind == "function").count();
                ensure!(calls == 1, "{calls} calls in {exchange}");
            }
            checked += 1;
        }
    }
    ensure!(checked >= 2, "only {checked} queries are shown");
    Ok(())
}

fn are_limited_and_work_in_a_watch(lab: &mut Lab) -> Result<()> {
    for (glob, words) in [("*", "the limit is 128"), ("no_such_*", "'no_such_*'")] {
        Nettrace::on(&lab.node, &format!("dns --functions {glob}"))
            .run()?
            .refused_about(words)?;
    }
    let watcher = Nettrace::on(
        &lab.node,
        "watch tcp port 80 --functions br_handle_frame_finish --json",
    )
    .watch()?;
    ensure!(lab.web().works(), "the Service does not work");
    let report = Report::of(&watcher.finish(Some(Signal::SIGINT))?)?;
    report.has("status", "healthy")?;
    ensure!(
        called(&report, "reply").contains(&"br_handle_frame_finish()".into()),
        "a module's function is missing"
    );
    Ok(())
}

/// Those that `packet-dropped` can name. They must leave a healthy verdict alone, too.
fn every_suggestion_is_within_the_limit(lab: &mut Lab) -> Result<()> {
    for glob in [
        "ip_*",
        "ip6_*",
        "br_*",
        "udp*",
        "xfrm_*",
        "neigh_*",
        "nf_*hook*",
        "tcp_v?_*",
    ] {
        let report = Report::of(
            &Nettrace::on(
                &lab.node,
                &format!("dns --timeout 4s --json --functions {glob}"),
            )
            .run()?,
        )?;
        println!("{}", report.has("status", "healthy")?.get("notes"));
    }
    Ok(())
}

fn need_function_probes(lab: &mut Lab) -> Result<()> {
    let has_them =
        is_guest() || std::path::Path::new("/sys/bus/event_source/devices/kprobe").exists();
    let report = lab.diagnose(&lab.dns().with("--functions ip_rcv"))?;
    let words = if has_them {
        "attached to 1 of 1"
    } else {
        "this kernel has no function probes"
    };
    report.mentions("notes", words).map(drop)
}
