//! What the API knows of the probes' destination: its Service, ports and endpoints.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Pod, Service, ServicePort};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use kube::api::ListParams;
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::node::{DNS_NAMESPACES, DNS_SERVICES};
use tracer_model::record::{Dialled, Endpoint, LocalPolicy};
use tracer_model::text::{HostName, Quote, ServiceName, Text, list, text};

use super::cluster::Cluster;
use super::endpoints::{State, in_use};
use super::nodes::ClusterNode;
use crate::live::{Host, ServiceTarget};

#[derive(Default)]
pub struct Destination {
    pub service: Option<ServiceName>,
    pub ports: Vec<(Protocol, SocketAddr)>,
    /// Those that get traffic.
    pub endpoints: Vec<Endpoint>,
    /// The node that holds the address, as with a NodePort.
    pub entry_node: Option<HostName>,
    pub why_no_endpoints: Vec<Text>,
    pub local_policy: Option<LocalPolicy>,
    /// Set where the pods are to look a name up, or to fetch a page.
    pub dialled: Option<Box<Dialled>>,
    /// Those that a look-up goes to.
    pub dns_endpoints: Vec<Endpoint>,
    /// Of a Service with no address of its own.
    pub bare_ports: BTreeSet<(Protocol, u16)>,
}

impl Destination {
    pub fn all_endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.iter().chain(&self.dns_endpoints)
    }
}

/// One way to dial one of a Service's ports.
struct Frontend<'a> {
    protocol: Protocol,
    address: SocketAddr,
    port: &'a ServicePort,
}

impl Cluster {
    pub async fn dns_destination(&self) -> Result<Destination> {
        for namespace in DNS_NAMESPACES {
            for name in DNS_SERVICES {
                if let Some(service) = self.get(&self.within(namespace), name).await? {
                    let mut frontends = frontends(&service, &cluster_ips(&service));
                    frontends.retain(|frontend| frontend.address.port() == DNS_PORT);
                    return self.behind(&service, &frontends).await;
                }
            }
        }
        bail!("the cluster has no Service with a usual name for DNS, such as kube-system/kube-dns")
    }

    /// `namespace` is that of the pod that was named.
    pub async fn destination(
        &self,
        target: &ServiceTarget,
        namespace: Option<&str>,
        nodes: &[ClusterNode],
    ) -> Result<Destination> {
        let mut dialled = target.dialled();
        let found = match &target.host {
            Host::Address(address) => self.at_address(*address, target, nodes).await?,
            // The pods' own look-ups decide. This only tells which nodes should watch.
            Host::Name(_) => {
                let name = target.service_behind_the_name(namespace.or(Some("default")));
                let service = self
                    .service(name.as_deref().unwrap_or_default())
                    .await
                    .ok()
                    .flatten();
                match service {
                    Some(service) => self.of_service(&service, target).await.unwrap_or_default(),
                    None => Destination::default(),
                }
            }
            Host::Service(name) => {
                let service = self
                    .service_named(name, target.kubectl_name(), namespace)
                    .await?;
                if cluster_ips(&service).is_empty() {
                    let host = format!(
                        "{}.{}",
                        service.name_any(),
                        service.namespace().unwrap_or_default()
                    );
                    dialled = target.at(Host::Name(host.into())).dialled();
                }
                self.of_service(&service, target).await?
            }
        };
        // A headless or ExternalName Service has no rules to give a node its ports.
        if let Some(dialled) = dialled.as_mut().filter(|dialled| dialled.ports.is_empty()) {
            dialled.ports.extend(found.bare_ports.iter().copied());
        }
        Ok(Destination { dialled, ..found })
    }

    async fn of_service(&self, service: &Service, target: &ServiceTarget) -> Result<Destination> {
        let addresses = cluster_ips(service);
        if !addresses.is_empty() {
            return self
                .through(service, frontends(service, &addresses), target)
                .await;
        }
        // Its clients dial its pods themselves, so a frontend here only names a port and a family.
        let mut frontends = frontends(
            service,
            &[Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()],
        );
        frontends.retain(|frontend| frontend.is_meant_by(target));
        let found = self.behind(service, &frontends).await?;
        let ports = Vec::from_iter(
            found
                .endpoints
                .iter()
                .map(|one| (one.protocol, one.address)),
        );
        let known = if ports.is_empty() {
            &found.ports
        } else {
            &ports
        };
        let is_an_alias = service
            .spec
            .as_ref()
            .is_some_and(|spec| spec.external_name.is_some());
        Ok(Destination {
            bare_ports: known
                .iter()
                .map(|(protocol, address)| (*protocol, address.port()))
                .collect(),
            why_no_endpoints: Vec::from_iter(
                found
                    .why_no_endpoints
                    .iter()
                    .filter(|_| !is_an_alias)
                    .cloned(),
            ),
            local_policy: None,
            ports,
            ..found
        })
    }

