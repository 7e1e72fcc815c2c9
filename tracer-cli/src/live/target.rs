//! The TARGET of `nettrace service`.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use anyhow::{Result, anyhow, bail, ensure};
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::netfilter::{Interest, ServicePort};
use tracer_model::node::Node;
use tracer_model::text::{ServiceName, Text, list, text};

#[derive(Clone, Debug, PartialEq)]
pub struct ServiceTarget {
    pub host: Host,
    port: Option<Port>,
    protocol: Option<Protocol>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Host {
    Address(IpAddr),
    Service(ServiceName),
}

#[derive(Clone, Debug, PartialEq)]
enum Port {
    Number(u16),
    Name(String),
}

#[derive(Default)]
pub struct Resolved {
    pub ports: Vec<(Protocol, SocketAddr)>,
    pub note: Option<Text>,
}

impl FromStr for ServiceTarget {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let suffixed = text.rsplit_once('/').and_then(|(rest, suffix)| {
            let protocol = [Protocol::Udp, Protocol::Tcp]
                .into_iter()
                .find(|one| suffix.eq_ignore_ascii_case(&one.to_string()))?;
            Some(Self {
                protocol: Some(protocol),
                ..Self::bare(rest).ok()?
            })
        });
        suffixed.map_or_else(|| Self::bare(text), Ok)
    }
}

