//! The cluster that every scenario starts from.
//!
//! ```text
//! client ─┬─ node ── outside ── peer ── remote
//! local ──┘
//! ```
//!
//! nettrace runs on `node`. `local` and `remote` both serve DNS and a web page. `outside` is the
//! switch, the gateway and the upstream resolver, and `peer` has the API server's port open.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;

use crate::dns::server::{Action, Zones};
use crate::dns::{self, API_NAME, Code, OUTSIDE_NAME, WEB_NAME};
use crate::host::{Host, Network};
use crate::kubelet::{self, Pod};
use crate::machine;
use crate::plan::{Family, Plan, hash};
use crate::proxy::{Mode, Protocol, Proxy, Service};
use crate::scenario::Expectation;
use crate::server::Server;
use crate::wiring::{self, TUNNEL, Wiring, tunnel_mac};

pub const NODE: u8 = 1;
pub const PEER: u8 = 2;
pub const WEB: &str = "default/web";
pub const KUBE_DNS: &str = "kube-system/kube-dns";
/// The web Service's port, and the port that its pods listen on.
pub const WEB_PORT: u16 = 80;
pub const TARGET_PORT: u16 = 8080;
pub const OUTSIDE_PORT: u16 = 5432;

#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    pub wiring: Wiring,
    /// The Services point at `remote`, not at `local`.
    pub remote_backend: bool,
    pub dual_stack: bool,
    pub node_network: Network,
}

pub struct Lab {
    pub plan: Plan,
    pub proxy: Proxy,
    pub outside: Host,
    pub node: Host,
    pub peer: Host,
    pub client: Pod,
    pub local: Pod,
    pub remote: Pod,
    pub servers: Servers,
    pub(crate) expectation: Expectation,
    pub(crate) shape: Shape,
}

/// Clearing a list stops those servers.
#[derive(Default)]
pub struct Servers {
    pub local_dns: Vec<Server>,
    pub local_web: Vec<Server>,
    pub upstream: Vec<Server>,
    pub others: Vec<Server>,
}

impl Lab {
    /// Builds the cluster, and returns once clients get through it.
    pub fn build(seed: u64, mode: Mode, family: Family, shape: Shape) -> Result<Self> {
        machine::require_bridge_netfilter()?;
        let second = shape.dual_stack.then(|| family.other());
        let plan = Plan::new(seed, [family].into_iter().chain(second).collect());
        let machine = |role: &str, host, network| {
            let addresses = plan.in_each_family(|family| plan.lan(family, 0, host));
            Host::machine(
                &format!("{role}-{}", &plan.word(role)[..4]),
                addresses,
                network,
            )
        };
        let outside = machine("outside", 254, Network::New)?;
        let (node, peer) = (
            machine("worker", 10 + NODE, shape.node_network)?,
            machine("control", 10 + PEER, Network::New)?,
        );
        outside.sysctl("net.bridge.bridge-nf-call-iptables", "0")?;
        outside.sysctl("net.bridge.bridge-nf-call-ip6tables", "0")?;
        outside.configure(&wiring::outside(&outside, [&node, &peer]))?;

        let server_host = 10 + (hash(seed) % 80) as u8;
        let mut lab = Self {
            client: Pod::start_at(&plan, (&node, NODE), "default/client", 2)?,
            local: Pod::start_at(&plan, (&node, NODE), "kube-system/coredns", server_host)?,
            remote: Pod::start_at(&plan, (&peer, PEER), "kube-system/coredns", server_host + 1)?,
            proxy: Proxy {
                mode,
                services: Vec::new(),
                masquerade: true,
                node_ports_on_primary_only: false,
            },
            servers: Servers::default(),
            expectation: Expectation::default(),
            plan,
            outside,
            node,
            peer,
            shape,
        };
        lab.set_up_node(
            (&lab.node, NODE),
            (&lab.peer, PEER),
            &[&lab.client, &lab.local],
        )?;
        lab.set_up_node((&lab.peer, PEER), (&lab.node, NODE), &[&lab.remote])?;
        lab.client.use_nameserver(lab.dns_ip(), kubelet::SEARCH)?;
        lab.start_servers()?;
        lab.proxy.services = lab.initial_services();
        lab.proxy.sync(&lab.plan, &lab.peer, PEER)?;
        lab.sync()?;
        lab.dns().wait_until_it_works()?;
        lab.web().wait_until_it_works()?;
        Ok(lab)
    }

    pub fn family(&self) -> Family {
        self.plan.family()
    }

    pub fn dns_ip(&self) -> IpAddr {
        self.plan.service(self.family(), 10)
    }

    pub fn web_address(&self) -> SocketAddr {
        SocketAddr::new(self.plan.service(self.family(), 20), WEB_PORT)
    }

