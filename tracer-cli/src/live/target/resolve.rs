//! A target's ports and addresses, from the node's own rules.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, bail, ensure};
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::netfilter::ServicePort;
use tracer_model::node::Node;
use tracer_model::text::{ServiceName, Text, list, nearest, text};

use super::{Host, Port, ServiceTarget};

#[derive(Default)]
pub struct Resolved {
    pub ports: Vec<(Protocol, SocketAddr)>,
    pub note: Option<Text>,
}

impl ServiceTarget {
    /// Settles which Service `svc/NAME` is. `namespace` is that of the pod that was named.
    pub fn in_its_namespace(&self, node: &Node, namespace: Option<&str>) -> Result<Self> {
        let (Some(name), Host::Service(typed)) = (self.kubectl_name(), &self.host) else {
            return Ok(self.clone());
        };
        let known = node.service_names();
        let usual = ServiceName::from(format!("{}/{name}", namespace.unwrap_or("default")));
        let namesakes = known
            .iter()
            .filter(|one| one.split('/').nth(1) == Some(name));
        let service = match &namesakes.collect::<Vec<_>>()[..] {
            _ if known.contains(typed) => typed,
            _ if namespace.is_some() || known.contains(&usual) => &usual,
            [] => &usual,
            [only] => only,
            several => bail!("{typed} could be {}; give namespace/name", list(several)),
        };
        Ok(self.at(Host::Service(service.clone())))
    }

    /// The ports to probe, from the node's rules.
    pub fn resolve(&self, node: &Node) -> Result<Resolved> {
        let is_its = |port: &&ServicePort| match &self.host {
            Host::Address(address) => port.address.ip() == *address,
            Host::Service(name) => port.name.as_ref() == Some(name) && port.is_cluster_ip,
            Host::Name(_) => false,
        };
        let unwritten = node
            .ebpf_datapath
            .iter()
            .flat_map(|datapath| &datapath.unwritten_ports);
        let own: Vec<_> = node
            .services()
            .ports
            .iter()
            .chain(unwritten)
            .filter(is_its)
            .collect();
        let is_wanted = |port: &&&ServicePort| {
            self.includes(
                port.protocol,
                port.address.port(),
                port.port_name.as_deref(),
            ) && (!port.is_implied || self.protocol.is_some())
        };
        let wanted = own.iter().filter(is_wanted);
        let (sctp, usable): (Vec<_>, Vec<_>) = wanted
            .map(|port| (port.protocol, port.address))
            .partition(|(protocol, _)| *protocol == Protocol::Sctp);
        let is_a_guess = self.protocol.is_none() && own.iter().any(|port| port.is_implied);
        let note = (!sctp.is_empty()).then(|| text!("Its SCTP ports were not probed.")).or(is_a_guess.then(|| {
            text!("This Cilium does not record a port's protocol; add /tcp or /udp to the port to choose one.")
        }));
        let protocol = self.protocol.unwrap_or(Protocol::Tcp);
        let ports = match (&self.host, &self.port, own.first()) {
            // An address with a port means TCP unless it says otherwise.
            (Host::Address(address), Some(Port::Number(port)), _) => {
                vec![(protocol, SocketAddr::new(*address, *port))]
            }
            _ if !usable.is_empty() => usable,
            (Host::Service(_), Some(Port::Number(port)), Some(any)) => {
                vec![(protocol, SocketAddr::new(any.address.ip(), *port))]
            }
            (_, _, Some(_)) => bail!(
                "that Service has no such TCP or UDP port; give one of {}",
                list(
                    own.iter()
                        .map(|port| text!("{}/{}", port.address.port(), port.protocol))
                )
            ),
            (Host::Address(address), _, None) => return guess_port(node, *address, self.protocol),
            (Host::Service(name), _, None) if !node.services().are_known() => {
                bail!(
                    "this node has no Service rules to look {name} up in; give its ClusterIP and port, or run `nettrace dns`"
                )
            }
            (Host::Service(name), _, None) => bail!(
                "this node's rules name no Service {name}; {}",
                nearest_service(node, name).map_or(
                    "check the name, or give its ClusterIP and port".to_owned(),
                    |nearest| format!("the nearest is {nearest}")
                )
            ),
            (Host::Name(name), _, None) => bail!(
                "{name} is no Service that this node's rules name, and nothing may be sent to look it up; give its address and port"
            ),
        };
        Ok(Resolved { ports, note })
    }
}

fn nearest_service<'a>(node: &'a Node, typed: &str) -> Option<&'a ServiceName> {
    let names = node.service_names();
    let is_a_namesake = |one: &&ServiceName| one.split('/').nth(1) == typed.split('/').nth(1);
    (names.iter().copied().find(is_a_namesake))
        .or_else(|| nearest(typed, names, |name| name.to_string()))
}

/// A Service with no rules has no known ports either, and is just what needs diagnosing.
fn guess_port(node: &Node, address: IpAddr, protocol: Option<Protocol>) -> Result<Resolved> {
    let is_in_range = node.service_ranges().any(|range| range.contains(&address))
        || node.apparent_service_range(address).is_some();
    ensure!(
        is_in_range && !node.is_pod_address(address) && !node.host.owns(address),
        "{address} is not a Service that this node has rules for, so its ports are not known; add one, as in {}",
        SocketAddr::new(address, 80)
    );
    let is_dns = node.kubelet_dns().contains(&address)
        || node
            .pods_nameservers()
            .any(|nameserver| nameserver == address);
    let (usual, port) = if is_dns {
        (Protocol::Udp, DNS_PORT)
    } else {
        (Protocol::Tcp, 80)
    };
    let protocol = protocol.unwrap_or(usual);
    let note = text!(
        "This node knows no ports for {address}, so {port}/{protocol} was tried; give IP:PORT for another."
    );
    Ok(Resolved {
        ports: vec![(protocol, SocketAddr::new(address, port))],
        note: Some(note),
    })
}