    async fn at_address(
        &self,
        address: IpAddr,
        target: &ServiceTarget,
        nodes: &[ClusterNode],
    ) -> Result<Destination> {
        let node = nodes.iter().find(|node| node.addresses.contains(&address));
        let entry_node = node.map(|node| node.name.clone());
        let frontends_of = |service| frontends_at(service, address, node.is_some());
        let is_it = |service: Service| {
            let frontends = frontends_at(&service, address, node.is_some());
            let is_open = frontends
                .iter()
                .any(|frontend| frontend.is_meant_by(target));
            // A node's address alone names no Service.
            (is_open && (node.is_none() || target.exact_port().is_some())).then_some(service)
        };
        let all = ListParams::default();
        let services = self.list(&self.all(), all, is_it).await?;
        if let Some(service) = services.iter().flatten().next() {
            let mut found = self.through(service, frontends_of(service), target).await?;
            if let Some(policy) = &mut found.local_policy {
                policy.entry_node.clone_from(&entry_node);
            }
            return Ok(Destination {
                entry_node,
                ..found
            });
        }
        let (protocol, port) = target.exact_port().with_context(|| {
            format!(
                "no Service has {address}, so its ports are not known; add one, as in {}",
                SocketAddr::new(address, 80)
            )
        })?;
        let address = SocketAddr::new(address, port);
        let endpoints = match entry_node {
            Some(_) => Vec::new(),
            None => self.pods_at(protocol, address).await?,
        };
        Ok(Destination {
            ports: vec![(protocol, address)],
            endpoints,
            entry_node,
            ..Destination::default()
        })
    }

    async fn pods_at(&self, protocol: Protocol, address: SocketAddr) -> Result<Vec<Endpoint>> {
        let filter = format!("status.podIP={},status.phase=Running", address.ip());
        let keep = |pod: Pod| Endpoint {
            protocol,
            address,
            pod: pod
                .namespace()
                .map(|of| format!("{of}/{}", pod.name_any()).into()),
            node: pod.spec.and_then(|spec| spec.node_name).map(Into::into),
        };
        let filter = ListParams::default().fields(&filter);
        self.list(&self.all(), filter, keep).await
    }

    async fn through(
        &self,
        service: &Service,
        frontends: Vec<Frontend<'_>>,
        target: &ServiceTarget,
    ) -> Result<Destination> {
        let (meant, others): (Vec<_>, Vec<_>) = frontends
            .into_iter()
            .partition(|frontend| frontend.is_meant_by(target));
        let spelled =
            |frontend: &Frontend| text!("{}/{}", frontend.address.port(), frontend.protocol);
        ensure!(
            !meant.is_empty(),
            "that Service has no such TCP or UDP port; it has {}",
            list(others.iter().map(spelled))
        );
        self.behind(service, &meant).await
    }

    async fn behind(&self, service: &Service, frontends: &[Frontend<'_>]) -> Result<Destination> {
        let (namespace, name) = (service.namespace().unwrap_or_default(), service.name_any());
        let (slices, its_own) = (
            self.within::<EndpointSlice>(&namespace),
            ListParams::default().labels(&format!("kubernetes.io/service-name={name}")),
        );
        let slices = self.list(&slices, its_own, |slice| slice).await?;
        let used_through = |frontend: &Frontend| {
            let listed = Vec::from_iter(slices.iter().flat_map(|slice| frontend.endpoints(slice)));
            in_use(&listed, frontend.local_policy(service).is_some())
        };
        let mut endpoints = Vec::from_iter(frontends.iter().flat_map(used_through));
        endpoints.sort_by_key(|one| (one.address, one.protocol));
        endpoints.dedup();
        let why_no_endpoints = match endpoints.is_empty() {
            true => self.why_no_endpoints(service).await,
            false => Ok(Vec::new()),
        };
        let nodes = BTreeSet::from_iter(endpoints.iter().filter_map(|one| one.node.clone()));
        let field = frontends
            .iter()
            .find_map(|frontend| frontend.local_policy(service));
        let local_policy = field
            .filter(|_| !nodes.is_empty())
            .map(|field| LocalPolicy {
                service: format!("{namespace}/{name}").into(),
                field: field.into(),
                addresses: frontends
                    .iter()
                    .map(|frontend| frontend.address.ip())
                    .collect(),
                entry_node: None,
                nodes,
            });
        Ok(Destination {
            service: Some(format!("{namespace}/{name}").into()),
            local_policy,
            ports: frontends
                .iter()
                .map(|it| (it.protocol, it.address))
                .collect(),
            endpoints,
            entry_node: None,
            why_no_endpoints: why_no_endpoints
                .unwrap_or_else(|error| vec![text!("Why is not known: {}.", Quote::of(error))]),
            ..Destination::default()
        })
    }
}

impl<'a> Frontend<'a> {
    /// SCTP is not probed.
    fn new(port: &'a ServicePort, address: IpAddr, number: i32) -> Option<Self> {
        let protocol = match port.protocol.as_deref().unwrap_or("TCP") {
            "TCP" => Protocol::Tcp,
            "UDP" => Protocol::Udp,
            _ => return None,
        };
        Some(Self {
            protocol,
            address: SocketAddr::new(address, number.try_into().ok()?),
            port,
        })
    }

