//! Journey assembly under reordering, loss and address reuse. Each watch is made of many copies
//! of one recorded exchange.

use fastrand::Rng;
use tracer_common::filter::is_sampled;
use tracer_diagnose::report::Report;
use tracer_model::net::Protocol;
use tracer_model::record::{Content, Event, Missed, Record};

use super::{analyse, recorded, verdict};

const SEEDS: u64 = 30;
const EXCHANGES: u64 = 60;
const MS: u64 = 1_000_000;

struct Watch {
    preamble: Vec<Record>,
    exchange: Vec<Event>,
}

impl Watch {
    fn recorded(name: &str) -> Self {
        let (mut preamble, mut exchange) = (Vec::new(), Vec::new());
        for record in recorded(name) {
            match record {
                Record::Event(event) => {
                    exchange.extend((event.headers.protocol == Protocol::Udp).then_some(event))
                }
                Record::Question(_) | Record::Node(_) | Record::Scope(_) => preamble.push(record),
                _ => {}
            }
        }
        let id = |event: &Event| event.headers.content.dns().map(|dns| dns.id);
        let first = id(&exchange[0]);
        exchange.retain(|event| id(event) == first);
        Self { preamble, exchange }
    }

    /// The copies overlap in time, so their events interleave. They share `ports` client ports.
    fn events(&self, ports: u16, random: &mut Rng) -> Vec<Event> {
        let (client, start_ns) = (self.exchange[0].client_end(), self.exchange[0].time_ns);
        let mut events = Vec::new();
        for copy in 0..EXCHANGES {
            let (port, mut time_ns) = (
                40_000 + random.u16(..ports),
                start_ns + random.u64(..2000 * MS),
            );
            for mut event in self.exchange.iter().cloned() {
                let tracking = event
                    .conntrack
                    .iter_mut()
                    .flat_map(|entry| entry.original.iter_mut().chain(&mut entry.reply));
                for tuple in tracking.chain([&mut event.headers.tuple]) {
                    let ends = [&mut tuple.source, &mut tuple.destination];
                    ends.into_iter()
                        .filter(|end| **end == client)
                        .for_each(|end| end.set_port(port));
                }
                if let Content::Datagram { dns: Some(dns) } = &mut event.headers.content {
                    dns.id = copy as u16;
                }
                time_ns += random.u64(1..20 * MS);
                events.push(Event { time_ns, ..event });
            }
        }
        events.sort_by_key(|event| event.time_ns);
        events
    }

    /// Loses one event in `losing`, and reports each loss as the probes would.
    fn report(&self, events: Vec<Event>, losing: Option<u8>, random: &mut Rng) -> Report {
        let (mut records, mut clock_ns) = (self.preamble.clone(), events[0].time_ns);
        for event in events {
            let time_ns = event.time_ns;
            while clock_ns + 100 * MS < time_ns {
                clock_ns += 100 * MS;
                records.push(Record::Clock { time_ns: clock_ns });
            }
            records.push(
                match losing.is_some_and(|one_in| random.u8(..one_in) == 0) {
                    true => Record::Lost {
                        missed: Missed {
                            events: 1,
                            ..Missed::default()
                        },
                        time_ns: time_ns + 100 * MS,
                    },
                    false => Record::Event(event),
                },
            );
        }
        records.push(Record::End {
            time_ns: clock_ns + 10_000 * MS,
        });
        analyse(records)
    }
}

fn for_each_seed(name: &str, losing: Option<u8>, check: impl Fn(&Report)) {
    let watch = Watch::recorded(name);
    for (seed, ports) in (0..SEEDS).zip([1, 3, 20_000].into_iter().cycle()) {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        check(&watch.report(watch.events(ports, &mut random), losing, &mut random));
    }
}

#[test]
fn interleaved_exchanges_on_shared_ports_are_each_counted_once() {
    for_each_seed("healthy_watch", None, |report| {
        assert_eq!(verdict(report), "healthy");
        assert_eq!(
            (report.backends[0].sent, report.backends[0].answered),
            (EXCHANGES, EXCHANGES)
        );
    });
}

#[test]
fn interleaved_failures_are_one_finding() {
    for_each_seed("bridge-netfilter-off_watch", None, |report| {
        assert_eq!(verdict(report), "bridge-netfilter-off");
        assert_eq!(
            (report.findings.len(), report.findings[0].count),
            (1, EXCHANGES)
        );
    });
}

#[test]
fn lost_events_never_make_a_finding_of_a_healthy_exchange() {
    for one_in in [2, 10, 100] {
        for_each_seed("healthy_watch", Some(one_in), |report| {
            assert!(report.findings.is_empty(), "{}", report.findings[0].summary);
        });
    }
}

#[test]
fn lost_events_never_change_a_cause() {
    for one_in in [2, 10, 100] {
        for_each_seed("bridge-netfilter-off_watch", Some(one_in), |report| {
            for finding in &report.findings {
                assert_eq!(
                    finding.cause.to_string(),
                    "bridge-netfilter-off",
                    "{}",
                    finding.summary
                );
            }
            assert_ne!(verdict(report), "healthy");
        });
    }
}

#[test]
fn sampling_that_changes_midway_blames_no_healthy_exchange() {
    let watch = Watch::recorded("healthy_watch");
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let (mut records, mut halvings, mut time_ns) = (watch.preamble.clone(), 0, 0);
        for event in watch.events(20, &mut random) {
            time_ns = event.time_ns;
            let id = event.headers.content.dns().unwrap().id;
            records.extend(is_sampled(id, halvings).then_some(Record::Event(event)));
            if random.u8(..40) == 0 {
                halvings = random.u32(..3);
                let one_in = 1 << halvings;
                records.push(Record::Sampling { one_in, time_ns });
            }
        }
        records.push(Record::End {
            time_ns: time_ns + 10_000 * MS,
        });
        assert_eq!(verdict(&analyse(records)), "healthy", "seed {seed}");
    }
}
