//! More flows than a watch has room for. It must say so, and still see a quiet pod fail.

use std::net::UdpSocket;

use anyhow::{Result, ensure};
use lab::cluster::Lab;
use lab::nettrace::Nettrace;
use lab::report::Report;
use lab::scenario::Scenario;
use lab::server::{bind, fetches};
use nix::sys::signal::Signal;
use socket2::Type;

use super::{NO_LISTENER, stop, use_the_node};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::custom(flood_from_outside_hides_no_failure).once(),
        Scenario::custom(flooded_node_is_not_called_healthy).once(),
    ]
}

/// nettrace is stopped meanwhile, so that its buffer fills on a machine of any speed.
fn amid_a_flood(lab: &Lab, act: impl FnOnce() -> Result<()>) -> Result<Report> {
    let flooder = UdpSocket::from(bind(&lab.outside, lab.any(0), Type::DGRAM)?);
    let watcher = Nettrace::on(&lab.node, "watch --json").watch()?;
    watcher.signal(Signal::SIGSTOP)?;
    (20_000..40_000)
        .try_for_each(|port| flooder.send_to(b"junk", (lab.node.ip(), port)).map(drop))?;
    act()?;
    watcher.signal(Signal::SIGCONT)?;
    let report = stop(watcher)?;
    report
        .mentions("notes", "part of a flood")?
        .has("lost_events", 0)?;
    Ok(report)
}

fn flood_from_outside_hides_no_failure(lab: &mut Lab) -> Result<()> {
    let report = amid_a_flood(lab, || {
        ensure!(
            !fetches(&lab.client, (lab.local.ip(), 7002).into()),
            "something listens there"
        );
        Ok(())
    })?;
    report
        .has("findings.1", ())?
        .finding_has(&[("cause", NO_LISTENER), ("confidence", "proven")])
}

fn flooded_node_is_not_called_healthy(lab: &mut Lab) -> Result<()> {
    let report = amid_a_flood(lab, || use_the_node(lab))?;
    report
        .has("status", "inconclusive")?
        .has("findings.0", ())
        .map(drop)
}
