//! Whole look-ups, and connections that carry a request.

use std::net::SocketAddr;
use std::time::Duration;

use tracer_model::net::Direction;
pub use tracer_model::record::{Answer, Certificate, Dialogue, Ending, RecordType, Stage};
use tracer_model::record::{Content, LookUp, Page, ProbeKind, Query, Record, Response};
use tracer_model::resolver::Settings;
pub use tracer_model::resolver::{Ask, Resolver};

use super::cluster::{CLIENT, COREDNS, DNS_SERVICE};
use super::node::TestNode;
use super::request::Request;
use super::travel::{Place, Traveller};
use crate::evidence::LookUpCase;
use crate::journey::Assembler;

pub const RESOLV_CONF: &str = "search shop.svc.cluster.local svc.cluster.local cluster.local\nnameserver 10.96.0.10\noptions ndots:5\n";

/// What a DNS server does with one query.
#[derive(Clone)]
pub enum Says {
    Address(SocketAddr),
    Code(u16),
    Truncated,
    Nothing,
    After(Duration, Box<Says>),
}

pub const NO_RECORDS: Says = Says::Code(Answer::NO_ERROR);
pub const NO_SUCH_NAME: Says = Says::Code(Answer::NO_SUCH_NAME);

/// What a sound server does, whose only name is `known`.
pub fn only(known: &str, address: SocketAddr, ask: &Ask) -> Says {
    match (ask.name == known, ask.record_type) {
        (true, RecordType::A) => Says::Address(address),
        (true, _) => NO_RECORDS,
        (false, _) => NO_SUCH_NAME,
    }
}

impl TestNode {
    /// The client sends every query that any resolver would, and the server `says` what it does.
    pub fn look_up(
        &mut self,
        resolver: Option<Resolver>,
        file: &str,
        name: &str,
        says: impl Fn(&Ask) -> Says,
    ) {
        let all = [&Resolver::USUAL[..], &[Resolver::OldMusl]].concat();
        let client = self.pod(CLIENT);
        let record = LookUp {
            source: client.name.clone(),
            netns: client.id,
            name: name.into(),
            resolver,
            has_glibc: false,
            settings: all
                .iter()
                .map(|one| (*one, Settings::read(*one, file)))
                .collect(),
            from_hosts: Vec::new(),
            unreadable_by: None,
        };
        self.run
            .records
            .push((0, Record::LookUp(record.clone().into())));
        loop {
            let mut assembler = Assembler::default();
            for record in self.records() {
                match record {
                    Record::Probe(probe) => assembler.add_probe(probe),
                    Record::Response {
                        probe,
                        response,
                        time_ns,
                    } => assembler.add_response(probe, response, time_ns),
                    _ => {}
                }
            }
            let exchanges = assembler.close(|_| true);
            let case = LookUpCase::new(&record, &exchanges, &self.state, &self.state);
            let Some(unasked) = case.runs_of(&all).1 else {
                return;
            };
            for ask in unasked.asks {
                self.ask(&ask).says(says(&ask));
            }
        }
    }

    /// Through the DNS Service to CoreDNS, if that is its server.
    pub fn ask(&mut self, ask: &Ask) -> Request<'_> {
        let query = Query {
            record_type: ask.record_type,
            protocol: ask.protocol,
            edns: ask.edns,
            id: Some(self.run.requests.len() as u16),
            ..Query::new(ask.name.clone(), ask.server)
        };
        let request = self.request(ProbeKind::Query(query), CLIENT, (ask.server, 53).into());
        match ask.server == DNS_SERVICE.ip() {
            true => request.translated_to(COREDNS),
            false => request,
        }
    }

    /// A GET whose handshake is answered. Its segments follow, and then how it `ends`.
    pub fn get(&mut self, server: SocketAddr) -> Request<'_> {
        let page = Page {
            is_tls: false,
            path: "/".into(),
        };
        self.request(ProbeKind::Get(page), CLIENT, server)
            .reply(0)
            .forwarded()
    }

    pub fn hold(&mut self, server: SocketAddr) -> Request<'_> {
        let client = self.pod(CLIENT).id;
        self.run.proxies.push(client);
        self.request(ProbeKind::HeldConnection, CLIENT, server)
    }
}

impl Request<'_> {
    pub fn says(mut self, what: Says) {
        let mut answer = Answer::default();
        match what {
            Says::Nothing => return drop(self.forwarded()),
            Says::After(delay, what) => {
                self = self.forwarded();
                self.now_ns += delay.as_nanos() as u64;
                return self.says(*what);
            }
            Says::Address(host) => answer.addresses.push(host.ip()),
            Says::Code(code) => answer.code = code,
            Says::Truncated => answer.truncated = true,
        }
        let (code, is_emptied) = (answer.code, answer.truncated);
        self.response = Response::Dns(answer);
        let mut reply = self.reply(code);
        if let Content::Datagram { dns: Some(dns) } = &mut reply.packet.headers.content {
            dns.is_emptied = is_emptied;
        }
        reply.forwarded();
    }

    pub fn repeating(mut self) -> Self {
        self.probe.is_a_repeat = true;
        self
    }

    /// It begins this long after the last request did.
    pub fn during_the_last(mut self, delay: Duration) -> Self {
        let (_, start_ns) = *self.node.run.requests.last().expect("no earlier request");
        self.now_ns = start_ns + delay.as_nanos() as u64;
        self.probe.time_ns = self.now_ns;
        self
    }

    /// Starts a segment with `payload` bytes, when each side has sent `(own, theirs)` before it.
    pub fn segment(
        mut self,
        direction: Direction,
        (own, theirs): (u32, u32),
        payload: u32,
    ) -> Self {
        // Each side's first byte comes after its SYN's number.
        let (first, other) = match direction {
            Direction::Request => (self.probe.id + 1, 2),
            Direction::Reply => (2, self.probe.id + 1),
        };
        let mut tuple = self.packet.headers.tuple;
        (tuple.source, tuple.destination) = match direction {
            Direction::Request => (self.probe.client, self.probe.server),
            Direction::Reply => (self.probe.server, self.probe.client),
        };
        let mut headers = self.packet.headers.clone();
        (headers.tuple, headers.length, headers.id) = (tuple, 40 + payload, headers.id + 1);
        headers.content = Content::Segment {
            flags: Content::ACK,
            sequence: first + own,
            acknowledged: other + theirs,
            payload,
        };
        let sender = self.node.state.pod_at(tuple.source.ip());
        self.packet = Traveller::new(
            direction,
            headers,
            sender.map_or(Place::Wire, |pod| Place::Unsent(pod.id)),
        );
        self
    }

    /// The request's 80 bytes go out, and are acknowledged.
    pub fn acknowledged(self) -> Self {
        let sent = self.segment(Direction::Request, (0, 0), 80).forwarded();
        sent.segment(Direction::Reply, (0, 80), 0).forwarded()
    }

    /// A second later, the server answers a keep-alive, having sent this many bytes in all.
    pub fn kept_alive(mut self, sent: u32) -> Self {
        self.now_ns += 1_000_000_000;
        self.segment(Direction::Reply, (sent, 80), 0).forwarded()
    }

    pub fn ends(mut self, stage: Stage, ending: Ending, change: impl FnOnce(&mut Dialogue)) {
        let mut dialogue = Dialogue {
            stage,
            ending,
            largest_packet: Some(1500),
            ..Dialogue::default()
        };
        change(&mut dialogue);
        self.now_ns += 100_000_000;
        self.response = Response::Dialogue(dialogue.into());
    }

    pub fn gets(mut self, response: Response) {
        self.response = response;
    }
}
