//! Who asks what, and what the asking socket gets. `travel` moves the packets in between.

use std::net::SocketAddr;
use std::sync::Arc;

use tracer_model::net::{Direction, Tuple};
use tracer_model::record::{
    Answer, Content, DnsSummary, Headers, Probe, ProbeId, ProbeKind, Query, Record, RecordType,
    Response, Role,
};

use super::cluster::{OUTSIDE, port_of};
use super::node::TestNode;
use super::run::SECOND_NS;
use super::travel::{Place, Traveller};

pub const SERVFAIL: u16 = 2;
const FIRST_PORT: u16 = 40000;

/// Its methods come in the order of events: first what it is, then where it goes. When it is
/// dropped, a probe that was given no other end has met with silence.
pub struct Request<'a> {
    pub(super) node: &'a mut TestNode,
    /// Real traffic has one too, which is not recorded.
    pub(super) probe: Probe,
    pub(super) packet: Traveller,
    pub(super) now_ns: u64,
    is_a_probe: bool,
    pub(super) response: Response,
}

impl TestNode {
    /// For the name that every cluster has.
    pub fn query(&mut self, from: SocketAddr, server: SocketAddr) -> Request<'_> {
        self.query_for("kubernetes.default.svc.cluster.local.", from, server)
    }

    pub fn query_for(&mut self, name: &str, from: SocketAddr, server: SocketAddr) -> Request<'_> {
        let id = Some(self.run.requests.len() as u16);
        self.request(
            ProbeKind::Query(Query {
                id,
                ..Query::new(name.into(), server.ip())
            }),
            from,
            server,
        )
    }

    pub fn connect(&mut self, from: SocketAddr, server: SocketAddr) -> Request<'_> {
        self.request(ProbeKind::Connection, from, server)
    }

    /// Data on a connection that is open already, which only a watch sees.
    pub fn send_segment(&mut self, from: SocketAddr, server: SocketAddr) -> Request<'_> {
        let mut request = self.connect(from, server);
        request.packet.headers.content = segment(Content::ACK, 100);
        request
    }

    /// A probe for the largest packet that passes.
    pub fn ping(&mut self, from: SocketAddr, host: SocketAddr, size: u32) -> Request<'_> {
        self.request(ProbeKind::Echo { size }, from, port_of(host, 0))
            .role(Role::Size)
    }

    pub(super) fn request(
        &mut self,
        kind: ProbeKind,
        from: SocketAddr,
        server: SocketAddr,
    ) -> Request<'_> {
        let id = self.run.requests.len() as u16;
        let source = self.state.namespaces().find(|here| here.owns(from.ip()));
        let file = source.and_then(|source| source.resolv_conf.as_ref());
        let probe = Probe {
            id: id.into(),
            parent: None,
            time_ns: self.run.next_start_ns(),
            role: Role::Main,
            kind,
            source: source.map(|source| source.name.clone()).unwrap_or_default(),
            netns: source.map_or(0, |source| source.id),
            picked: false,
            user: 0,
            is_a_repeat: false,
            in_cluster_domain: file.is_some_and(|file| file.cluster_domain().is_some()),
            client: port_of(from, FIRST_PORT + id),
            server,
        };
        let place = source.map_or(Place::Wire, |source| Place::Unsent(source.id));
        let packet = Traveller::new(Direction::Request, first_headers(&probe), place);
        Request::begin(self, probe, packet)
    }
}

impl<'a> Request<'a> {
    fn begin(node: &'a mut TestNode, probe: Probe, packet: Traveller) -> Self {
        if node.run.baseline.is_none() {
            node.run.baseline = Some(node.read(0));
        }
        node.run.server.get_or_insert(probe.server);
        Self {
            is_a_probe: !node.run.is_a_watch,
            now_ns: probe.time_ns,
            node,
            probe,
            packet,
            response: Response::Silence,
        }
    }

    pub fn role(mut self, role: Role) -> Self {
        self.probe.role = role;
        self
    }

    /// It looks into the failure of an earlier probe. They are numbered from 0.
    pub fn control_of(mut self, parent: ProbeId, role: Role) -> Self {
        self.probe.parent = Some(parent);
        self.role(role)
    }

    /// nettrace chose its pod; the operator did not.
    pub fn picked(mut self) -> Self {
        self.probe.picked = true;
        self
    }

    /// An application sent it while the probes ran.
    pub fn real(mut self) -> Self {
        self.is_a_probe = false;
        self
    }

    /// It comes from elsewhere with an address that may be the node's own.
    pub fn with_source(mut self, source: SocketAddr) -> Self {
        self.packet.headers.tuple.source.set_ip(source.ip());
        self
    }

