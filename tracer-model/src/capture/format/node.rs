//! The snapshot of a node, but for its rules.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::{is_default, sentences};
use crate::net::Protocol;
use crate::netfilter::{Conntrack, Ipvs, IpvsService, Pin, Ruleset};
use crate::node::{
    Cache, DnsServer, EbpfDatapath, Flaw, Forwarder, HandedResolvConf, HostPort, Ipsec, KubeProxy,
    Kubelet, Kubernetes, Link, MissingFeature, Namespace, NeighbourTable, Netkit, NetnsId, Node,
    Program, ResolvConf, Route, RoutingRule, Socket, Sysctls, Tunnel, TunnelKind, Zone,
};
use crate::text::{
    DnsName, FilePath, HostName, Id, InterfaceName, KernelRelease, LogLine, Mac, Term, Text,
};

encoded_as! {
    struct Pin {
        client: SocketAddr,
        service: SocketAddr,
        backend: SocketAddr,
    }

    #[serde(default)]
    struct Conntrack {
        count: u64,
        max: u64,
        insert_failed: u64,
        dropped: u64,
        #[serde(skip_serializing_if = "is_default")]
        udp: Vec<Pin>,
    }

    #[serde(default)]
    struct Ipvs {
        #[serde(skip_serializing_if = "is_default")]
        services: Vec<IpvsService>,
        #[serde(skip_serializing_if = "is_default")]
        connections: Vec<Pin>,
    }

    struct IpvsService {
        protocol: Protocol,
        address: SocketAddr,
        #[serde(default, skip_serializing_if = "is_default")]
        active: Vec<SocketAddr>,
        #[serde(default, skip_serializing_if = "is_default")]
        drained: Vec<SocketAddr>,
    }

    struct MissingFeature {
        name: Term,
        module: Term,
        config: Term,
        #[serde(with = "sentences")]
        evidence: Text,
    }

    struct Kubernetes {
        kubelet: Option<Kubelet>,
        kube_proxy: Option<KubeProxy>,
        dns_servers: Vec<DnsServer>,
        service_ranges: Vec<IpNet>,
        datapath: Option<Term>,
    }

    struct Kubelet {
        running: bool,
        config_path: Option<FilePath>,
        cluster_dns: Vec<IpAddr>,
        cluster_domain: Option<DnsName>,
        resolv_conf: Option<HandedResolvConf>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pod_logs_dir: Option<FilePath>,
        #[serde(with = "sentences")]
        problems: Vec<Text>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        flaw: Option<Flaw>,
    }

    struct Flaw {
        path: FilePath,
        #[serde(with = "sentences")]
        detail: Text,
    }

    struct HandedResolvConf {
        path: FilePath,
        #[serde(with = "sentences")]
        set_by: Text,
        exists: bool,
        contents: Option<ResolvConf>,
    }

    struct KubeProxy {
        running: bool,
        pod: Option<HostName>,
        mode: Option<Term>,
        last_sync_seconds: Option<f64>,
        sync_failures: Option<u64>,
        uptime_seconds: Option<u64>,
        complaints: Vec<LogLine>,
        pod_ranges: Vec<IpNet>,
    }

    struct DnsServer {
        pod: HostName,
        uid: Id,
        running: bool,
        node_local: bool,
        forwarders: Option<Vec<Forwarder>>,
        #[serde(default, skip_serializing_if = "is_default")]
        forwards_over_tcp: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        zones: Vec<Zone>,
        loop_line: Option<LogLine>,
        api_line: Option<LogLine>,
        upstream_line: Option<LogLine>,
        last_line: Option<LogLine>,
    }

    struct Zone {
        name: DnsName,
        is_kubernetes: bool,
        forwarders: Vec<Forwarder>,
        forwards_over_tcp: bool,
    }

    enum Forwarder {
        File(FilePath),
        Address(SocketAddr),
    }

    #[serde(default)]
    struct Link {
        index: u32,
        name: InterfaceName,
        kind: Term,
        mtu: u32,
        up: bool,
        #[serde(skip_serializing_if = "is_default")]
        is_switched_off: bool,
        #[serde(skip_serializing_if = "is_default")]
        no_arp: bool,
        loopback: bool,
        promiscuous: bool,
        addresses: Vec<IpNet>,
        master: Option<u32>,
        pod: Option<NetnsId>,
        peer: Option<u32>,
        #[serde(skip)]
        peer_namespace: Option<i32>,
        #[serde(skip_serializing_if = "is_default")]
        parent: Option<u32>,
        #[serde(skip_serializing_if = "is_default")]
        port_state: Option<Term>,
        #[serde(skip_serializing_if = "is_default")]
        isolated: bool,
        hairpin: bool,
        calls_iptables: bool,
        calls_ip6tables: bool,
        tunnel: Option<Tunnel>,
        #[serde(skip_serializing_if = "Option::is_none")]
        mac: Option<Mac>,
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        peer_macs: BTreeMap<IpAddr, Mac>,
        #[serde(skip_serializing_if = "is_default")]
        permanent_peers: BTreeSet<IpAddr>,
        #[serde(skip_serializing_if = "is_default")]
        silent_peers: BTreeSet<IpAddr>,
        #[serde(skip_serializing_if = "is_default")]
        remotes: Option<BTreeMap<Mac, IpAddr>>,
        programs: Vec<Program>,
        #[serde(skip_serializing_if = "Option::is_none")]
        netkit: Option<Netkit>,
    }

    struct Tunnel {
        kind: TunnelKind,
        port: u16,
        #[serde(default)]
        id: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        local: Option<IpAddr>,
    }

    #[serde(rename_all = "lowercase")]
    enum TunnelKind {
        Vxlan,
        Geneve,
    }

    #[serde(default)]
    struct Namespace {
        id: NetnsId,
        name: HostName,
        #[serde(skip_serializing_if = "is_default")]
        workload: Option<HostName>,
        pod_uid: Option<Id>,
        sandbox: Option<Term>,
        resolv_conf: Option<ResolvConf>,
        links: Vec<Link>,
        routes: Vec<Route>,
        #[serde(skip_serializing_if = "is_default")]
        routing_rules: Vec<RoutingRule>,
        #[serde(skip_serializing_if = "is_default")]
        ipsec: Ipsec,
        sockets: Option<Vec<Socket>>,
        sysctls: Sysctls,
        rules: Ruleset,
        rules_incomplete: bool,
        #[serde(skip_serializing_if = "is_default")]
        has_unread_queues: bool,
    }



    struct ResolvConf {
        nameservers: Vec<IpAddr>,
        search: Vec<DnsName>,
        ndots: u8,
        tcp_only: bool,
        #[serde(with = "sentences")]
        remarks: Vec<Text>,
    }



    struct NeighbourTable {
        ipv6: bool,
        entries: u32,
        limit: u32,
        overflows: u64,
    }

    #[serde(default)]
    struct Node {
        taken_ns: u64,
        taken_unix_ms: u64,
        kernel: KernelRelease,
        boot_id: Option<Id>,
        host: Namespace,
        pods: Vec<Namespace>,
        conntrack: Option<Conntrack>,
        ipvs: Ipvs,
        #[serde(skip_serializing_if = "Option::is_none")]
        ebpf_datapath: Option<EbpfDatapath>,
        neighbour_tables: Vec<NeighbourTable>,
        kubernetes: Kubernetes,
        #[serde(skip_serializing_if = "is_default")]
        host_ports: Vec<HostPort>,
        missing_features: Vec<MissingFeature>,
        lacks_the_other_mode: bool,
        assigned_pod_ranges: Vec<IpNet>,
        #[serde(with = "sentences")]
        gaps: Vec<Text>,
        #[serde(skip)]
        cache: Cache,
    }

    struct Socket {
        protocol: Protocol,
        local: SocketAddr,
        peer: Option<SocketAddr>,
        ipv6_only: bool,
        queued: u32,
        capacity: u32,
    }
}
