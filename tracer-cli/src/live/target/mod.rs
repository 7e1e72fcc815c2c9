//! The TARGET of `nettrace service`.

mod resolve;

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, bail, ensure};
pub use resolve::Resolved;
use tracer_model::net::Protocol;
use tracer_model::netfilter::Interest;
use tracer_model::record::{self, Dialled, Page};
use tracer_model::text::{DnsName, ServiceName};
use tracer_node::probe::check_name;
use url::Url;

/// How kubectl spells a Service's kind.
const KINDS: [&str; 3] = ["svc", "service", "services"];

#[derive(Clone, Debug, PartialEq)]
pub struct ServiceTarget {
    pub host: Host,
    port: Option<Port>,
    protocol: Option<Protocol>,
    page: Option<Page>,
    /// It is sent, and never recorded.
    pub query_string: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Host {
    Address(IpAddr),
    Service(ServiceName),
    /// For the pod to look up.
    Name(DnsName),
}

#[derive(Clone, Debug, PartialEq)]
enum Port {
    Number(u16),
    Name(String),
}

impl ServiceTarget {
    /// An error repeats what was typed, but for any credentials and query string.
    pub fn parse(typed: &str) -> Result<Self> {
        let before_the_query = typed.split(['?', '#']).next().unwrap_or_default();
        let shown = match typed.rsplit_once('@') {
            Some((_, rest)) => format!("…@{}", rest.split(['?', '#']).next().unwrap_or_default()),
            None => before_the_query.to_owned(),
        };
        let text = typed.trim();
        let parsed = match text.contains("://") {
            true => Self::url(text),
            false => Self::with_any_protocol(text),
        };
        parsed.with_context(|| format!("cannot use '{shown}'"))
    }

    fn url(text: &str) -> Result<Self> {
        let url = Url::parse(text).context("it is not a valid URL")?;
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "only http:// and https:// URLs are fetched; for anything else give HOST:PORT"
        );
        let (host, port) =
            (url.host_str().zip(url.port_or_known_default())).context("it has no host")?;
        Ok(Self {
            page: Some(Page {
                is_tls: url.scheme() == "https",
                path: url.path().into(),
            }),
            query_string: url.query().map(str::to_owned),
            ..Self::bare(&format!("{host}:{port}"))?
        })
    }

    fn with_any_protocol(text: &str) -> Result<Self> {
        let suffixed = text.rsplit_once('/').and_then(|(rest, suffix)| {
            let protocol = [Protocol::Udp, Protocol::Tcp]
                .into_iter()
                .find(|one| suffix.eq_ignore_ascii_case(&one.to_string()))?;
            // `default/udp` is a Service of that name.
            let rest = Self::bare(rest).ok();
            Some(Self {
                protocol: Some(protocol),
                ..rest.filter(|it| !matches!(it.host, Host::Name(_)) || it.port.is_some())?
            })
        });
        suffixed.map_or_else(|| Self::bare(text), Ok)
    }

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
            (None, Some((kind, name)))
                if KINDS.contains(&kind)
                    && let Some((name, namespace)) = name.split_once('.')
                    && is_label(name)
                    && is_label(namespace) =>
            {
                Host::Service(format!("{namespace}/{name}").into())
            }
            (None, None) if is_a_hostname(host) => Host::Name(host.to_ascii_lowercase().into()),
            _ => bail!(
                "it is not an address, a name or a Service; give an http:// or https:// URL, \
                 HOST[:PORT], [IPv6]:PORT, namespace/name[:port] or svc/name[:port]"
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
            page: None,
            query_string: None,
        })
    }

    /// The same ports and page, of another host.
    pub fn at(&self, host: Host) -> Self {
        Self {
            host,
            ..self.clone()
        }
    }

    /// All the ports of the Service that has this address.
    pub(super) fn of_address(address: IpAddr) -> Self {
        Self {
            host: Host::Address(address),
            port: None,
            protocol: None,
            page: None,
            query_string: None,
        }
    }

    /// The NAME of `svc/NAME`, which leaves its namespace open.
    pub fn kubectl_name(&self) -> Option<&str> {
        let Host::Service(service) = &self.host else {
            return None;
        };
        let (kind, name) = service.split_once('/')?;
        KINDS.contains(&kind).then_some(name)
    }

    /// The Service that a host's name would be, for a client in this namespace.
    pub fn service_behind_the_name(&self, namespace: Option<&str>) -> Option<ServiceName> {
        let Host::Name(host) = &self.host else {
            return None;
        };
        let labels: Vec<_> = host.trim_end_matches('.').split('.').collect();
        let (name, namespace) = match labels[..] {
            [name] => (name, namespace?),
            [name, namespace] | [name, namespace, "svc", ..] | [_, name, namespace, "svc", ..] => {
                (name, namespace)
            }
            [_, name, namespace] => (name, namespace),
            _ => return None,
        };
        Some(format!("{namespace}/{name}").into())
    }

    /// `None` for a plain address or Service, which no application would have in that form.
    pub fn dialled(&self) -> Option<Box<Dialled>> {
        let host = match &self.host {
            Host::Name(name) => record::Host::Name(name.clone()),
            Host::Address(address) if self.page.is_some() => record::Host::Address(*address),
            _ => return None,
        };
        Some(Box::new(Dialled {
            host,
            ports: Vec::from_iter(self.exact_port()),
            page: self.page.clone(),
        }))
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

    pub fn has_a_named_port(&self) -> bool {
        matches!(self.port, Some(Port::Name(_)))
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
                name: Some(self.kubectl_name().map_or(name.clone(), Into::into)),
                ..Interest::default()
            },
            Host::Name(name) => Interest {
                name: (self.service_behind_the_name(None)).or(Some(name.as_str().into())),
                ..Interest::default()
            },
        }
    }
}

