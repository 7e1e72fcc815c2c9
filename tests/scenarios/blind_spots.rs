//! A node that may not have been looking is no evidence that a packet was lost.

use anyhow::Result;
use lab::across::edit_peer_capture;
use lab::cluster::Lab;
use lab::scenario::{Body, Scenario};
use serde_json::{Value, json};

use crate::across::{UNDERLAY, check_round_trip};

const SECOND_NS: i64 = 1_000_000_000;

pub fn scenarios() -> Vec<Scenario> {
    let scenarios = [
        no_verdict(peer_lost_events),
        no_verdict(peer_stopped_too_soon),
        no_verdict(peer_watched_something_else),
        no_verdict(peer_has_its_own_clock_and_a_short_capture),
        Scenario::broken(UNDERLAY, peer_has_its_own_clock_and_a_long_capture),
        Scenario::healthy(hops_are_ordered_by_cause),
    ];
    scenarios
        .map(|scenario| scenario.remote_backend().once())
        .into()
}

fn no_verdict(body: impl Body) -> Scenario {
    Scenario::inconclusive("unanswered-beyond-node", body).resembles(UNDERLAY)
}

fn lose_the_query(lab: &Lab, watched: &str) -> Result<()> {
    lab.lose_between_nodes("udp dport 53")?;
    lab.capture_on_both(&lab.dns(), watched)
}

fn shift(number: Option<&mut Value>, by: i64) {
    if let Some(number) = number {
        *number = (number.as_i64().unwrap_or_default() + by).into();
    }
}

/// As if it had booted an hour earlier, and its wall clock were three seconds slow.
fn as_another_machine(records: &mut Vec<Value>) {
    for record in records {
        for time in [
            "/event/time_ns",
            "/clock/time_ns",
            "/end/time_ns",
            "/node/taken_ns",
        ] {
            shift(record.pointer_mut(time), 3600 * SECOND_NS);
        }
        shift(record.pointer_mut("/node/taken_unix_ms"), -3000);
        if let Some(id) = record.pointer_mut("/node/boot_id") {
            *id = "another".into();
        }
    }
}

fn is_clock(record: &Value) -> bool {
    record.get("clock").is_some()
}

fn peer_lost_events(lab: &mut Lab) -> Result<()> {
    lose_the_query(lab, "dns")?;
    edit_peer_capture(|records| records.insert(records.len() - 1, json!({"lost": {"events": 1}})))?;
    lab.join()?.finding_mentions("lost events")
}

fn peer_stopped_too_soon(lab: &mut Lab) -> Result<()> {
    lose_the_query(lab, "dns")?;
    edit_peer_capture(|records| {
        records.truncate(records.iter().position(is_clock).unwrap_or(0) + 1)
    })?;
    lab.join()?.finding_mentions("was not capturing")
}

fn peer_watched_something_else(lab: &mut Lab) -> Result<()> {
    lose_the_query(lab, &format!("service {}", lab.web_address()))?;
    lab.join()?.finding_mentions("was not watching")
}

fn peer_has_its_own_clock_and_a_short_capture(lab: &mut Lab) -> Result<()> {
    lose_the_query(lab, "dns")?;
    edit_peer_capture(as_another_machine)?;
    // However long the run took, the capture now begins within the margin of the request.
    edit_peer_capture(|records| {
        let first = records.iter().position(is_clock).unwrap_or(0);
        shift(records[first].pointer_mut("/clock/time_ns"), 60 * SECOND_NS);
    })?;
    lab.join()?.finding_mentions("clocks differ")
}

fn peer_has_its_own_clock_and_a_long_capture(lab: &mut Lab) -> Result<()> {
    lose_the_query(lab, "dns")?;
    edit_peer_capture(as_another_machine)?;
    edit_peer_capture(|records| {
        let ends = [
            records.iter().position(is_clock),
            records.iter().rposition(is_clock),
        ];
        for (end, seconds) in ends.into_iter().flatten().zip([-10, 10]) {
            shift(
                records[end].pointer_mut("/clock/time_ns"),
                seconds * SECOND_NS,
            );
        }
    })?;
    let report = lab.join()?;
    report.finding_has(&[("confidence", "likely")])?;
    report.finding_mentions("within 5 s")
}

fn hops_are_ordered_by_cause(lab: &mut Lab) -> Result<()> {
    lab.capture_on_both(&lab.dns(), "dns")?;
    edit_peer_capture(as_another_machine)?;
    check_round_trip(lab, &lab.join()?)
}
