use tracer_diagnose::causes::{no_endpoints, no_listener};
use tracer_diagnose::finding::Cause;
use tracer_model::record::IncidentState::{Failing, Healed, Quiet};
use tracer_model::text::text;

use super::*;

/// To the Service and the backend with these numbers. Times here are in seconds.
fn attempt(service: u8, backend: u8, time: u64) -> Attempt {
    let address = [10, 96, 0, service].into();
    Attempt {
        destination: Destination {
            service: Some(format!("shop/{service}").into()),
            address,
        },
        is_of_dns: false,
        is_to_a_service: true,
        protocol: Protocol::Tcp,
        client: [10, 244, 0, 2].into(),
        server: (address, 80).into(),
        backend: ([10, 244, 1, backend], 8080).into(),
        started_unix_ms: time * 1000,
    }
}

fn fail(incidents: &mut Incidents, cause: &'static Cause, service: u8, time: u64) {
    let finding = Finding::at(&"node".into(), cause, text!("It failed."));
    incidents.failed(attempt(service, 1, time), &finding, time * 1000);
}

fn states(incidents: &mut Incidents, time: u64) -> Vec<IncidentState> {
    incidents.review(time * 1000, |_| false);
    incidents.all().map(|it| it.state).collect()
}

#[test]
fn it_heals_once_the_same_request_has_worked_and_no_more_fail() {
    let mut incidents = Incidents::default();
    (100..=120).for_each(|time| fail(&mut incidents, &no_listener::CAUSE, 1, time));
    incidents.worked(&attempt(1, 1, 121));
    assert_eq!(states(&mut incidents, 125), [Failing]);
    assert_eq!(states(&mut incidents, 130), [Healed]);
    let told = Vec::from_iter(
        incidents
            .all()
            .map(|it| (it.first_unix_ms, it.last_unix_ms, it.count)),
    );
    assert_eq!(told, [(100_000, 120_000, 21)]);
}

#[test]
fn neither_silence_nor_another_backend_nor_an_earlier_success_heals_it_soon() {
    let mut incidents = Incidents::default();
    fail(&mut incidents, &no_listener::CAUSE, 1, 100);
    incidents.worked(&attempt(1, 1, 99));
    incidents.worked(&attempt(2, 1, 101));
    assert_eq!(states(&mut incidents, 1000), [Quiet]);

    let mut incidents = Incidents::default();
    fail(&mut incidents, &no_listener::CAUSE, 1, 100);
    incidents.worked(&attempt(1, 2, 101));
    assert_eq!(states(&mut incidents, 200), [Quiet]);
    assert_eq!(states(&mut incidents, 400), [Healed]);
}

#[test]
fn a_fault_that_strikes_each_minute_is_one_that_keeps_failing() {
    let mut incidents = Incidents::default();
    let mut logged = Vec::new();
    for time in 100..400 {
        match time % 60 {
            40 => fail(&mut incidents, &no_listener::CAUSE, 1, time),
            _ => incidents.worked(&attempt(1, 1, time)),
        }
        logged.extend(
            incidents
                .review(time * 1000, |_| false)
                .iter()
                .map(|it| it.state),
        );
    }
    assert_eq!(logged, [Failing, Healed, Failing]);
    assert_eq!(incidents.all().count(), 1);
    fail(&mut incidents, &no_listener::CAUSE, 1, 1000);
    assert_eq!(incidents.all().count(), 2);
}

#[test]
fn a_frequent_fault_leaves_room_for_an_old_rare_one() {
    let mut incidents = Incidents::default();
    for round in 0..200 {
        let time = 1000 * (round + 1);
        fail(
            &mut incidents,
            if round == 0 {
                &no_endpoints::CAUSE
            } else {
                &no_listener::CAUSE
            },
            1,
            time,
        );
        incidents.review((time + 20) * 1000, |_| true);
    }
    assert_eq!(incidents.all().count(), MAX_INCIDENTS);
    assert_eq!(
        incidents.all().next().map(|it| &*it.cause),
        Some("no-endpoints")
    );
    assert_eq!(incidents.forgotten_until_ms, 141_000_000);
}

#[test]
fn past_the_limit_no_failing_incident_is_forgotten() {
    let mut incidents = Incidents::default();
    (0..200).for_each(|service| fail(&mut incidents, &no_endpoints::CAUSE, service, 100));
    assert_eq!(
        incidents
            .all()
            .map(|it| it.destinations.len())
            .sum::<usize>(),
        200
    );
    assert_eq!(
        (incidents.all().count(), incidents.forgotten_until_ms),
        (MAX_INCIDENTS, 0)
    );
}