impl ServiceTarget {
    fn bare(text: &str) -> Result<Self> {
        let address = |text: &str| {
            text.strip_prefix('[')
                .and_then(|inner| inner.strip_suffix(']'))
                .unwrap_or(text)
                .parse::<IpAddr>()
                .ok()
        };
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port))
                if address(text).is_none() && (!host.contains(':') || host.starts_with('[')) =>
            {
                (host, Some(port))
            }
            _ => (text, None),
        };
        let is_label = |part: &str| {
            !part.is_empty()
                && part
                    .chars()
                    .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
        };
        let host = match (address(host), host.split_once('/')) {
            (Some(address), _) => Host::Address(address.to_canonical()),
            (None, Some((namespace, name))) if is_label(namespace) && is_label(name) => {
                Host::Service(host.into())
            }
            _ => bail!(
                "it is not an address or a Service; give IP, IP:PORT, [IPv6]:PORT (each with /udp if wanted) or namespace/name[:port]"
            ),
        };
        if let Host::Address(address) = host {
            ensure!(
                !address.is_unspecified() && !address.is_multicast(),
                "{address} is not one host; give a Service's or a server's address"
            );
        }
        let port = port.map(|port| match (port.parse(), &host) {
            (Ok(number @ 1..), _) => Ok(Port::Number(number)),
            (_, Host::Service(_)) if is_label(port) && port.contains(char::is_alphabetic) => {
                Ok(Port::Name(port.to_owned()))
            }
            _ => Err(anyhow!(
                "its port is not valid; give a number from 1 to 65535"
            )),
        });
        Ok(Self {
            host,
            port: port.transpose()?,
            protocol: None,
        })
    }

    /// The same target, now that DNS has given the Service's address.
    pub(super) fn at(&self, address: IpAddr) -> Self {
        Self {
            host: Host::Address(address),
            ..self.clone()
        }
    }

    /// Whether one of the Service's ports is among those meant.
    pub fn includes(&self, protocol: Protocol, number: u16, name: Option<&str>) -> bool {
        self.protocol.is_none_or(|wanted| wanted == protocol)
            && match &self.port {
                Some(Port::Number(wanted)) => number == *wanted,
                Some(Port::Name(wanted)) => name == Some(wanted),
                None => true,
            }
    }

    /// The port, if it was given as a number. That means TCP unless it says otherwise.
    pub fn exact_port(&self) -> Option<(Protocol, u16)> {
        let Some(Port::Number(number)) = self.port else {
            return None;
        };
        Some((self.protocol.unwrap_or(Protocol::Tcp), number))
    }

    pub fn interest(&self) -> Interest {
        match &self.host {
            Host::Address(address) => Interest {
                addresses: vec![*address],
                node_ports: self
                    .exact_port()
                    .map(|(_, port)| port)
                    .into_iter()
                    .collect(),
                ..Interest::default()
            },
            Host::Service(name) => Interest {
                name: Some(name.clone()),
                ..Interest::default()
            },
        }
    }

    /// The ports to probe, from the node's rules.
    pub(super) fn resolve(&self, node: &Node) -> Result<Resolved> {
        let is_its = |port: &&ServicePort| match &self.host {
            Host::Address(address) => port.address.ip() == *address,
            Host::Service(name) => port.name.as_ref() == Some(name) && port.is_cluster_ip,
        };
        let own: Vec<_> = node.services().ports.iter().filter(is_its).collect();
        let is_wanted = |port: &&&ServicePort| {
            self.includes(
                port.protocol,
                port.address.port(),
                port.port_name.as_deref(),
            )
        };
        let wanted = own.iter().filter(is_wanted);
        let (sctp, usable): (Vec<_>, Vec<_>) = wanted
            .map(|port| (port.protocol, port.address))
            .partition(|(protocol, _)| *protocol == Protocol::Sctp);
        let note = (!sctp.is_empty()).then(|| text!("Its SCTP ports were not probed."));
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
            (Host::Service(name), _, None) if node.services().mode.is_none() => {
                bail!(
                    "this node has no Service rules to look {name} up in; give its ClusterIP and port, or run `nettrace dns`"
                )
            }
            (Host::Service(name), _, None) => bail!(
                "this node's rules name no Service {name}; check the name, or give its ClusterIP and port"
            ),
        };
        Ok(Resolved { ports, note })
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_is_parsed_or_refused_in_one_line() {
        let pieces = [
            "10.96.0.20",
            "fd00::1",
            "[",
            "]",
            ":",
            "/",
            "udp",
            "tcp",
            "80",
            "65536",
            "-",
            "web",
            "%",
            "é",
            " ",
            "\0",
        ];
        let mut random = fastrand::Rng::with_seed(6);
        let parsed = (0..50_000).filter(|_| {
            let text: String = (0..random.usize(..7))
                .filter_map(|_| random.choice(pieces))
                .collect();
            let outcome = text.parse::<ServiceTarget>();
            outcome
                .inspect_err(|error| assert_eq!(error.to_string().lines().count(), 1, "{text:?}"))
                .is_ok()
        });
        assert!(parsed.count() > 0);
    }

    #[test]
    fn every_form_of_the_contract_parses() {
        let at = |address: &str| Host::Address(address.parse().unwrap());
        let named = |name: &str| Host::Service(name.into());
        let cases = [
            ("10.96.0.20", at("10.96.0.20"), None, None),
            (
                "10.96.0.20:80",
                at("10.96.0.20"),
                Some(Port::Number(80)),
                None,
            ),
            (
                "10.96.0.10/udp",
                at("10.96.0.10"),
                None,
                Some(Protocol::Udp),
            ),
            ("fd00::10:53", at("fd00::10:53"), None, None),
            ("[fd00::10]", at("fd00::10"), None, None),
            (
                "[fd00::10]:53/UDP",
                at("fd00::10"),
                Some(Port::Number(53)),
                Some(Protocol::Udp),
            ),
            (
                "default/web:http",
                named("default/web"),
                Some(Port::Name("http".to_owned())),
                None,
            ),
            ("default/udp", named("default/udp"), None, None),
            (
                "default/dns:53/udp",
                named("default/dns"),
                Some(Port::Number(53)),
                Some(Protocol::Udp),
            ),
        ];
        for (text, host, port, protocol) in cases {
            assert_eq!(
                text.parse::<ServiceTarget>().unwrap(),
                ServiceTarget {
                    host,
                    port,
                    protocol
                },
                "{text}"
            );
        }
    }

    #[test]
    fn anything_else_is_refused() {
        let texts = [
            "",
            "web",
            "10.96.0.300",
            "10.96.0.1:0",
            "10.96.0.1:70000",
            "10.96.0.1:http",
            "10.96.0.0/16",
            "a/b/c",
            "0.0.0.0:80",
            "[::1]:",
        ];
        for text in texts {
            assert!(text.parse::<ServiceTarget>().is_err(), "{text}");
        }
    }
}
