//! What an eBPF datapath, such as Cilium, keeps in its maps in place of rules.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use wildmatch::WildMatch;

use super::NetnsId;
use crate::net::Protocol;
use crate::netfilter::{Policy, ServicePort};
use crate::text::{DnsName, Label, Phrase, Redact, Term, Text, joined, text};

#[derive(Clone, Debug, Default, Redact)]
pub struct EbpfDatapath {
    pub name: Term,
    /// An unspecified address stands for each of the node's own. `None` if they cannot be read.
    pub ports: Option<Vec<ServicePort>>,
    /// Those that its agent lists, and its maps lack.
    pub unwritten_ports: Vec<ServicePort>,
    /// The pods behind its programs that it has no record of.
    pub unknown_pods: Vec<NetnsId>,
    /// Only for the flows that were in question when the node was read.
    pub rulings: Vec<Ruling>,
    /// How many packets it has dropped under each code, if that can be read.
    pub drops: Option<BTreeMap<u8, u64>>,
}

/// As much of a packet as a policy goes by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Redact)]
pub struct Flow {
    pub protocol: Protocol,
    pub source: IpAddr,
    pub destination: SocketAddr,
}

/// What one pod's policy does with one flow.
#[derive(Clone, Debug, Redact)]
pub struct Ruling {
    pub flow: Flow,
    /// It is the sender's policy, and not the receiver's.
    pub is_egress: bool,
    pub decree: Decree,
    pub source: Identity,
    pub destination: Identity,
    pub policies: Vec<Policy>,
    pub dns_proxy: Option<DnsProxy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Redact)]
pub enum Decree {
    Allowed,
    /// A proxy decides on each request.
    Proxied,
    NotAllowed,
    Denied,
}

/// The number that stands for everything with one set of labels.
#[derive(Clone, Debug, Default, Redact)]
pub struct Identity {
    pub number: u32,
    pub labels: Vec<Label>,
}

#[derive(Clone, Debug, Default, Redact)]
pub struct DnsProxy {
    /// The names that the pod may look up. A `*` matches within one label, or alone any name, and
    /// a leading `**.` one label or more.
    pub patterns: Vec<DnsName>,
    /// How many of the pod's queries it has refused.
    pub refused: u64,
}

impl DnsProxy {
    pub fn allows(&self, name: &str) -> bool {
        let normal = |name: &str| name.trim_end_matches('.').to_ascii_lowercase();
        let name = normal(name);
        let labels: Vec<_> = name.split('.').collect();
        let fits = |pattern: &str, labels: &[&str]| {
            let is_alike = |(wanted, label): (&str, &&str)| WildMatch::new(wanted).matches(label);
            pattern.split('.').count() == labels.len()
                && pattern.split('.').zip(labels).all(is_alike)
        };
        self.patterns.iter().any(|pattern| {
            let pattern = normal(pattern);
            match pattern.strip_prefix("**.") {
                _ if pattern.trim_start_matches('*').is_empty() => true,
                Some(suffix) => (1..labels.len()).any(|cut| fits(suffix, &labels[cut..])),
                None => fits(&pattern, &labels),
            }
        })
    }
}

impl Phrase for Identity {
    fn add_to(&self, text: &mut Text) {
        let reserved = match self.number {
            1 => Some("host"),
            2 | 9 | 10 => Some("world"),
            5 => Some("init"),
            6 => Some("remote-node"),
            7 => Some("kube-apiserver"),
            _ => None,
        };
        let labels = (!self.labels.is_empty()).then(|| joined(&self.labels, ", "));
        let meaning = reserved.map(|name| text!("{name}")).or(labels);
        text!("{}{}", self.number, meaning.map(|it| text!(" ({it})"))).add_to(text);
    }
}

#[cfg(test)]
#[test]
fn a_star_stays_within_one_label() {
    let allows = |pattern: &str, name| {
        let patterns = vec![pattern.into()];
        DnsProxy {
            patterns,
            refused: 0,
        }
        .allows(name)
    };
    assert!(allows("*", "a.b.example."));
    assert!(allows("API.example.", "api.example"));
    assert!(allows("*.example", "api.example."));
    assert!(allows("api-*.example", "api-2.example."));
    assert!(allows("**.example", "a.b.example."));
    assert!(!allows("*.example", "a.b.example."));
    assert!(!allows("*.example", "example."));
    assert!(!allows("**.example", "example."));
}