    fn is_meant_by(&self, target: &ServiceTarget) -> bool {
        let (number, name) = (self.address.port(), self.port.name.as_deref());
        match (&target.host, target.exact_port()) {
            (Host::Address(_), Some(exact)) => exact == (self.protocol, number),
            _ => target.includes(self.protocol, number, name),
        }
    }

    /// The field that keeps its traffic on one node. None does for a load balancer's address,
    /// when that is dialled from inside the cluster.
    fn local_policy(&self, service: &Service) -> Option<&'static str> {
        let spec = service.spec.as_ref()?;
        let (field, policy) = if cluster_ips(service).contains(&self.address.ip()) {
            ("internalTrafficPolicy", &spec.internal_traffic_policy)
        } else if self.port.node_port == Some(self.address.port().into()) {
            ("externalTrafficPolicy", &spec.external_traffic_policy)
        } else {
            return None;
        };
        (policy.as_deref() == Some("Local")).then_some(field)
    }

    fn endpoints(&self, slice: &EndpointSlice) -> Vec<(Endpoint, State)> {
        let own_name = self.port.name.as_deref().unwrap_or_default();
        let mut ports = slice.ports.iter().flatten();
        let port = ports.find(|port| port.name.as_deref().unwrap_or_default() == own_name);
        let endpoint = |listed: &k8s_openapi::api::discovery::v1::Endpoint| {
            let address: IpAddr = listed.addresses.first()?.parse().ok()?;
            let state = State::of(listed.conditions.as_ref())?;
            let pod = listed.target_ref.clone();
            let endpoint = Endpoint {
                protocol: self.protocol,
                address: SocketAddr::new(address, port?.port?.try_into().ok()?),
                pod: pod.and_then(|pod| Some(format!("{}/{}", pod.namespace?, pod.name?).into())),
                node: listed.node_name.as_deref().map(Into::into),
            };
            (address.is_ipv4() == self.address.is_ipv4()).then_some((endpoint, state))
        };
        slice.endpoints.iter().filter_map(endpoint).collect()
    }
}

fn cluster_ips(service: &Service) -> Vec<IpAddr> {
    let listed = service.spec.iter().flat_map(|spec| &spec.cluster_ips);
    listed.flatten().flat_map(|text| text.parse()).collect()
}

fn ports(service: &Service) -> impl Iterator<Item = &ServicePort> {
    service.spec.iter().flat_map(|spec| &spec.ports).flatten()
}

fn frontends<'a>(service: &'a Service, addresses: &[IpAddr]) -> Vec<Frontend<'a>> {
    let at =
        |&address| ports(service).filter_map(move |port| Frontend::new(port, address, port.port));
    addresses.iter().flat_map(at).collect()
}

fn frontends_at(service: &Service, address: IpAddr, is_a_nodes: bool) -> Vec<Frontend<'_>> {
    let external = service.spec.iter().flat_map(|spec| &spec.external_ips);
    let balancers = service.status.iter().flat_map(|it| &it.load_balancer);
    let ingress = balancers.flat_map(|it| &it.ingress).flatten();
    let outer = external.flatten().chain(ingress.flat_map(|it| &it.ip));
    let mut own = cluster_ips(service);
    own.extend(outer.flat_map(|text| text.parse::<IpAddr>()));
    own.retain(|one| *one == address);
    own.dedup();
    let node_ports = ports(service).filter(|_| is_a_nodes);
    let node_ports = node_ports.filter_map(|port| Frontend::new(port, address, port.node_port?));
    frontends(service, &own)
        .into_iter()
        .chain(node_ports)
        .collect()
}
