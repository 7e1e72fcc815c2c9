//! Gives the maps' Services the names that only the agent has.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::netfilter::ServicePort;
use tracer_model::node::Node;
use tracer_model::text::ServiceName;

use super::balancer::Entry;

/// api/v1/models/service_spec.go@044b88c8 and frontend_address.go@005d3ed3.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Listed {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Spec {
    frontend_address: Frontend,
    flags: Flags,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Frontend {
    ip: String,
    port: u16,
    protocol: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Flags {
    r#type: String,
    name: String,
    namespace: String,
}

impl Spec {
    fn address(&self) -> Option<SocketAddr> {
        let ip: IpAddr = self.frontend_address.ip.parse().ok()?;
        Some((ip, self.frontend_address.port).into())
    }

    fn protocol(&self) -> Option<Protocol> {
        match &*self.frontend_address.protocol.to_ascii_uppercase() {
            "TCP" => Some(Protocol::Tcp),
            "UDP" => Some(Protocol::Udp),
            "SCTP" => Some(Protocol::Sctp),
            _ => None,
        }
    }

    /// A hostPort's is made up from its pod's.
    fn name(&self) -> Option<ServiceName> {
        let Flags {
            r#type,
            name,
            namespace,
        } = &self.flags;
        (r#type != "HostPort" && !name.is_empty()).then(|| format!("{namespace}/{name}").into())
    }
}

/// The maps' ports, and those of the ClusterIPs that only the agent has.
pub fn name(
    entries: Vec<Entry>,
    listed: Vec<Listed>,
    node: &Node,
) -> (Vec<ServicePort>, Vec<ServicePort>) {
    let specs = || {
        listed
            .iter()
            .filter_map(|one| Some((one.spec.address()?, &one.spec)))
    };
    let by_address: HashMap<_, _> = specs().collect();
    let written: HashSet<_> = entries.iter().map(|entry| entry.address).collect();
    let mut ports = Vec::new();
    for entry in &entries {
        let spec = by_address.get(&entry.address);
        let meant = || {
            spec.and_then(|spec| spec.protocol())
                .unwrap_or_else(|| guess_protocol(entry, node))
        };
        let protocols = entry
            .protocol
            .map_or(vec![Protocol::Tcp, Protocol::Udp], |own| vec![own]);
        ports.extend(protocols.into_iter().map(|protocol| ServicePort {
            name: spec.and_then(|spec| spec.name()),
            port_name: None,
            protocol,
            is_implied: entry.protocol.is_none()
                && entry.address.port() != DNS_PORT
                && protocol != meant(),
            address: entry.address,
            is_cluster_ip: entry.is_cluster_ip,
            endpoints: entry.backends.clone(),
            refusal: entry.refusal,
        }));
    }
    let unwritten = specs()
        .filter(|(address, spec)| spec.flags.r#type == "ClusterIP" && !written.contains(address));
    let unwritten = unwritten.map(|(address, spec)| ServicePort {
        name: spec.name(),
        port_name: None,
        protocol: spec.protocol().unwrap_or(Protocol::Tcp),
        is_implied: false,
        address,
        is_cluster_ip: true,
        endpoints: Vec::new(),
        refusal: None,
    });
    (ports, unwritten.collect())
}

/// TCP, unless a backend on this node listens for UDP alone.
fn guess_protocol(entry: &Entry, node: &Node) -> Protocol {
    let listens = |protocol| {
        (entry.backends.iter()).any(|backend| {
            node.pod_at(backend.ip())
                .is_some_and(|pod| pod.socket_for(protocol, *backend).is_some())
        })
    };
    match listens(Protocol::Udp) && !listens(Protocol::Tcp) {
        true => Protocol::Udp,
        false => Protocol::Tcp,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entry(address: &str, protocol: Option<Protocol>) -> Entry {
        Entry {
            address: address.parse().unwrap(),
            protocol,
            is_cluster_ip: true,
            backends: Vec::new(),
            refusal: None,
        }
    }

    fn listed(kind: &str, ip: &str, port: u16, protocol: &str) -> Listed {
        let spec = json!({
            "frontend-address": {"ip": ip, "port": port, "protocol": protocol},
            "flags": {"type": kind, "name": "cart", "namespace": "shop"},
        });
        serde_json::from_value(json!({"spec": spec})).unwrap()
    }

    #[test]
    fn without_a_protocol_in_the_key_only_one_is_taken_to_be_meant() {
        let entries = ["10.96.0.1:80", "10.96.0.2:8125", "10.96.0.10:53"].map(|it| entry(it, None));
        let agents = vec![listed("ClusterIP", "10.96.0.2", 8125, "UDP")];
        let (ports, _) = name(entries.into(), agents, &Node::default());
        let meant = ports.iter().filter(|port| !port.is_implied);
        let meant: Vec<_> = meant
            .map(|port| format!("{}/{}", port.address.port(), port.protocol))
            .collect();
        assert_eq!(meant, ["80/tcp", "8125/udp", "53/tcp", "53/udp"]);
    }

    #[test]
    fn only_a_cluster_ip_can_be_unwritten_and_a_host_port_has_no_name() {
        let agents = vec![
            listed("ClusterIP", "10.96.0.1", 80, "TCP"),
            listed("NodePort", "0.0.0.0", 30080, "TCP"),
            listed("HostPort", "192.0.2.1", 8080, "TCP"),
        ];
        let entries = vec![entry("192.0.2.1:8080", Some(Protocol::Tcp))];
        let (ports, unwritten) = name(entries, agents, &Node::default());
        assert_eq!(ports[0].name, None);
        let names: Vec<_> = unwritten.iter().map(|port| port.name.as_deref()).collect();
        assert_eq!(names, [Some("shop/cart")]);
    }
}
