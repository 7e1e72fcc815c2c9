//! A snapshot of one node: its network namespace, its pods, and what Kubernetes left on it.

mod cluster;
mod ebpf_datapath;
mod features;
mod forwarding;
mod host_port;
mod ipsec;
mod kubernetes;
mod link;
mod namespace;
mod netkit;
mod programs;
mod resolv_conf;
mod route;
mod routing_rule;
mod snapshot;
mod socket;
mod sysctl;
mod wiring;

pub use cluster::{DNS_NAMESPACES, DNS_SERVICES};
pub use ebpf_datapath::{Decree, DnsProxy, EbpfDatapath, Flow, Identity, Ruling};
pub use features::MissingFeature;
pub use forwarding::{RouteChoice, Way};
pub use host_port::HostPort;
pub use ipsec::{Ipsec, IpsecPolicy};
pub use kubernetes::{
    DnsServer, Flaw, Forwarder, HandedResolvConf, KubeProxy, Kubelet, Kubernetes, Zone,
};
pub use link::{Link, Tunnel, TunnelKind};
pub use namespace::{Namespace, NetnsId};
pub use netkit::{Netkit, NetkitEnd, NetkitProgram};
pub use programs::{Attachment, Program, ProgramOwner};
pub use resolv_conf::ResolvConf;
pub(crate) use resolv_conf::{MUSL_MAX_LINE_LEN, go_address, libc_address};
pub use route::{NeighbourTable, Route};
pub use routing_rule::{RouteQuery, RoutingRule, RuleAction};
pub use snapshot::{BridgeNetfilter, Cache, Node};
pub use socket::Socket;
pub use sysctl::Sysctls;
pub use wiring::MissingWiring;
