//! What a watch of everything counts for each place that clients go to.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use tracer_model::text::{Redact, Text};

#[derive(Clone, Debug, Default, Serialize, JsonSchema, Redact)]
pub struct DestinationReport {
    /// A Service, a workload, a node or an address, with its port and protocol.
    pub name: Text,
    /// Its clients are on other machines. In a fleet, their own nodes count them too.
    pub incoming: bool,
    /// Connections and UDP exchanges that were seen to open.
    pub attempts: u64,
    /// A connection that fails later on counts too, whenever it had opened.
    pub failures: u64,
    /// How often TCP timed out and recovered, each of which costs 200 ms or more.
    pub retries: u64,
    /// From a SYN or a first datagram to its answer, to two digits: the median, and the 99th percentile.
    pub latency_p50_us: Option<u64>,
    pub latency_p99_us: Option<u64>,
    /// How many answers took each such time.
    #[serde(skip)]
    pub latencies: BTreeMap<u64, u64>,
}

impl DestinationReport {
    pub fn add_latency(&mut self, took: Duration) {
        let micros = u64::try_from(took.as_micros()).unwrap_or(u64::MAX);
        let unit = 10u64.pow(micros.checked_ilog10().unwrap_or(0).saturating_sub(1));
        *self.latencies.entry(micros / unit * unit).or_default() += 1;
    }

    /// Adds up those of one name, and puts them in order.
    pub fn merged<'a>(all: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let mut sums = BTreeMap::<_, Self>::new();
        for one in all {
            let sum = sums.entry((&one.name, one.incoming)).or_default();
            (sum.name, sum.incoming) = (one.name.clone(), one.incoming);
            sum.attempts += one.attempts;
            sum.failures += one.failures;
            sum.retries += one.retries;
            for (micros, count) in &one.latencies {
                *sum.latencies.entry(*micros).or_default() += count;
            }
        }
        let mut sums = Vec::from_iter(
            sums.into_values()
                .filter(|it| it.attempts + it.failures + it.retries > 0),
        );
        for sum in &mut sums {
            (sum.latency_p50_us, sum.latency_p99_us) = (sum.percentile(50), sum.percentile(99));
        }
        sums.sort_by_key(|one| Reverse((one.failures, one.attempts)));
        sums
    }

    fn percentile(&self, percent: u64) -> Option<u64> {
        let (wanted, mut so_far) = (
            (self.latencies.values().sum::<u64>() * percent).div_ceil(100),
            0,
        );
        self.latencies.iter().find_map(|(micros, count)| {
            so_far += count;
            (so_far >= wanted).then_some(*micros)
        })
    }
}

#[test]
fn percentiles_are_of_all_nodes_together() {
    let on_a_node = |micros, times| {
        let mut row = DestinationReport {
            attempts: times,
            ..DestinationReport::default()
        };
        (0..times).for_each(|_| row.add_latency(Duration::from_micros(micros)));
        row
    };
    let [sum] = &DestinationReport::merged(&[on_a_node(123, 98), on_a_node(45_678, 2)])[..] else {
        panic!("they are not one row");
    };
    assert_eq!(
        (sum.attempts, sum.latency_p50_us, sum.latency_p99_us),
        (100, Some(120), Some(45_000))
    );
}
