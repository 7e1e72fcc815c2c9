//! What the operator asked. The command line, the fleet's orders and a capture all hold this.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::dialogue::Page;
use super::filter::Filter;
use crate::net::Protocol;
use crate::text::{DnsName, FilePath, HostName, Id, Phrase, Redact, ServiceName, Text, text};

#[derive(Clone, Debug, Default, Redact)]
pub struct Question {
    pub topic: Topic,
    pub origin: Origin,
    pub method: Method,
    /// How long a request may go unanswered.
    pub timeout_ms: u64,
    /// Shared by the captures of one fleet run, whose watches all start before its first probe
    /// and end after its last.
    pub fleet_run: Option<Id>,
}

#[derive(Clone, Debug, PartialEq, Redact)]
pub enum Topic {
    Dns {
        /// As typed. With none, a probe asks for the API server's Service and a watch takes any.
        name: Option<DnsName>,
    },
    Service {
        name: Option<ServiceName>,
        /// Port 0 stands for several that were not recorded.
        ports: Vec<(Protocol, SocketAddr)>,
        /// For a host's name or a URL. With a name, each pod looks its own addresses up, and
        /// `ports` holds only what the API expects them to be.
        dialled: Option<Box<Dialled>>,
    },
    /// Every connection and exchange, as `watch` follows them.
    Traffic { filter: Option<Filter> },
    /// The node's own settings, as `doctor` checks them.
    Node,
    /// DNS, the paths between nodes and every Service, as `fleet check` tests them.
    Cluster,
}

/// A target as an application has it.
#[derive(Clone, Debug, PartialEq, Redact)]
pub struct Dialled {
    pub host: Host,
    /// With none, the ports are those of the Service that has the address.
    pub ports: Vec<(Protocol, u16)>,
    pub page: Option<Page>,
}

#[derive(Clone, Debug, PartialEq, Redact)]
pub enum Host {
    Name(DnsName),
    Address(IpAddr),
}

/// Where the requests in question start.
#[derive(Clone, Debug, Default, PartialEq, Redact)]
pub enum Origin {
    #[default]
    Anywhere,
    Host,
    Pod(HostName),
    Process(u32),
    /// A path, or a name under `/run/netns`.
    Netns(FilePath),
}

#[derive(Clone, Copy, Debug, PartialEq, Redact)]
pub enum Method {
    Probe(Effort),
    Watch,
    /// Look at the failures that monitor mode has kept.
    Recall,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Redact)]
pub struct Effort {
    pub all_endpoints: bool,
    /// Repeat the main probes this often, this far apart.
    pub repeat: Option<(u32, Duration)>,
    /// No time-out was given, so a look-up or a GET waits as long as an application would.
    pub is_patient: bool,
}

impl Question {
    pub fn is_a_watch(&self) -> bool {
        self.method == Method::Watch
    }

    pub fn is_about_dns(&self) -> bool {
        matches!(self.topic, Topic::Dns { .. })
    }

    pub fn dialled(&self) -> Option<&Dialled> {
        match &self.topic {
            Topic::Service { dialled, .. } => dialled.as_deref(),
            _ => None,
        }
    }

    pub fn is_about_all_traffic(&self) -> bool {
        matches!(self.topic, Topic::Traffic { .. })
    }

    pub fn is_about_the_node(&self) -> bool {
        self.topic == Topic::Node
    }

    pub fn is_about_all_services(&self) -> bool {
        matches!(self.topic, Topic::Node | Topic::Cluster)
    }

    pub fn sends_probes(&self) -> bool {
        matches!(self.method, Method::Probe(_)) && !self.is_about_the_node()
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms)
    }

    pub fn effort(&self) -> Effort {
        match self.method {
            Method::Probe(effort) => effort,
            Method::Watch | Method::Recall => Effort::default(),
        }
    }
}

impl Default for Topic {
    fn default() -> Self {
        Self::Dns { name: None }
    }
}

impl Default for Method {
    fn default() -> Self {
        Self::Probe(Effort::default())
    }
}

impl Dialled {
    pub fn name(&self) -> Option<&DnsName> {
        match &self.host {
            Host::Name(name) => Some(name),
            Host::Address(_) => None,
        }
    }

    /// As a URL and a Host header have it.
    pub fn authority(&self) -> Text {
        let usual = (self.page.as_ref()).map(|page| if page.is_tls { 443 } else { 80 });
        let port = match self.ports[..] {
            [(_, port)] if Some(port) != usual => Some(text!(":{port}")),
            _ => None,
        };
        match &self.host {
            Host::Name(name) => text!("{name}{port}"),
            Host::Address(address @ IpAddr::V4(_)) => text!("{address}{port}"),
            Host::Address(address) => text!("[{address}]{port}"),
        }
    }
}

impl Phrase for Dialled {
    fn add_to(&self, text: &mut Text) {
        let authority = self.authority();
        let whole = match (&self.page, &self.ports[..]) {
            (Some(Page { is_tls, path }), _) => {
                text!("http{}://{authority}{path}", is_tls.then_some("s"))
            }
            (None, [(Protocol::Udp, _)]) => text!("{authority}/udp"),
            (None, _) => authority,
        };
        whole.add_to(text);
    }
}

impl Phrase for Topic {
    fn add_to(&self, text: &mut Text) {
        let (name, ports) = match self {
            Self::Dns { .. } => return "DNS".add_to(text),
            Self::Traffic { filter: None } => return "Traffic".add_to(text),
            Self::Traffic {
                filter: Some(filter),
            } => return text!("Traffic with {filter}").add_to(text),
            Self::Node => return "The node".add_to(text),
            Self::Cluster => return "The cluster".add_to(text),
            Self::Service {
                dialled: Some(dialled),
                ..
            } => return dialled.add_to(text),
            Self::Service { name, ports, .. } => (name, ports),
        };
        let address = ports.first().map(|(protocol, server)| match protocol {
            _ if ports.len() > 1 || server.port() == 0 => text!("{}", server.ip()),
            Protocol::Udp => text!("{server}/udp"),
            _ => text!("{server}"),
        });
        match (name, address) {
            (Some(name), Some(address)) => text!("{name} ({address})").add_to(text),
            (None, None) => "The Service".add_to(text),
            (name, address) => text!("{name}{address}").add_to(text),
        }
    }
}
