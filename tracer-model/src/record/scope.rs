//! Which real traffic a run follows, besides its probes.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use super::filter::{Filter, Parties};
use crate::net::Protocol;
use crate::node::{NetnsId, Node};
use crate::text::{DnsName, Redact};

#[derive(Clone, Debug, Default, Redact)]
pub struct Scope {
    pub targets: Vec<Target>,
    /// Only requests made in these namespaces; `None` takes any that crosses the node.
    pub origins: Option<Vec<NetnsId>>,
    /// Only queries for this name, with or without a search suffix.
    pub name: Option<DnsName>,
    /// The search suffixes; `None` takes any. One that starts with `svc.` also stands for each
    /// namespace's under it.
    pub suffixes: Option<BTreeSet<DnsName>>,
    /// Namespaces with a proxy, from which every new connection is followed in full.
    pub proxies: Vec<NetnsId>,
    /// Narrows the targets down. It then says what becomes of `origins`, too.
    pub filter: Option<Filter>,
}

impl Scope {
    pub fn covers(&self, netns: NetnsId) -> bool {
        !self.targets.is_empty()
            && self
                .origins
                .as_ref()
                .is_none_or(|origins| origins.contains(&netns))
    }

    pub fn has_name(&self, asked: Option<&str>) -> bool {
        let Some(name) = &self.name else { return true };
        let prefix = format!("{}.", name.trim_end_matches('.').to_ascii_lowercase());
        let asked = asked.unwrap_or_default().to_ascii_lowercase();
        let Some(suffix) = asked.strip_prefix(&prefix) else {
            return false;
        };
        let suffix = suffix.trim_end_matches('.');
        let of_all_namespaces = suffix.split_once('.').map(|(_, rest)| rest);
        let of_all_namespaces = of_all_namespaces.filter(|rest| rest.starts_with("svc."));
        suffix.is_empty()
            || self.suffixes.as_ref().is_none_or(|known| {
                known.contains(suffix) || of_all_namespaces.is_some_and(|one| known.contains(one))
            })
    }

    /// Takes up the search lists of the node's pods. Returns whether that changed anything.
    pub fn learn_suffixes(&mut self, node: &Node) -> bool {
        let Some(name) = &self.name else { return false };
        let (known, domain) = (self.suffixes.get_or_insert_default(), node.cluster_domain());
        let files = node.namespaces().flat_map(|here| &here.resolv_conf);
        let searched = files.flat_map(|file| &file.search).map(DnsName::to_string);
        let all = searched.chain([domain.to_owned(), format!("svc.{domain}")]);
        let before = known.len();
        known.extend(
            all.filter(|_| !name.ends_with('.'))
                .map(|one| one.to_ascii_lowercase().into()),
        );
        known.len() > before
    }

    pub fn has_target(&self, protocol: Protocol, server: SocketAddr) -> bool {
        self.names(protocol, server) || self.targets.contains(&Target::every(protocol))
    }

    /// It follows every TCP connection, and perhaps every UDP flow.
    pub fn is_broad(&self) -> bool {
        self.targets.contains(&Target::every(Protocol::Tcp))
    }

    pub fn takes(&self, parties: &Parties) -> bool {
        self.filter
            .as_ref()
            .is_none_or(|filter| filter.takes(parties))
    }

    /// Whether a target has that very port.
    pub fn names(&self, protocol: Protocol, server: SocketAddr) -> bool {
        self.targets.iter().any(|target| {
            (target.protocol, target.port) == (protocol, server.port())
                && target.address.is_none_or(|address| address == server.ip())
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Redact)]
pub struct Target {
    pub protocol: Protocol,
    /// `None` stands for every address.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Target {
    pub const ANY_DNS: [Self; 2] = [Self::any_dns(Protocol::Udp), Self::any_dns(Protocol::Tcp)];

    /// All of that protocol, whatever it is to.
    pub const fn every(protocol: Protocol) -> Self {
        Self {
            protocol,
            address: None,
            port: 0,
        }
    }

    const fn any_dns(protocol: Protocol) -> Self {
        Self {
            protocol,
            address: None,
            port: crate::net::DNS_PORT,
        }
    }

    pub fn is_dns(&self) -> bool {
        self.port == crate::net::DNS_PORT
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::ResolvConf;

    fn takes(name: &str, asked: &str) -> bool {
        let mut node = Node::default();
        node.host.resolv_conf = Some(ResolvConf::parse("search Corp.test\n"));
        let mut scope = Scope {
            name: Some(name.into()),
            ..Scope::default()
        };
        scope.learn_suffixes(&node);
        scope.has_name(Some(asked))
    }

    #[test]
    fn a_name_takes_its_search_suffixes_and_no_other_endings() {
        for asked in [
            "API.",
            "api.corp.test.",
            "api.shop.svc.cluster.local.",
            "api.cluster.local.",
        ] {
            assert!(takes("api", asked), "{asked}");
        }
        for asked in [
            "api.payments.example.",
            "api.eu.corp.test.",
            "apiary.",
            "my.api.",
        ] {
            assert!(!takes("api", asked), "{asked}");
        }
        assert!(takes("api.", "api.") && !takes("api.", "api.corp.test."));
    }
}