/// A last label of digits is a mistyped address.
fn is_a_hostname(text: &str) -> bool {
    let last = text
        .trim_end_matches('.')
        .rsplit('.')
        .next()
        .unwrap_or_default();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    text.chars().all(is_plain)
        && !last.bytes().all(|it| it.is_ascii_digit())
        && check_name(text).is_ok()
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
            let outcome = ServiceTarget::parse(&text);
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
                ServiceTarget::parse(text).unwrap(),
                ServiceTarget {
                    host,
                    port,
                    protocol,
                    page: None,
                    query_string: None
                },
                "{text}"
            );
        }
    }

    #[test]
    fn a_url_is_recorded_without_its_secrets() {
        let shown = |text| {
            tracer_model::text::Text::from(&*ServiceTarget::parse(text).unwrap().dialled().unwrap())
                .to_string()
        };
        let secret = "HTTPS://me:hunter2@Cart.Shop:443/items?token=hunter2#top";
        assert_eq!(shown(secret), "https://cart.shop/items");
        assert_eq!(
            ServiceTarget::parse(secret)
                .unwrap()
                .query_string
                .as_deref(),
            Some("token=hunter2")
        );
        assert_eq!(shown("http://[fd00::20]:8080"), "http://[fd00::20]:8080/");
        assert_eq!(shown(" web.shop.:5432\r"), "web.shop.:5432");
        for typed in [
            "redis://:hunter2@db:6379",
            "web/items?token=hunter2",
            "http://me:hunter2#@web:0",
        ] {
            let error = format!("{:#}", ServiceTarget::parse(typed).unwrap_err());
            assert!(!error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_name_spells_a_service_in_each_of_its_forms() {
        let service = |text| {
            ServiceTarget::parse(text)
                .unwrap()
                .service_behind_the_name(Some("shop"))
        };
        for host in [
            "db",
            "db.shop",
            "db.shop.svc",
            "db.shop.svc.cluster.local.",
            "db-0.db.shop",
        ] {
            assert_eq!(service(host).unwrap(), "shop/db", "{host}");
        }
        assert_eq!(
            ServiceTarget::parse("svc/db.shop").unwrap().host,
            Host::Service("shop/db".into())
        );
        assert_eq!(
            ServiceTarget::parse("service/db:5432")
                .unwrap()
                .kubectl_name(),
            Some("db")
        );
    }

    #[test]
    fn anything_else_is_refused() {
        let texts = [
            "",
            "web:http",
            "web.shop/items",
            "ftp://web",
            "http://",
            "http://10.96.0.300/",
            "10.96.0",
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
            assert!(ServiceTarget::parse(text).is_err(), "{text}");
        }
    }
}
