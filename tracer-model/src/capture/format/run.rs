//! The records themselves, and those that say what the run did.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use super::{is_default, sentences};
use crate::net::Protocol;
use crate::node::{NetnsId, Node};
use crate::record::{
    Answer, ClusterFacts, Dialled, Dialogue, Effort, Event, Filter, Headers, Incident, LookUp,
    Method, Missed, Note, Origin, Page, Party, PortShortage, Probe, ProbeId, ProbeKind, Query,
    Question, Record, RecordType, Response, Role, RuleStep, RuleTrace, Scope, SocketNews, Target,
    Topic, Visibility,
};
use crate::text::{DnsName, FilePath, HostName, Id, ServiceName, Term, Text};

encoded_as! {
    #[serde(rename_all = "snake_case")]
    enum Record {
        Question(Question),
        Visibility(#[serde(with = "VisibilityFormat")] Visibility),
        Node(Arc<Node>),
        Cluster(Box<ClusterFacts>),
        Incident(Box<Incident>),
        Scope(Scope),
        Probe(Probe),
        Response {
            probe: ProbeId,
            response: Response,
            #[serde(default)]
            time_ns: u64,
        },
        LookUp(Box<LookUp>),
        Event(Event),
        Socket(SocketNews),
        Rule { netns: NetnsId, headers: Headers, step: RuleStep },
        Lost {
            #[serde(flatten)]
            missed: Missed,
            #[serde(default)]
            time_ns: u64,
        },
        Sampling { one_in: u32, time_ns: u64 },
        Note(Note),
        Clock { time_ns: u64 },
        End { time_ns: u64 },
        Unknown { is_essential: bool },
    }

    #[serde(default)]
    struct Question {
        topic: Topic,
        origin: Origin,
        method: Method,
        timeout_ms: u64,
        #[serde(skip_serializing_if = "is_default")]
        fleet_run: Option<Id>,
    }

    #[serde(rename_all = "snake_case")]
    enum Topic {
        Dns { name: Option<DnsName> },
        Service {
            name: Option<ServiceName>,
            ports: Vec<(Protocol, SocketAddr)>,
            #[serde(default, skip_serializing_if = "is_default")]
            dialled: Option<Box<Dialled>>,
        },
        Traffic { filter: Option<Filter> },
        Node,
        Cluster,
    }

    #[serde(rename_all = "snake_case")]
    enum Filter {
        Protocol(Protocol),
        Network(Party, IpNet),
        Port(Party, u16),
        Origin,
        Not(Box<Filter>),
        All(Vec<Filter>),
        Any(Vec<Filter>),
    }

    #[serde(rename_all = "snake_case")]
    enum Party {
        Client,
        Server,
        Either,
    }

    #[serde(rename_all = "snake_case")]
    enum Origin {
        Anywhere,
        Host,
        Pod(HostName),
        Process(u32),
        Netns(FilePath),
    }

    #[serde(rename_all = "snake_case")]
    enum Method {
        Probe(Effort),
        Watch,
        Recall,
    }

    #[serde(default)]
    struct Effort {
        all_endpoints: bool,
        repeat: Option<(u32, Duration)>,
        is_patient: bool,
    }

    #[serde(rename_all = "snake_case")]
    enum Note {
        Redacted,
        Picked(Vec<HostName>),
        GoesOnInAnotherFile,
        ContinuesAnotherFile,
        Remark(#[serde(with = "sentences")] Text),
    }

    #[serde(default)]
    struct Missed {
        events: u64,
        unread: u64,
        skipped: u64,
        #[serde(skip_serializing_if = "is_default")]
        turned_away: u64,
    }

    struct Scope {
        targets: Vec<Target>,
        origins: Option<Vec<NetnsId>>,
        name: Option<DnsName>,
        #[serde(default, skip_serializing_if = "is_default")]
        suffixes: Option<BTreeSet<DnsName>>,
        #[serde(default, skip_serializing_if = "is_default")]
        proxies: Vec<NetnsId>,
        #[serde(default, skip_serializing_if = "is_default")]
        filter: Option<Filter>,
    }

    struct Target {
        protocol: Protocol,
        address: Option<IpAddr>,
        port: u16,
    }

    struct Probe {
        id: ProbeId,
        #[serde(default, skip_serializing_if = "is_default")]
        parent: Option<ProbeId>,
        time_ns: u64,
        role: Role,
        kind: ProbeKind,
        source: HostName,
        netns: NetnsId,
        picked: bool,
        in_cluster_domain: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        user: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        is_a_repeat: bool,
        client: SocketAddr,
        server: SocketAddr,
    }

    #[serde(rename_all = "snake_case")]
    enum ProbeKind {
        Connection,
        HeldConnection,
        Get(Page),
        Datagram,
        Query(Query),
        Echo { size: u32 },
    }

    struct Query {
        name: DnsName,
        record_type: RecordType,
        protocol: Protocol,
        id: Option<u16>,
        strict: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        edns: bool,
    }

    #[serde(rename_all = "UPPERCASE")]
    enum RecordType {
        A,
        Aaaa,
        Ptr,
    }

    #[serde(rename_all = "snake_case")]
    enum Response {
        Dns(Answer),
        Connected { largest_packet: Option<u32> },
        Dialogue(Box<Dialogue>),
        NoPort(Box<PortShortage>),
        Replied,
        Garbled { detail: Term },
        Failed { errno: i32 },
        Silence,
    }

    struct Answer {
        code: u16,
        #[serde(default, skip_serializing_if = "is_default")]
        alias: Option<DnsName>,
        addresses: Vec<IpAddr>,
        truncated: bool,
        largest_packet: Option<u32>,
    }


}

/// The type's own `Serialize` is the report's.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(remote = "Visibility")]
struct VisibilityFormat {
    tracepoints: bool,
    function_probes: bool,
    rule_trace: RuleTrace,
    #[serde(with = "sentences")]
    gaps: Vec<Text>,
}
