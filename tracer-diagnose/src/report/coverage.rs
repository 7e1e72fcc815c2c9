//! What a run tested or did not, so that "healthy" claims no more than was seen.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use tracer_model::net::Protocol;
use tracer_model::netfilter::ProxyMode;
use tracer_model::resolver::Resolver;
use tracer_model::text::{KernelRelease, Phrase, Redact, Term, Text, count, list, text};

#[derive(Clone, Debug, PartialEq, Redact)]
pub enum Coverage {
    KernelSettings {
        release: KernelRelease,
        pods: usize,
    },
    ProxyRules {
        mode: Option<ProxyMode>,
        ports: usize,
    },
    DatapathMaps {
        name: Term,
        ports: usize,
    },
    ProxyState,
    DnsSettings,
    UnreadDnsSettings,
    AnyRealPacket,
    Server {
        address: SocketAddr,
        protocols: BTreeSet<Protocol>,
        /// Each with whether it is on the node that probed.
        backends: Vec<(SocketAddr, bool)>,
    },
    EndpointsDirectly(usize),
    EndpointsThroughTheService(BTreeSet<SocketAddr>),
    /// With their size, if any passed.
    FullSizePackets(Option<u32>),
    /// The least number of probes, of look-ups or else of connections, that one client sent.
    RareLoss {
        of_queries: bool,
        probes: usize,
    },
    Resolver(Option<Resolver>),
    User(u32),
    BehindProxiesElsewhere,
    OutsideNames,
    WayBackOfADatagram,
    Application,
    OtherPodsAndNodes,
    OtherPods,
    RequestsOnNodes {
        nodes: usize,
        backends: Vec<SocketAddr>,
    },
    AsItIsNow,
    BeyondAWatch,
    RulesAgainstTheApi,
    /// What a fleet's client did besides asking the nodes.
    ByTheClient(Text),
}

impl Coverage {
    /// It would mean nothing in a report on several nodes.
    pub fn speaks_for_one_node(&self) -> bool {
        match self {
            Self::Server { backends, .. } => !backends.is_empty(),
            Self::RareLoss { .. } | Self::OtherPodsAndNodes => true,
            _ => false,
        }
    }
}

impl Phrase for Coverage {
    fn add_to(&self, text: &mut Text) {
        let words = match self {
            Self::KernelSettings { release, pods } => text!(
                "Linux {release} with {}: forwarding, bridge netfilter, table sizes, address ranges",
                count(*pods, "pod")
            ),
            Self::ProxyRules {
                mode: Some(mode),
                ports,
            } => {
                text!(
                    "kube-proxy's rules ({mode}, {})",
                    count(*ports, "Service port")
                )
            }
            Self::ProxyRules { mode: None, .. } => text!("kube-proxy's rules (there are none)"),
            Self::DatapathMaps { name, ports } => {
                text!("{name}'s maps ({})", count(*ports, "Service port"))
            }
            Self::ProxyState => text!("kube-proxy's state, and the kernel features it needs"),
            Self::DnsSettings => text!("kubelet's and the pods' DNS settings"),
            Self::UnreadDnsSettings => text!("kubelet's DNS settings, which could not all be read"),
            Self::AnyRealPacket => {
                text!("any real packet: `nettrace dns` and `nettrace service` send some")
            }
            Self::Server {
                address,
                protocols,
                backends,
            } => {
                let placed = |(backend, is_here): &(SocketAddr, bool)| {
                    text!("{backend} ({}this node)", (!is_here).then_some("off "))
                };
                let reaching = (!backends.is_empty())
                    .then(|| text!(", reaching {}", list(backends.iter().map(placed))));
                text!("{address} over {}{reaching}", list(protocols))
            }
            Self::EndpointsDirectly(number) => text!("{} directly", count(*number, "endpoint")),
            Self::EndpointsThroughTheService(endpoints) => {
                text!(
                    "{} through the Service: {}",
                    count(endpoints.len(), "endpoint"),
                    list(endpoints)
                )
            }
            Self::FullSizePackets(size) => text!(
                "full-size packets{}",
                size.map(|size| text!(" ({size} bytes)"))
            ),
            Self::RareLoss { of_queries, probes } => {
                let (what, sent) = (
                    if *of_queries {
                        "queries"
                    } else {
                        "connections"
                    },
                    count(*probes, "probe"),
                );
                // A loss of this rate shows in 99 runs of 100.
                let rate = 1.0 - 0.01f64.powf(1.0 / (*probes).max(1) as f64);
                let permille = (rate * 1000.0).ceil() as u32;
                let rate = match permille {
                    ..100 => text!("{}.{}", permille / 10, permille % 10),
                    _ => text!("{}", permille.div_ceil(10)),
                };
                text!("loss of under {rate}% of {what}, which {sent} can miss (--count sends more)")
            }
            Self::Resolver(Some(resolver)) => text!("the look-up as {resolver} makes it"),
            Self::Resolver(None) => {
                text!("the look-up as each of {} makes it", list(Resolver::USUAL))
            }
            Self::User(user) => text!("as user {user}"),
            Self::BehindProxiesElsewhere => {
                text!("what lies behind a sidecar on another node, which a URL tests")
            }
            Self::OutsideNames => text!("names outside the cluster"),
            Self::WayBackOfADatagram => {
                text!("the way back: the datagram was delivered, and drew no reply")
            }
            Self::Application => {
                text!("the application: TLS, HTTP, and the client's own version and settings")
            }
            Self::OtherPodsAndNodes => text!("other pods and other nodes as clients"),
            Self::OtherPods => text!("other pods as clients"),
            Self::RequestsOnNodes { nodes, backends } => {
                text!(
                    "requests on {}, reaching {}",
                    count(*nodes, "node"),
                    list(backends)
                )
            }
            Self::AsItIsNow => {
                text!("anything that no client has tried: without --recent, probes are sent")
            }
            Self::BeyondAWatch => text!(
                "what no client tried; what applications said; UDP that is lost beyond the node once under way"
            ),
            Self::RulesAgainstTheApi => {
                text!("its Service rules against the API, which `nettrace fleet doctor` does")
            }
            Self::ByTheClient(words) => return words.add_to(text),
        };
        words.add_to(text);
    }
}
