//! A healthy node, and the ways to change it.

use std::net::SocketAddr;

use ipnet::IpNet;
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::netfilter::{Conntrack, Pin};
use tracer_model::node::{
    Attachment, DnsServer, Forwarder, HandedResolvConf, KubeProxy, Kubelet, Link, Namespace,
    NeighbourTable, Node, Program, ResolvConf, Route, Socket, Tunnel, TunnelKind,
};
use tracer_model::text::text;

use super::cluster::*;
use super::rules::{Proxy, Service};
use super::run::Run;

/// Interface indexes. The uplink is `eth0` in the pods too.
pub(super) const UPLINK: u32 = 2;
const BRIDGE: u32 = 3;
const TUNNEL: u32 = 4;
const FIRST_VETH: u32 = 10;

pub struct TestNode {
    /// For whatever has no method here.
    pub state: Node,
    /// Where the tunnel sends what is for the other node's pods.
    pub tunnel_peer: SocketAddr,
    pub(super) address: SocketAddr,
    pub(super) proxy: Proxy,
    pub(super) services: Vec<Service>,
    pub(super) run: Run,
    other_pods: IpNet,
}

impl TestNode {
    /// With [`CLIENT`], [`WEB`] and [`COREDNS`] on the bridge `cni0`.
    pub fn a() -> Self {
        let mut node = Self::new(
            "node-a",
            [NODE_A, NODE_B],
            ["10.244.1.1/24", "10.244.2.0/24"],
        );
        node.add_pod("shop/client", CLIENT);
        node.add_pod("shop/web", WEB);
        node.add_pod("kube-system/coredns", COREDNS).resolv_conf = Some(resolv_conf(RESOLVER));
        node.state.kubernetes.dns_servers.push(DnsServer {
            pod: "kube-system/coredns".into(),
            uid: "uid-kube-system/coredns".into(),
            running: true,
            node_local: false,
            forwarders: Some(vec![Forwarder::File("/etc/resolv.conf".into())]),
            forwards_over_tcp: false,
            zones: Vec::new(),
            loop_line: None,
            api_line: None,
            upstream_line: None,
            last_line: None,
        });
        node
    }

    /// With [`API`] on the bridge `cni0`.
    pub fn b() -> Self {
        let mut node = Self::new(
            "node-b",
            [NODE_B, NODE_A],
            ["10.244.2.1/24", "10.244.1.0/24"],
        );
        node.add_pod("shop/api", API);
        node
    }

    /// With no pod.
    pub fn c() -> Self {
        Self::new(
            "node-c",
            [NODE_C, NODE_A],
            ["10.244.3.1/24", "10.244.1.0/24"],
        )
    }

    /// node-a, and node-b as it watches for requests to [`API`].
    pub fn tunnelled_pair() -> (Self, Self) {
        (Self::a().tunnelled(), Self::b().tunnelled().watching(API))
    }

    fn new(name: &str, [own, other]: [SocketAddr; 2], [pods, other_pods]: [&str; 2]) -> Self {
        let host = Namespace {
            id: 1,
            name: name.into(),
            resolv_conf: Some(resolv_conf(RESOLVER)),
            links: vec![
                link(UPLINK, "eth0", "", Some(subnet_around(own))),
                link(BRIDGE, "cni0", "bridge", Some(range(pods))),
            ],
            routes: vec![
                route(IpNet::default(), UPLINK, Some(GATEWAY)),
                route(subnet_around(own), UPLINK, None),
                route(range(pods), BRIDGE, None),
                route(range(other_pods), UPLINK, Some(other)),
            ],
            sockets: Some(Vec::new()),
            ..Namespace::default()
        };
        let mut node = Self {
            state: Node {
                boot_id: Some(format!("boot-{name}").into()),
                host,
                conntrack: Some(Conntrack {
                    count: 100,
                    max: 131_072,
                    ..Conntrack::default()
                }),
                neighbour_tables: vec![NeighbourTable {
                    entries: 10,
                    limit: 1024,
                    ..NeighbourTable::default()
                }],
                ..Node::default()
            },
            tunnel_peer: other,
            address: own,
            proxy: Proxy::Iptables,
            services: Service::all(),
            run: Run::default(),
            other_pods: range(other_pods),
        };
        node.state.kubernetes.kubelet = Some(kubelet());
        node.state.kubernetes.kube_proxy = Some(kube_proxy());
        node.set_forwarding(1);
        node.sysctl("net/bridge/bridge-nf-call-iptables", 1);
        node.sysctl("net/ipv4/conf/all/rp_filter", 0);
        node.use_proxy(Proxy::Iptables);
        node
    }

