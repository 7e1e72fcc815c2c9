//! What kubelet, kube-proxy and the DNS servers have left on a node.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::resolv_conf::ResolvConf;
use crate::text::{DnsName, FilePath, HostName, Id, LogLine, Redact, Term, Text};

#[derive(Clone, Debug, Default, PartialEq, Redact)]
pub struct Kubernetes {
    pub kubelet: Option<Kubelet>,
    pub kube_proxy: Option<KubeProxy>,
    /// Only those whose pods still exist on this node.
    pub dns_servers: Vec<DnsServer>,
    /// Known only on a control-plane node.
    pub service_ranges: Vec<IpNet>,
    /// A running agent that can replace kube-proxy. It need not be doing so.
    pub datapath: Option<Term>,
}

#[derive(Clone, Debug, PartialEq, Redact)]
pub struct Kubelet {
    pub running: bool,
    pub config_path: Option<FilePath>,
    pub cluster_dns: Vec<IpAddr>,
    pub cluster_domain: Option<DnsName>,
    /// None if it is set to nothing, or cannot be known.
    pub resolv_conf: Option<HandedResolvConf>,
    pub pod_logs_dir: Option<FilePath>,
    /// Files that could not be read, a sentence each.
    pub problems: Vec<Text>,
    pub flaw: Option<Flaw>,
}

/// What would make kubelet refuse its configuration.
#[derive(Clone, Debug, PartialEq, Redact)]
pub struct Flaw {
    pub path: FilePath,
    pub detail: Text,
}

/// The file from which kubelet makes every pod's resolv.conf. CoreDNS gets its nameservers.
#[derive(Clone, Debug, PartialEq, Redact)]
pub struct HandedResolvConf {
    pub path: FilePath,
    pub set_by: Text,
    /// False only if the kernel says that there is no such file.
    pub exists: bool,
    pub contents: Option<ResolvConf>,
}

#[derive(Clone, Debug, PartialEq, Redact)]
pub struct KubeProxy {
    pub running: bool,
    /// `namespace/name`
    pub pod: Option<HostName>,
    /// `iptables`, `nftables` or `ipvs`.
    pub mode: Option<Term>,
    /// The Unix time of the newest good sync in either IP family, or 0 if there was none. A family
    /// without Services can sync while the other fails. None without metrics, which kube-proxy
    /// 1.34 serves only once it has reached the API server.
    pub last_sync_seconds: Option<f64>,
    /// Since it started.
    pub sync_failures: Option<u64>,
    pub uptime_seconds: Option<u64>,
    /// Log lines about troubles that still hold, the most telling first.
    pub complaints: Vec<LogLine>,
    pub pod_ranges: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq, Redact)]
pub struct DnsServer {
    /// `namespace/name`
    pub pod: HostName,
    pub uid: Id,
    /// The server itself, not just its pod's sandbox.
    pub running: bool,
    /// NodeLocal DNSCache.
    pub node_local: bool,
    /// None if no Corefile was found.
    pub forwarders: Option<Vec<Forwarder>>,
    /// It asks those over TCP alone.
    pub forwards_over_tcp: bool,
    /// The zones that it has a block or a `kubernetes` line for, but for the root and reverse ones.
    pub zones: Vec<Zone>,
    /// The loop plugin's fatal line, if that is what keeps ending it.
    pub loop_line: Option<LogLine>,
    /// It is still waiting for the API server, or failed to reach it within the last retry.
    pub api_line: Option<LogLine>,
    /// A recent failure to reach an upstream resolver.
    pub upstream_line: Option<LogLine>,
    /// Its last words, if it is not running.
    pub last_line: Option<LogLine>,
}

#[derive(Clone, Debug, Default, PartialEq, Redact)]
pub struct Zone {
    /// Without its final dot.
    pub name: DnsName,
    /// It is served from the API's Services.
    pub is_kubernetes: bool,
    pub forwarders: Vec<Forwarder>,
    pub forwards_over_tcp: bool,
}

#[derive(Clone, Debug, PartialEq, Redact)]
pub enum Forwarder {
    /// The nameservers in this file, in the server's own root.
    File(FilePath),
    Address(SocketAddr),
}
