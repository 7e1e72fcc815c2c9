//! What the API knows of the probes' destination: its Service, ports and endpoints.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{self as core, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::node::{DNS_NAMESPACES, DNS_SERVICES};
use tracer_model::record::{Dialled, Endpoint, LocalPolicy};
use tracer_model::text::{HostName, ServiceName, list, text};

use super::clock::ApiTime;
use super::cluster::Cluster;
use super::nodes::ClusterNode;
use super::services::read;
use crate::fleet::intent::{Port, Service};
use crate::live::{Host, ServiceTarget};

#[derive(Default)]
pub struct Destination {
    pub service: Option<ServiceName>,
    pub ports: Vec<(Protocol, SocketAddr)>,
    /// Those that get traffic.
    pub endpoints: Vec<Endpoint>,
    /// The node that holds the address, as with a NodePort.
    pub entry_node: Option<HostName>,
    /// Those of the Service's own that are meant, however they are dialled.
    pub service_ports: BTreeSet<(Protocol, u16)>,
    pub local_policy: Option<LocalPolicy>,
    /// It has NodePorts, a load balancer or external IPs.
    pub has_outer_addresses: bool,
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
    address: SocketAddr,
    port: &'a Port,
}

impl Cluster {
    pub async fn dns_destination(&self) -> Result<Destination> {
        for namespace in DNS_NAMESPACES {
            for name in DNS_SERVICES {
                if let Some(service) = self.get(&self.within(namespace), name).await? {
                    let service = self.with_its_backends(&service, ApiTime::default()).await?;
                    let mut frontends = at_its_cluster_ips(&service);
                    frontends.retain(|frontend| frontend.address.port() == DNS_PORT);
                    return Ok(Destination::behind(&service, &frontends));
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
                let Service {
                    name, cluster_ips, ..
                } = read(&service, ApiTime::default());
                if cluster_ips.is_empty() {
                    dialled = target.at(Host::Name(name.as_a_host())).dialled();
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

    async fn of_service(
        &self,
        service: &core::Service,
        target: &ServiceTarget,
    ) -> Result<Destination> {
        if !read(service, ApiTime::default()).cluster_ips.is_empty() {
            return self.through(service, at_its_cluster_ips, target).await;
        }
        let service = &self.with_its_backends(service, ApiTime::default()).await?;
        // Its clients dial its pods themselves, so a frontend here only names a port and a family.
        let mut frontends = frontends(
            service,
            &[Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()],
        );
        frontends.retain(|frontend| frontend.is_meant_by(target));
        let found = Destination::behind(service, &frontends);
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

        Ok(Destination {
            bare_ports: known
                .iter()
                .map(|(protocol, address)| (*protocol, address.port()))
                .collect(),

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
        let is_it = |service: core::Service| {
            let outline = read(&service, ApiTime::default());
            let frontends = frontends_at(&outline, address, node.is_some());
            let is_open = frontends
                .iter()
                .any(|frontend| frontend.is_meant_by(target));
            // A node's address alone names no Service.
            (is_open && (node.is_none() || target.exact_port().is_some())).then_some(service)
        };
        let all = ListParams::default();
        let services = self.list(&self.all(), all, is_it).await?;
        if let Some(service) = services.iter().flatten().next() {
            let found = self.through(
                service,
                |it| frontends_at(it, address, node.is_some()),
                target,
            );
            let mut found = found.await?;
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
        service: &core::Service,
        frontends_of: impl Fn(&Service) -> Vec<Frontend>,
        target: &ServiceTarget,
    ) -> Result<Destination> {
        let service = self.with_its_backends(service, ApiTime::default()).await?;
        let (meant, others): (Vec<_>, Vec<_>) =
            (frontends_of(&service).into_iter()).partition(|frontend| frontend.is_meant_by(target));
        let spelled =
            |frontend: &Frontend| text!("{}/{}", frontend.address.port(), frontend.port.protocol);
        ensure!(
            !meant.is_empty(),
            "that Service has no such TCP or UDP port; it has {}",
            list(others.iter().map(spelled))
        );
        Ok(Destination::behind(&service, &meant))
    }
}

impl Destination {
    fn behind(service: &Service, frontends: &[Frontend]) -> Self {
        let used = frontends.iter().flat_map(|frontend| {
            (frontend.port).in_use(
                frontend.address.ip(),
                frontend.local_policy(service).is_some(),
            )
        });
        let mut endpoints = Vec::from_iter(used.cloned());
        endpoints.sort_by_key(|one| (one.address, one.protocol));
        endpoints.dedup();
        let nodes = BTreeSet::from_iter(endpoints.iter().filter_map(|one| one.node.clone()));
        let field = frontends
            .iter()
            .find_map(|frontend| frontend.local_policy(service));
        let local_policy = field
            .filter(|_| !nodes.is_empty())
            .map(|field| LocalPolicy {
                service: service.name.clone(),
                field: field.into(),
                addresses: frontends
                    .iter()
                    .map(|frontend| frontend.address.ip())
                    .collect(),
                entry_node: None,
                nodes,
            });
        Self {
            service: Some(service.name.clone()),
            has_outer_addresses: !service.outer_addresses.is_empty()
                || frontends
                    .iter()
                    .any(|frontend| frontend.port.node_port.is_some()),
            local_policy,
            ports: frontends
                .iter()
                .map(|it| (it.port.protocol, it.address))
                .collect(),
            service_ports: frontends
                .iter()
                .map(|it| (it.port.protocol, it.port.number))
                .collect(),
            endpoints,
            ..Self::default()
        }
    }
}

impl Frontend<'_> {
    fn is_meant_by(&self, target: &ServiceTarget) -> bool {
        let (number, name) = (self.address.port(), self.port.name.as_deref());
        match (&target.host, target.exact_port()) {
            (Host::Address(_), Some(exact)) => exact == (self.port.protocol, number),
            _ => target.includes(self.port.protocol, number, name),
        }
    }

    /// The field that keeps its traffic on one node. None does for a load balancer's address,
    /// when that is dialled from inside the cluster.
    fn local_policy(&self, service: &Service) -> Option<&'static str> {
        if service.cluster_ips.contains(&self.address.ip()) {
            return service.is_internal_local.then_some("internalTrafficPolicy");
        }
        (service.is_external_local && self.port.node_port == Some(self.address.port()))
            .then_some("externalTrafficPolicy")
    }
}

fn frontends<'a>(service: &'a Service, addresses: &[IpAddr]) -> Vec<Frontend<'a>> {
    let at = |&address| {
        let ports = service.plain_ports();
        ports.map(move |port| Frontend {
            address: SocketAddr::new(address, port.number),
            port,
        })
    };
    addresses.iter().flat_map(at).collect()
}

fn at_its_cluster_ips(service: &Service) -> Vec<Frontend<'_>> {
    frontends(service, &service.cluster_ips)
}

fn frontends_at(service: &Service, address: IpAddr, is_a_nodes: bool) -> Vec<Frontend<'_>> {
    let mut own = service.cluster_ips.iter().chain(&service.outer_addresses);
    let own = own.find(|one| **one == address).copied();
    let node_ports = service.plain_ports().filter(|_| is_a_nodes);
    let node_ports = node_ports.filter_map(|port| {
        Some(Frontend {
            address: SocketAddr::new(address, port.node_port?),
            port,
        })
    });
    frontends(service, own.as_slice())
        .into_iter()
        .chain(node_ports)
        .collect()
}
