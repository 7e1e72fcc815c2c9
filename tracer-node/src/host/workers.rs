//! Shares a long list of small jobs among a few threads.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// A node's cores are its pods' too.
const MAX_WORKERS: usize = 4;
const MIN_JOBS_EACH: usize = 32;

/// How many threads are worth starting for so many jobs.
pub fn workers_for(jobs: usize) -> usize {
    match jobs / MIN_JOBS_EACH {
        0 | 1 => 1,
        // A job spends part of its time waiting for a thread of its own.
        most => (2 * thread::available_parallelism().map_or(1, NonZero::get))
            .min(most)
            .min(MAX_WORKERS),
    }
}

/// Keeps the jobs' order. The calling thread is one of the workers, so none need start.
pub fn map_in_parallel<J: Sync, T: Send>(
    jobs: &[J],
    workers: usize,
    work: impl Fn(&J) -> T + Sync,
) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let take_a_share = || {
        let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(places.map_while(|place| Some((place, work(jobs.get(place)?)))))
    };
    let mut outcomes = Vec::from_iter(jobs.iter().map(|_| None));
    thread::scope(|scope| {
        let start = |_| thread::Builder::new().spawn_scoped(scope, take_a_share);
        let others = Vec::from_iter((1..workers).flat_map(start));
        let theirs = others.into_iter().flat_map(|other| {
            (other.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        for (place, outcome) in take_a_share().into_iter().chain(theirs) {
            outcomes[place] = Some(outcome);
        }
    });
    outcomes.into_iter().flatten().collect()
}

#[cfg(test)]
#[test]
fn every_job_is_done_once_and_keeps_its_place() {
    for (count, workers) in [(0, 1), (3, 4), (1000, 4)] {
        let jobs = Vec::from_iter(0..count);
        assert_eq!(map_in_parallel(&jobs, workers, |job| *job), jobs);
    }
}
