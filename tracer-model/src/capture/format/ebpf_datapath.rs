//! Other software's eBPF programs, and what an eBPF datapath keeps in its maps.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use super::is_default;
use crate::net::Protocol;
use crate::netfilter::{Policy, Refusal, ServicePort};
use crate::node::{
    Attachment, Decree, DnsProxy, EbpfDatapath, Flow, Identity, Netkit, NetkitEnd, NetkitProgram,
    NetnsId, Program, ProgramOwner, Ruling,
};
use crate::text::{DnsName, Label, ProgramName, ServiceName, Term};

encoded_as! {
    struct Program {
        attachment: Attachment,
        id: Option<u32>,
        name: Option<ProgramName>,
        #[serde(default, skip_serializing_if = "is_default")]
        owner: Option<ProgramOwner>,
        #[serde(default, skip_serializing_if = "is_default")]
        is_tcx: bool,
    }

    #[serde(rename_all = "kebab-case")]
    enum Attachment {
        Xdp,
        TcIngress,
        TcEgress,
    }

    #[serde(rename_all = "snake_case")]
    enum ProgramOwner {
        Cilium,
        Calico,
        AwsPolicyAgent,
    }

    #[serde(default)]
    struct Netkit {
        primary: NetkitEnd,
        peer: NetkitEnd,
    }

    #[serde(default)]
    struct NetkitEnd {
        programs: Option<Vec<NetkitProgram>>,
        drops_by_default: bool,
    }

    struct NetkitProgram {
        id: u32,
        name: Option<ProgramName>,
        #[serde(default, skip_serializing_if = "is_default")]
        owner: Option<ProgramOwner>,
    }

    #[serde(default)]
    struct EbpfDatapath {
        name: Term,
        ports: Option<Vec<ServicePort>>,
        unwritten_ports: Vec<ServicePort>,
        unknown_pods: Vec<NetnsId>,
        rulings: Vec<Ruling>,
        drops: Option<BTreeMap<u8, u64>>,
    }

    struct ServicePort {
        name: Option<ServiceName>,
        #[serde(default, skip_serializing_if = "is_default")]
        port_name: Option<Label>,
        protocol: Protocol,
        #[serde(default, skip_serializing_if = "is_default")]
        is_implied: bool,
        address: SocketAddr,
        is_cluster_ip: bool,
        endpoints: Vec<SocketAddr>,
        #[serde(default, skip_serializing_if = "is_default")]
        refusal: Option<Refusal>,
    }

    #[serde(rename_all = "snake_case")]
    enum Refusal {
        NoEndpoints,
        NoLocalEndpoints,
    }

    struct Flow {
        protocol: Protocol,
        source: IpAddr,
        destination: SocketAddr,
    }

    struct Ruling {
        flow: Flow,
        is_egress: bool,
        decree: Decree,
        source: Identity,
        destination: Identity,
        policies: Vec<Policy>,
        dns_proxy: Option<DnsProxy>,
    }

    #[serde(rename_all = "snake_case")]
    enum Decree {
        Allowed,
        Proxied,
        NotAllowed,
        Denied,
    }

    struct Identity {
        number: u32,
        labels: Vec<Label>,
    }

    struct DnsProxy {
        patterns: Vec<DnsName>,
        refused: u64,
    }
}
