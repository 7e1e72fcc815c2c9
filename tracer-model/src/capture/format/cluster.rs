//! The record of a fleet's client.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use super::{is_default, sentences};
use crate::net::Protocol;
use crate::node::KubeProxy;
use crate::record::{
    AbsentNode, Aim, ClosedPort, ClusterFacts, Comparison, Difference, EmptyService, Endpoint,
    IntendedPort, Labels, Lag, LocalPolicy, NodeBehind, Omission, Peer, PolicyRuling, Side, Spared,
    Sweep, SweptService, Trial, TrialResult, Vacancy, Workload,
};
use crate::text::{
    FilePath, HostName, Id, Label, NamespaceName, PolicyName, Quote, ServiceName, Term, Text,
};

encoded_as! {
    #[serde(default)]
    struct ClusterFacts {
        service: Option<ServiceName>,
        endpoints: Vec<Endpoint>,
        #[serde(with = "sentences")]
        why_no_endpoints: Vec<Text>,
        local_policy: Option<LocalPolicy>,
        absent: Vec<AbsentNode>,
        monitored: Vec<(HostName, u64)>,
        ports: Vec<IntendedPort>,
        empty: Vec<EmptyService>,
        closed: Vec<ClosedPort>,
        rulings: Vec<PolicyRuling>,
        comparison: Option<Comparison>,
        sweep: Option<Sweep>,
    }

    struct LocalPolicy {
        service: ServiceName,
        field: Term,
        addresses: Vec<IpAddr>,
        entry_node: Option<HostName>,
        nodes: BTreeSet<HostName>,
    }

    struct AbsentNode {
        name: HostName,
        #[serde(with = "sentences")]
        why: Text,
        missing_resolv_conf: Option<FilePath>,
    }

    struct IntendedPort {
        service: ServiceName,
        protocol: Protocol,
        addresses: Vec<SocketAddr>,
        node_port: Option<u16>,
        is_behind_a_balancer: bool,
        endpoints: Vec<SocketAddr>,
        has_changed: bool,
    }

    struct EmptyService {
        service: ServiceName,
        port: Option<(Protocol, u16)>,
        vacancy: Vacancy,
    }

    #[serde(rename_all = "snake_case")]
    enum Vacancy {
        NoSelector,
        NoPodMatches {
            selector: Labels,
            nearest: Option<(HostName, Labels)>,
            #[serde(default)]
            is_far: bool,
        },
        ScaledToZero(Workload),
        NoPodsMade(Workload, Option<Quote>),
        NamedPortMissing { name: Label, pod: HostName, declared: Vec<(u16, Option<Label>)> },
        ProbeFails {
            pod: HostName,
            kind: Term,
            #[serde(with = "sentences")]
            probe: Text,
            failure: Option<Quote>,
        },
        PodIs(HostName, #[serde(with = "sentences")] Text),
        Starting(HostName),
        Finished(HostName),
        Unlisted(HostName),
        Unknown(Quote),
    }

    struct Workload {
        kind: Term,
        name: HostName,
    }

    struct ClosedPort {
        service: ServiceName,
        port: u16,
        endpoints: Vec<Endpoint>,
        others: usize,
        bound_to: Vec<SocketAddr>,
        open: Vec<u16>,
        declared: Vec<u16>,
        is_nominal: bool,
        is_behind_a_proxy: bool,
    }

    struct PolicyRuling {
        client: HostName,
        protocol: Protocol,
        backend: SocketAddr,
        egress: Option<Side>,
        ingress: Option<Side>,
    }

    struct Side {
        pod: HostName,
        policies: Vec<PolicyName>,
        allowed_by: Option<PolicyName>,
        other_ports: Option<(PolicyName, Vec<u16>)>,
        peer: Peer,
    }

    #[serde(rename_all = "snake_case")]
    enum Peer {
        Pods { namespace: Option<NamespaceName>, labels: Labels },
        Address(IpAddr),
    }

    struct Comparison {
        ports: usize,
        nodes: usize,
        behind: Vec<NodeBehind>,
        services: BTreeSet<ServiceName>,
        omissions: Vec<(HostName, Omission)>,
        exempt: BTreeSet<ServiceName>,
    }

    struct NodeBehind {
        node: HostName,
        datapath: Option<Term>,
        kube_proxy: Option<KubeProxy>,
        is_stopped: bool,
        lags: Vec<Lag>,
        services: usize,
        seconds: u64,
    }

    struct Lag {
        difference: Difference,
        service: Option<ServiceName>,
        protocol: Protocol,
        address: SocketAddr,
    }

    #[serde(rename_all = "snake_case")]
    enum Difference {
        StaleEndpoint(SocketAddr),
        MissingPort,
        MissingEndpoint(SocketAddr),
        ExtraPort,
    }

    #[serde(rename_all = "snake_case")]
    enum Omission {
        NoRules,
        OtherProxy(Term),
        RulesUnread,
        Unsettled,
        NoAnswer,
    }

    struct Sweep {
        services: Vec<SweptService>,
        trials: Vec<Trial>,
        traces: Vec<Id>,
    }

    struct SweptService {
        name: ServiceName,
        #[serde(default, skip_serializing_if = "is_default")]
        listening: usize,
        #[serde(default, skip_serializing_if = "is_default")]
        served_on: Option<Vec<HostName>>,
        #[serde(default, skip_serializing_if = "is_default")]
        spared: Vec<Spared>,
    }

    #[serde(rename_all = "snake_case")]
    enum Spared {
        Udp,
        Sctp,
        NothingToDial,
        NominalPort,
        LoadBalancer,
        NodePort,
    }

    struct Trial {
        aim: Aim,
        from: HostName,
        pod: Option<HostName>,
        protocol: Protocol,
        server: Option<SocketAddr>,
        to: Option<HostName>,
        services: Vec<ServiceName>,
        result: TrialResult,
    }

    #[serde(rename_all = "snake_case")]
    enum Aim {
        Dns,
        Path,
        ClusterIp,
        NodePort,
        OuterAddress,
        Endpoint,
    }

    #[serde(rename_all = "snake_case")]
    enum TrialResult {
        Unsent,
        Passed,
        Recovered,
        PassedFromAnother,
        Failed,
        TooLarge,
        Outdated,
    }
}
