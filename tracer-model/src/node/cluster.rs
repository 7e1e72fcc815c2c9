//! What a node can tell of the cluster around it: its Services, its DNS and its address ranges.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::kubernetes::{DnsServer, HandedResolvConf};
use super::namespace::Namespace;
use super::snapshot::Node;
use crate::net::{DNS_PORT, Family, Protocol};
use crate::netfilter::{API_SERVICE, NodePort, ServicePort};
use crate::text::{DnsName, ServiceName};

const DEFAULT_DOMAIN: &str = "cluster.local";
/// What the common distributions call their DNS Service.
pub const DNS_SERVICES: [&str; 4] = [
    "kube-dns",
    "coredns",
    "rke2-coredns-rke2-coredns",
    "dns-default",
];

/// Where they put it. Anywhere else, a Service of such a name is a tenant's.
pub const DNS_NAMESPACES: [&str; 2] = ["kube-system", "openshift-dns"];

impl ServiceName {
    pub fn is_the_clusters_dns(&self) -> bool {
        self.split_once('/').is_some_and(|(namespace, name)| {
            DNS_NAMESPACES.contains(&namespace) && DNS_SERVICES.contains(&name)
        })
    }

    /// As a pod of any namespace would type it: `name.namespace`.
    pub fn as_a_host(&self) -> DnsName {
        match self.split_once('/') {
            Some((namespace, name)) => format!("{name}.{namespace}").into(),
            None => self.as_str().into(),
        }
    }

    /// Kubernetes or a distribution named it, and no user.
    pub fn is_built_in(&self) -> bool {
        self == API_SERVICE || self.is_the_clusters_dns()
    }
}

impl Node {
    pub fn service_port(&self, protocol: Protocol, address: SocketAddr) -> Option<&ServicePort> {
        self.service_ports_at(address.ip())
            .find(|port| (port.protocol, port.address) == (protocol, address))
    }

    pub fn service_ports_at(&self, address: IpAddr) -> impl Iterator<Item = &ServicePort> {
        let ports = &self.services().ports;
        let index = self.cache.ports_by_address.get_or_init(|| {
            let mut index: HashMap<_, Vec<_>> = HashMap::new();
            for (position, port) in ports.iter().enumerate() {
                index.entry(port.address.ip()).or_default().push(position);
            }
            index
        });
        index
            .get(&address)
            .into_iter()
            .flatten()
            .map(|position| &ports[*position])
    }

    /// The NodePort that `address` names, if that is one of the node's own.
    pub fn node_port(&self, protocol: Protocol, address: SocketAddr) -> Option<&NodePort> {
        let wanted = (protocol, Family::of(address.ip()), address.port());
        let found = self
            .services()
            .node_ports
            .iter()
            .find(|one| (one.protocol, one.family, one.port) == wanted);
        found.filter(|_| self.host.owns(address.ip()))
    }

    pub fn service_name(&self, protocol: Protocol, address: SocketAddr) -> Option<&ServiceName> {
        let of_node_port = || self.node_port(protocol, address)?.name.as_ref();
        let of_port = || self.service_port(protocol, address)?.name.as_ref();
        let mut cluster_ip_ports = self
            .service_ports_at(address.ip())
            .filter(|port| port.is_cluster_ip);
        of_port()
            .or_else(of_node_port)
            .or_else(|| cluster_ip_ports.find_map(|port| port.name.as_ref()))
    }

    pub fn endpoints(&self, protocol: Protocol, address: SocketAddr) -> &[SocketAddr] {
        let of_node_port = || Some(&self.node_port(protocol, address)?.endpoints);
        let of_service = self
            .service_port(protocol, address)
            .map(|port| &port.endpoints);
        of_service.or_else(of_node_port).map_or(&[], Vec::as_slice)
    }

    /// The DNS Service's addresses, as kube-proxy's rules have them. The one that kubelet gives to
    /// pods comes first.
    pub fn dns_service(&self) -> Vec<IpAddr> {
        let ports = self.services().ports.iter();
        let ports: Vec<_> = ports
            .filter(|port| port.is_cluster_ip && port.address.port() == DNS_PORT)
            .collect();
        let is_kubelets = |address: IpAddr| self.kubelet_dns().contains(&address);
        let has_the_usual_name = |port: &ServicePort| {
            port.name
                .as_ref()
                .is_some_and(ServiceName::is_the_clusters_dns)
        };
        let mut found = ports.clone();
        found.retain(|port| is_kubelets(port.address.ip()) || has_the_usual_name(port));
        // IPVS keeps no names. A pod can be given any nameserver, so this comes last.
        if found.is_empty() {
            found.clone_from(&ports);
            found.retain(|port| self.pods_nameservers().any(|one| one == port.address.ip()));
        }
        let is_its_other_family = |port: &ServicePort| {
            port.name.is_some() && found.iter().any(|known| known.name == port.name)
        };
        let twins = ports.iter().filter(|port| is_its_other_family(port));
        let mut addresses: Vec<_> = (found.iter().chain(twins))
            .map(|port| port.address.ip())
            .collect();
        addresses.sort_by_key(|address| (!is_kubelets(*address), *address));
        addresses.dedup();
        addresses
    }

    /// The nameservers that kubelet gives to pods.
    pub fn kubelet_dns(&self) -> &[IpAddr] {
        self.kubernetes
            .kubelet
            .as_ref()
            .map_or(&[], |kubelet| &kubelet.cluster_dns)
    }

    pub fn handed_resolv_conf(&self) -> Option<&HandedResolvConf> {
        self.kubernetes.kubelet.as_ref()?.resolv_conf.as_ref()
    }