    /// Where the web server on this node listens.
    pub fn web_backend(&self) -> SocketAddr {
        SocketAddr::new(self.local.ip(), TARGET_PORT)
    }

    /// The wildcard address with `port`.
    pub fn any(&self, port: u16) -> SocketAddr {
        SocketAddr::new(self.family().any(), port)
    }

    /// Rewrites the node's rules from `self.proxy`. Add any iptables rules of your own afterwards.
    pub fn sync(&self) -> Result<()> {
        self.proxy.sync(&self.plan, &self.node, NODE)
    }

    /// What CoreDNS does: answer for the cluster, and forward the rest.
    pub fn cluster_zones(&self, upstream: IpAddr) -> Zones {
        let api = self
            .plan
            .in_each_family(|family| self.plan.service(family, 1));
        Zones(vec![
            (API_NAME, Action::Answer(api)),
            (
                WEB_NAME,
                Action::Answer(
                    self.plan
                        .in_each_family(|family| self.plan.service(family, 20)),
                ),
            ),
            ("cluster.local", Action::Fail(Code::NoSuchName)),
            ("", Action::Forward(upstream)),
        ])
    }

    pub fn upstream_zones(&self) -> Zones {
        Zones(vec![(
            OUTSIDE_NAME,
            Action::Answer(self.outside.addresses.clone()),
        )])
    }

    fn set_up_node(
        &self,
        (node, number): (&Host, u8),
        other: (&Host, u8),
        pods: &[&Pod],
    ) -> Result<()> {
        let (plan, wiring) = (&self.plan, self.shape.wiring);
        for family in &plan.families {
            node.sysctl(family.forwarding_sysctl(), "1")?;
        }
        let (on_node, in_pods): (String, Vec<_>) = pods
            .iter()
            .map(|pod| wiring.pod(plan, number, pod, &pod.veth))
            .unzip();
        let links = wiring.node(plan, node, number, &self.outside);
        node.configure(&(links + &wiring.route_to(plan, other.0, other.1) + &on_node))?;
        if wiring.overlay {
            let (mac, address) = (tunnel_mac(other.1), other.0.ip());
            node.run(&format!("bridge fdb add {mac} dev {TUNNEL} dst {address}"))?;
        }
        let upstream = format!("nameserver {}\n", self.outside.ip());
        for (pod, script) in pods.iter().zip(in_pods) {
            pod.configure(&script)?;
            pod.write("/etc/resolv.conf", &upstream)?;
        }
        node.write("/etc/resolv.conf", &upstream)?;
        node.write(
            kubelet::CONFIG,
            &kubelet::config(self.dns_ip(), "/etc/resolv.conf"),
        )
    }

    fn start_servers(&mut self) -> Result<()> {
        let (cluster, upstream) = (self.cluster_zones(self.outside.ip()), self.upstream_zones());
        let servers = &mut self.servers;
        for any in self.plan.in_each_family(Family::any) {
            let web = SocketAddr::new(any, TARGET_PORT);
            servers.upstream.extend(upstream.serve(&self.outside, any)?);
            servers.local_dns.extend(cluster.serve(&self.local, any)?);
            servers.local_web.push(Server::web(&self.local, web)?);
            servers.others.extend(cluster.serve(&self.remote, any)?);
            servers.others.push(Server::web(&self.remote, web)?);
            servers
                .others
                .push(Server::web(&self.peer, SocketAddr::new(any, 6443))?);
        }
        Ok(())
    }

    fn initial_services(&self) -> Vec<Service> {
        let backend = if self.shape.remote_backend {
            &self.remote
        } else {
            &self.local
        };
        let in_family = |(&pod, &api): (&IpAddr, &IpAddr)| {
            let service = |name, protocol, host, port, endpoint: (IpAddr, u16)| {
                let address = SocketAddr::new(self.plan.service(Family::of(pod), host), port);
                Service::new(name, protocol, address, endpoint.into())
            };
            [
                service(
                    ("default/kubernetes", "https"),
                    Protocol::Tcp,
                    1,
                    443,
                    (api, 6443),
                ),
                service(
                    (KUBE_DNS, "dns"),
                    Protocol::Udp,
                    10,
                    dns::PORT,
                    (pod, dns::PORT),
                ),
                service(
                    (KUBE_DNS, "dns-tcp"),
                    Protocol::Tcp,
                    10,
                    dns::PORT,
                    (pod, dns::PORT),
                ),
                service(
                    (WEB, "http"),
                    Protocol::Tcp,
                    20,
                    WEB_PORT,
                    (pod, TARGET_PORT),
                ),
            ]
        };
        backend
            .addresses
            .iter()
            .zip(&self.peer.addresses)
            .flat_map(in_family)
            .collect()
    }
}