    pub fn aaaa(mut self) -> Self {
        if let ProbeKind::Query(query) = &mut self.probe.kind {
            query.record_type = RecordType::Aaaa;
        }
        self.packet.headers = first_headers(&self.probe);
        self
    }

    /// It is sent from the last request's socket and at the same moment, as glibc sends its pair.
    pub fn on_the_same_socket(mut self) -> Self {
        let (client, start_ns) = *self.node.run.requests.last().expect("no earlier request");
        (self.probe.client, self.probe.time_ns, self.now_ns) = (client, start_ns + 1, start_ns + 1);
        self.packet.headers.tuple.source = client;
        self
    }

    /// It reaches its server, whose reply reaches the client.
    pub fn answered(self) {
        self.resolved_to(OUTSIDE);
    }

    pub fn resolved_to(self, host: SocketAddr) {
        self.answer(Answer::NO_ERROR, &[host]);
    }

    pub fn answered_with(self, code: u16) {
        self.answer(code, &[]);
    }

    /// The probe's socket call fails.
    pub fn fails_with(mut self, errno: i32) {
        self.response = Response::Failed { errno };
    }

    /// The server sends its reply, which the steps from here on are about.
    pub fn replied(self) -> Self {
        self.reply(Answer::NO_ERROR)
    }

    /// The packet leaves this node and comes in on `other`, where the steps from here on happen.
    pub fn arrives_at(self, other: &mut TestNode) -> Request<'_> {
        let sent = self.leaves();
        let packet = Traveller {
            tunnel: sent.packet.tunnel,
            ..Traveller::new(
                sent.packet.direction,
                sent.packet.headers.clone(),
                Place::Wire,
            )
        };
        let mut there = Request::begin(other, sent.probe.clone(), packet);
        (there.now_ns, there.is_a_probe) = (sent.now_ns, false);
        there.comes_in()
    }

    fn answer(mut self, code: u16, hosts: &[SocketAddr]) {
        self.response = match self.probe.kind {
            ProbeKind::Query(_) => Response::Dns(Answer {
                code,
                addresses: hosts.iter().map(SocketAddr::ip).collect(),
                ..Answer::default()
            }),
            ProbeKind::Connection => Response::Connected {
                largest_packet: None,
            },
            _ => Response::Replied,
        };
        self.reply(code).forwarded();
    }

    pub(super) fn reply(self, code: u16) -> Self {
        let content = match self.packet.headers.content.clone() {
            Content::Datagram { dns } => Content::Datagram {
                dns: dns.map(|query| DnsSummary {
                    code: Some(code),
                    ..query
                }),
            },
            Content::Segment { .. } => segment(Content::SYN | Content::ACK, 0),
            other => other,
        };
        self.forwarded().turned_around(content)
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        let (run, probe) = (&mut self.node.run, self.probe.clone());
        run.requests.push((probe.client, probe.time_ns));
        if self.is_a_probe {
            let waited_ns = if self.response.is_reply() {
                1
            } else {
                SECOND_NS
            };
            let response = Record::Response {
                probe: probe.id,
                response: self.response.clone(),
                time_ns: self.now_ns + waited_ns,
            };
            run.records.push((self.now_ns + waited_ns, response));
            run.records.push((probe.time_ns, Record::Probe(probe)));
        }
    }
}

pub(super) fn segment(flags: u8, payload: u32) -> Content {
    Content::Segment {
        flags,
        sequence: 1,
        acknowledged: 0,
        payload,
    }
}

fn first_headers(probe: &Probe) -> Headers {
    let content = match &probe.kind {
        ProbeKind::Connection | ProbeKind::HeldConnection | ProbeKind::Get(_) => Content::Segment {
            flags: Content::SYN,
            sequence: probe.id,
            acknowledged: 0,
            payload: 0,
        },
        ProbeKind::Echo { .. } => Content::Echo,
        kind => Content::Datagram {
            dns: kind.query().map(|query| DnsSummary {
                id: query.id.unwrap_or_default(),
                code: None,
                question: Some(Arc::new((
                    query.name.clone(),
                    query.record_type.name().into(),
                ))),
                is_odd: false,
                is_emptied: false,
            }),
        },
    };
    Headers {
        protocol: probe.kind.protocol(),
        tuple: Tuple {
            source: probe.client,
            destination: probe.server,
        },
        length: probe.kind.echo_size().unwrap_or(60),
        // As in IPv6, it tells no packets apart.
        id: 0,
        fragment: false,
        content,
    }
}