    /// It listens on the address's port, unless that is 0.
    pub fn add_pod(&mut self, name: &str, address: SocketAddr) -> &mut Namespace {
        let veth = FIRST_VETH + self.state.pods.len() as u32;
        let id = 100 + veth;
        self.state.host.links.push(Link {
            master: Some(BRIDGE),
            pod: Some(id),
            peer: Some(UPLINK),
            hairpin: true,
            ..link(veth, &format!("veth{veth}"), "veth", None)
        });
        let listener = Some(address.port()).filter(|port| *port != 0);
        self.state.pods.push_mut(Namespace {
            id,
            name: name.into(),
            pod_uid: Some(format!("uid-{name}").into()),
            resolv_conf: Some(ResolvConf::parse(&format!(
                "nameserver {}\nsearch shop.svc.cluster.local svc.cluster.local cluster.local\n",
                DNS_SERVICE.ip()
            ))),
            links: vec![Link {
                peer: Some(veth),
                ..link(UPLINK, "eth0", "veth", Some(subnet_around(address)))
            }],
            routes: vec![route(IpNet::default(), UPLINK, None)],
            sockets: Some(Vec::from_iter(listener.map(|port| {
                socket(protocol_of(address), self::address([0; 4], port))
            }))),
            ..Namespace::default()
        })
    }

    pub fn remove_pod(&mut self, address: SocketAddr) {
        let id = self.pod(address).id;
        self.state.pods.retain(|pod| pod.id != id);
        self.state.host.links.retain(|link| link.pod != Some(id));
    }

    pub fn pod(&mut self, address: SocketAddr) -> &mut Namespace {
        let mut pods = self.state.pods.iter_mut();
        pods.find(|pod| pod.owns(address.ip()))
            .expect("no such pod")
    }

    /// The node's end of the pod's link.
    pub fn veth(&mut self, pod: SocketAddr) -> &mut Link {
        let id = Some(self.pod(pod).id);
        let mut links = self.state.host.links.iter_mut();
        links.find(|link| link.pod == id).unwrap()
    }

    pub fn link(&mut self, name: &str) -> &mut Link {
        let mut links = self.state.host.links.iter_mut();
        links.find(|link| link.name == name).expect("no such link")
    }

    /// Gives each pod a route of its own, in place of the bridge.
    pub fn routed(mut self) -> Self {
        let host = &mut self.state.host;
        host.links.retain(|link| link.index != BRIDGE);
        host.routes.retain(|route| route.devices != [BRIDGE]);
        for pod in &self.state.pods {
            let veth = host
                .links
                .iter_mut()
                .find(|link| link.pod == Some(pod.id))
                .unwrap();
            veth.master = None;
            host.routes.extend(
                pod.addresses()
                    .map(|own| route(own.into(), veth.index, None)),
            );
        }
        self
    }

    /// Reaches the other node's pods through the VXLAN device `flannel.1`.
    pub fn tunnelled(mut self) -> Self {
        let own = self.link("cni0").addresses[0].network();
        self.state.host.links.push(Link {
            tunnel: Some(Tunnel {
                kind: TunnelKind::Vxlan,
                port: 8472,
                id: 1,
                local: None,
            }),
            ..link(TUNNEL, "flannel.1", "vxlan", Some(own.into()))
        });
        self.state.host.sockets = Some(vec![socket(Protocol::Udp, address([0; 4], 8472))]);
        self.remove_route_to_the_other_pods();
        self.state
            .host
            .routes
            .push(route(self.other_pods, TUNNEL, None));
        self
    }

    /// Moves the bridge, with its route, to the range of `pod`, and adds that pod.
    pub fn with_pod_range_of(mut self, name: &str, pod: SocketAddr) -> Self {
        let subnet = subnet_around(pod).trunc();
        self.link("cni0").addresses = vec![IpNet::new_assert(subnet.hosts().next().unwrap(), 24)];
        let routes = &mut self.state.host.routes;
        routes.retain(|route| route.destination != subnet && route.devices != [BRIDGE]);
        routes.push(route(subnet, BRIDGE, None));
        self.add_pod(name, pod);
        self
    }

    pub fn remove_route_to_the_other_pods(&mut self) {
        self.state
            .host
            .routes
            .retain(|route| route.destination != self.other_pods);
    }

    /// The first route, which is the default one.
    pub fn default_route(&mut self) -> &mut Route {
        &mut self.state.host.routes[0]
    }

    pub fn sysctl(&mut self, path: &str, value: i64) {
        self.state.host.sysctls.0.insert(path.into(), value);
    }