    /// Where the pods that have the cluster's search list send their queries.
    pub fn pods_nameservers(&self) -> impl Iterator<Item = IpAddr> {
        let files = self.pods.iter().filter_map(|pod| pod.resolv_conf.as_ref());
        files
            .filter(|file| file.cluster_domain().is_some())
            .filter_map(|file| file.nameservers.first().copied())
    }

    pub fn cluster_domain(&self) -> &str {
        let of_kubelet = self
            .kubernetes
            .kubelet
            .as_ref()
            .and_then(|kubelet| kubelet.cluster_domain.as_deref());
        let of_pods = || {
            self.pods
                .iter()
                .find_map(|pod| pod.resolv_conf.as_ref()?.cluster_domain())
        };
        of_kubelet
            .filter(|domain| !domain.is_empty())
            .or_else(of_pods)
            .unwrap_or(DEFAULT_DOMAIN)
            .trim_end_matches('.')
    }

    /// The one name that every cluster has.
    pub fn default_dns_name(&self) -> DnsName {
        format!("kubernetes.default.svc.{}.", self.cluster_domain()).into()
    }

    pub fn is_cluster_name(&self, name: &str) -> bool {
        let name = name.trim_end_matches('.').to_ascii_lowercase();
        name.strip_suffix(self.cluster_domain())
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    }

    /// The pods on this node that serve the cluster's DNS, or would if they were ready.
    pub fn dns_pods(&self) -> impl Iterator<Item = &Namespace> {
        let services = self
            .dns_service()
            .into_iter()
            .map(|address| SocketAddr::new(address, DNS_PORT));
        let endpoints: Vec<_> = services
            .flat_map(|service| self.endpoints(Protocol::Udp, service))
            .collect();
        self.pods.iter().filter(move |pod| {
            self.dns_server_in(pod).is_some()
                || endpoints.iter().any(|endpoint| pod.owns(endpoint.ip()))
        })
    }

    pub fn dns_server_in(&self, pod: &Namespace) -> Option<&DnsServer> {
        self.kubernetes
            .dns_servers
            .iter()
            .find(|server| pod.pod_uid.as_ref() == Some(&server.uid))
    }

    /// NodeLocal DNSCache, which runs on the node's own network.
    pub fn dns_cache(&self) -> Option<&DnsServer> {
        let mut servers = self.kubernetes.dns_servers.iter();
        servers.find(|server| server.node_local)
    }

    /// The Services that the rules name, each once.
    pub fn service_names(&self) -> BTreeSet<&ServiceName> {
        let ports = self.services().ports.iter();
        ports.filter_map(|port| port.name.as_ref()).collect()
    }

    pub fn api_service(&self) -> Option<&ServicePort> {
        // IPVS keeps no names, but this Service has the range's first address.
        let may_be_it = |port: &&ServicePort| {
            port.name
                .as_deref()
                .map_or(port.address.port() == 443, |name| name == API_SERVICE)
        };
        let cluster_ips = self
            .services()
            .ports
            .iter()
            .filter(|port| port.is_cluster_ip);
        cluster_ips
            .filter(may_be_it)
            .min_by_key(|port| port.address)
    }

    pub fn service_ranges(&self) -> impl Iterator<Item = IpNet> {
        self.services()
            .service_ranges
            .iter()
            .chain(&self.kubernetes.service_ranges)
            .copied()
    }

    /// The block around a known Service address that `address` is in too.
    pub fn apparent_service_range(&self, address: IpAddr) -> Option<IpNet> {
        let cluster_ips = self
            .services()
            .ports
            .iter()
            .filter(|port| port.is_cluster_ip)
            .map(|port| port.address.ip());
        let nameservers = self
            .pods_nameservers()
            .chain(self.kubelet_dns().iter().copied());
        let usual_length = if address.is_ipv4() { 16 } else { 108 };
        let mut blocks = cluster_ips
            .chain(nameservers)
            .filter_map(|known| IpNet::new(known, usual_length).ok());
        blocks
            .find(|block| block.contains(&address))
            .map(|block| block.trunc())
    }

    /// The cluster's pod ranges where kube-proxy knows them, then this node's own, then the API's.
    pub fn pod_ranges(&self) -> impl Iterator<Item = IpNet> {
        let configured = self
            .kubernetes
            .kube_proxy
            .iter()
            .flat_map(|proxy| &proxy.pod_ranges);
        let cluster = self.services().pod_ranges.iter().chain(configured).copied();
        cluster
            .chain(self.local_pod_subnets())
            .chain(self.assigned_pod_ranges.iter().copied())
    }

    /// Some CNIs ignore the ranges that the API assigns, so this node's pods have to bear them out.
    pub fn has_its_pods_in(&self, ranges: &[IpNet]) -> bool {
        let is_inside = |address| ranges.iter().any(|range| range.contains(&address));
        !self.pods.is_empty() && self.pods.iter().all(|pod| pod.addresses().any(is_inside))
    }

    /// The subnets of the bridges that have pods on them and nothing else.
    pub fn local_pod_subnets(&self) -> impl Iterator<Item = IpNet> {
        let bridges = self
            .pod_bridges()
            .filter(|bridge| !self.host.uplinks().any(|up| up == bridge.index));
        let subnets = bridges
            .flat_map(|bridge| &bridge.addresses)
            .map(IpNet::trunc);
        subnets.filter(|subnet| !crate::net::is_link_local(subnet.addr()))
    }

    pub fn is_pod_address(&self, address: IpAddr) -> bool {
        self.pod_at(address).is_some() || self.pod_ranges().any(|range| range.contains(&address))
    }
}
