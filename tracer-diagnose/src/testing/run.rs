//! One run of nettrace on a node, as the records that it would write.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::node::{NetnsId, Node};
use tracer_model::record::{
    Method, Mishap, Missed, Question, Record, Scope, SocketNews, Target, Topic, Visibility,
};
use tracer_model::text::{Kind, Redact, StandIns};

use super::node::{TestNode, protocol_of};

pub(super) const SECOND_NS: u64 = 1_000_000_000;
/// The wall clock at the events' time 0.
const BOOT_UNIX_MS: u64 = 1_700_000_000_000;

#[derive(Default)]
pub(super) struct Run {
    /// What the first request, or the watch, is for. With none, the run is `doctor`.
    pub server: Option<SocketAddr>,
    pub is_a_watch: bool,
    is_broad: bool,
    pub is_untraced: bool,
    pub baseline: Option<Arc<Node>>,
    /// Each with its time, since requests can overlap.
    pub records: Vec<(u64, Record)>,
    /// The client's end and the start of each request.
    pub requests: Vec<(SocketAddr, u64)>,
    watched: Vec<SocketAddr>,
    pub proxies: Vec<NetnsId>,
}

impl Run {
    /// A second after everything so far.
    pub fn next_start_ns(&self) -> u64 {
        let latest = self.records.iter().map(|(time_ns, _)| *time_ns).max();
        latest.unwrap_or(SECOND_NS) + SECOND_NS
    }
}

impl TestNode {
    /// Makes the run a watch, whose requests are real traffic and no probes.
    pub fn watching(mut self, server: SocketAddr) -> Self {
        self.run.server.get_or_insert(server);
        self.run.is_a_watch = true;
        self.run.watched.push(server);
        self
    }

    /// As `nettrace watch` does.
    pub fn watching_everything(mut self) -> Self {
        (self.run.is_a_watch, self.run.is_broad) = (true, true);
        self
    }

    /// What the socket of the last request's client went through.
    pub fn tell_of(&mut self, server: SocketAddr, mishap: Mishap) {
        let (client, _) = *self.run.requests.last().expect("no request");
        let netns = self.state.pod_at(client.ip()).expect("no such pod").id;
        let time_ns = self.run.next_start_ns() - SECOND_NS + 1;
        let news = SocketNews {
            time_ns,
            netns,
            client,
            server,
            is_the_servers: false,
            mishap,
        };
        self.run.records.push((time_ns, Record::Socket(news)));
    }

    /// No packet is seen, and only a probe's socket tells how it went.
    pub fn without_ebpf(mut self) -> Self {
        self.run.is_untraced = true;
        self
    }

    /// The ring overflowed during the last request.
    pub fn lose_events(&mut self) {
        let time_ns = self.run.requests.last().map_or(0, |(_, start)| *start) + SECOND_NS / 2;
        let missed = Missed {
            events: 1,
            ..Missed::default()
        };
        self.run
            .records
            .push((time_ns, Record::Lost { missed, time_ns }));
    }

    pub fn records(&self) -> Vec<Record> {
        let run = &self.run;
        let end_ns = run.next_start_ns() + 10 * SECOND_NS;
        let clock = |time_ns| run.is_a_watch.then_some(Record::Clock { time_ns });
        let mut records = vec![
            Record::Question(self.question()),
            Record::Visibility(Visibility {
                tracepoints: !run.is_untraced,
                ..Visibility::default()
            }),
            Record::Node(run.baseline.clone().unwrap_or_else(|| self.read(0))),
            Record::Scope(self.scope()),
        ];
        records.extend(clock(0));
        let mut timed = run.records.clone();
        timed.sort_by_key(|(time_ns, _)| *time_ns);
        records.extend(timed.into_iter().map(|(_, record)| record));
        records.push(Record::Node(self.read(end_ns)));
        records.extend(clock(end_ns));
        records.push(Record::End { time_ns: end_ns });
        records
    }

    /// A snapshot of the node as it is now.
    pub(super) fn read(&self, taken_ns: u64) -> Arc<Node> {
        Arc::new(Node {
            taken_ns,
            taken_unix_ms: BOOT_UNIX_MS + taken_ns / 1_000_000,
            ..self.state.redacted(&mut Unchanged)
        })
    }

    fn question(&self) -> Question {
        Question {
            topic: match self.run.server {
                _ if self.run.is_broad => Topic::Traffic { filter: None },
                None => Topic::Node,
                Some(server) if server.port() == DNS_PORT => Topic::Dns { name: None },
                Some(server) => Topic::Service {
                    name: None,
                    ports: vec![(protocol_of(server), server)],
                    dialled: None,
                },
            },
            method: if self.run.is_a_watch {
                Method::Watch
            } else {
                Method::default()
            },
            timeout_ms: 2000,
            fleet_run: Some("run".into()),
            ..Question::default()
        }
    }

    /// Beside probes, the queries of DNS servers are followed.
    fn scope(&self) -> Scope {
        let target = |server: &SocketAddr| Target {
            protocol: protocol_of(*server),
            address: Some(server.ip()),
            port: server.port(),
        };
        let targets = match self.run.is_a_watch {
            _ if self.run.is_broad => [Protocol::Tcp, Protocol::Udp].map(Target::every).into(),
            true => self.run.watched.iter().map(target).collect(),
            false => Target::ANY_DNS.into(),
        };
        Scope {
            targets,
            proxies: self.run.proxies.clone(),
            ..Scope::default()
        }
    }
}

/// A node is not `Clone`, but redacting it with these copies it.
struct Unchanged;

impl StandIns for Unchanged {
    fn name(&mut self, _: Kind, name: &str) -> String {
        name.to_owned()
    }

    fn address(&mut self, address: IpAddr) -> IpAddr {
        address
    }

    fn range(&mut self, range: IpNet) -> IpNet {
        range
    }
}