    /// Writing this sysctl sets that of every interface too.
    pub fn set_forwarding(&mut self, value: i64) {
        self.sysctl("net/ipv4/ip_forward", value);
        for link in self.state.host.links.clone() {
            self.sysctl(&format!("net/ipv4/conf/{}/forwarding", link.name), value);
        }
    }

    /// The socket that the pod listens on.
    pub fn socket(&mut self, server: SocketAddr) -> &mut Socket {
        &mut self.pod(server).sockets.as_mut().unwrap()[0]
    }

    pub fn close_sockets(&mut self, pod: SocketAddr) {
        self.pod(pod).sockets = Some(Vec::new());
    }

    /// Leaves an open UDP socket of [`CLIENT`] with a flow to the DNS Service that goes to `backend`.
    pub fn pin_dns_flow_to(&mut self, backend: SocketAddr) {
        let pin = Pin {
            client: port_of(CLIENT, 5353),
            service: DNS_SERVICE,
            backend,
        };
        self.pod(CLIENT).sockets = Some(vec![socket(Protocol::Udp, pin.client)]);
        match self.proxy {
            Proxy::Ipvs => self.state.ipvs.connections.push(pin),
            _ => self.conntrack().udp.push(pin),
        }
    }

    pub fn attach_program(&mut self, pod: SocketAddr, attachment: Attachment) {
        self.veth(pod).programs.push(Program {
            attachment,
            id: Some(42),
            name: Some("guard".into()),
            owner: None,
            is_tcx: false,
        });
    }

    pub fn conntrack(&mut self) -> &mut Conntrack {
        self.state.conntrack.as_mut().unwrap()
    }

    pub fn arp_table(&mut self) -> &mut NeighbourTable {
        &mut self.state.neighbour_tables[0]
    }

    pub fn kubelet(&mut self) -> &mut Kubelet {
        self.state.kubernetes.kubelet.as_mut().unwrap()
    }

    /// The file from which kubelet makes the pods' own.
    pub fn kubelets_resolv_conf(&mut self) -> &mut HandedResolvConf {
        self.kubelet().resolv_conf.as_mut().unwrap()
    }

    pub fn kube_proxy(&mut self) -> &mut KubeProxy {
        self.state.kubernetes.kube_proxy.as_mut().unwrap()
    }

    pub fn coredns(&mut self) -> &mut DnsServer {
        &mut self.state.kubernetes.dns_servers[0]
    }
}

pub fn resolv_conf(nameserver: SocketAddr) -> ResolvConf {
    ResolvConf::parse(&format!("nameserver {}\n", nameserver.ip()))
}

pub(super) fn protocol_of(server: SocketAddr) -> Protocol {
    match server.port() {
        DNS_PORT => Protocol::Udp,
        _ => Protocol::Tcp,
    }
}

fn subnet_around(host: SocketAddr) -> IpNet {
    IpNet::new_assert(host.ip(), 24)
}

pub(super) fn link(index: u32, name: &str, kind: &str, address: Option<IpNet>) -> Link {
    Link {
        index,
        name: name.into(),
        kind: kind.into(),
        mtu: 1500,
        up: true,
        addresses: Vec::from_iter(address),
        ..Link::default()
    }
}

pub(super) fn route(destination: IpNet, device: u32, gateway: Option<SocketAddr>) -> Route {
    Route {
        destination: destination.trunc(),
        table: Route::MAIN_TABLE,

        gateway: gateway.map(|gateway| gateway.ip()),
        devices: vec![device],
        ..Route::default()
    }
}

fn socket(protocol: Protocol, local: SocketAddr) -> Socket {
    Socket {
        protocol,
        local,
        peer: None,
        ipv6_only: false,
        queued: 0,
        capacity: 4096,
    }
}

fn kubelet() -> Kubelet {
    Kubelet {
        running: true,
        config_path: Some("/var/lib/kubelet/config.yaml".into()),
        cluster_dns: vec![DNS_SERVICE.ip()],
        cluster_domain: Some("cluster.local".into()),
        resolv_conf: Some(HandedResolvConf {
            path: "/etc/resolv.conf".into(),
            set_by: text!("kubelet's default"),
            exists: true,
            contents: Some(resolv_conf(RESOLVER)),
        }),
        pod_logs_dir: None,
        problems: Vec::new(),
        flaw: None,
    }
}

fn kube_proxy() -> KubeProxy {
    KubeProxy {
        running: true,
        pod: Some("kube-system/kube-proxy".into()),
        mode: Some("iptables".into()),
        last_sync_seconds: Some(1.7e9),
        sync_failures: Some(0),
        uptime_seconds: Some(3600),
        complaints: Vec::new(),
        pod_ranges: vec![range("10.244.0.0/16")],
    }
}
