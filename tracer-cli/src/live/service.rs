//! `nettrace service`: looks the name up if there is one, connects to a Service's ports and to its
//! endpoints, and for a URL makes the request.

use std::cell::Cell;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tracer_diagnose::evidence::Case;
use tracer_diagnose::journey::Exchange;
use tracer_diagnose::ranking::falls_back_at_once;
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::node::{Namespace, NetnsId, Node};
use tracer_model::record::{Dialled, Effort, Host, Origin, Page, ProbeKind, Query, Question, Role};
use tracer_model::text::{list, text};
use tracer_node::probe::{Get, ProbePlan, Source};
use tracer_node::survey::{Focus, Survey};

use super::dns_clients::dns_clients;
use super::look_up::{Purpose, Resolving};
use super::prober::Pace;
use super::rounds::describe;
use super::session::Session;
use super::source::{Sources, sources};
use super::target::ServiceTarget;

/// A Service can have any number of ports, and a name of addresses. Each brings its own rounds.
const MAX_PORTS: usize = 8;
/// How long each stage of a GET may take, where no time-out was given.
const GET_PATIENCE: Duration = Duration::from_secs(5);

type Ports = [(Protocol, SocketAddr)];

pub struct ServiceCheck {
    /// With a name, these are only what it is expected to lead to.
    ports: Vec<(Protocol, SocketAddr)>,
    name: Option<(Resolving, Dialled)>,
    /// Taken when it is sent, which is once in a run.
    request: Cell<Option<(Page, Arc<Get>)>>,
    sources: Sources,
    effort: Effort,
    timeout: Duration,
}

impl ServiceCheck {
    pub fn new(
        ports: &Ports,
        question: &Question,
        query_string: Option<&str>,
        survey: &Survey,
        focus: &Focus,
    ) -> Result<Self> {
        let node = &survey.node;
        let endpoints = (ports.iter()).flat_map(|(protocol, server)| {
            node.endpoints(*protocol, *server).iter().chain([server])
        });
        let endpoints: Vec<_> = endpoints.copied().collect();
        let has_the_family = |pod: &Namespace| {
            ports
                .iter()
                .any(|(_, server)| can_reach(node, pod.id, server.ip()))
        };
        // Loopback is each namespace's own, and the node's is the one that the operator means.
        let is_loopback = ports.iter().all(|(_, server)| server.ip().is_loopback());
        let origin = match &question.origin {
            Origin::Anywhere if is_loopback => &Origin::Host,
            named => named,
        };
        let name = question.dialled().and_then(|dialled| {
            Some((
                Resolving::new(dialled.name()?.clone(), Purpose::Connecting, question),
                dialled.clone(),
            ))
        });
        Ok(Self {
            ports: ports.to_vec(),
            sources: match name {
                Some(_) => dns_clients(question, survey, focus, &endpoints)?,
                None => sources(origin, survey, focus, &endpoints, has_the_family)?,
            },
            name,
            request: (question
                .dialled()
                .and_then(|it| request(it, query_string))
                .transpose()?)
            .into(),
            effort: question.effort(),
            timeout: question.timeout(),
        })
    }

    pub fn dry_run(&self, node: &Node) -> Vec<String> {
        let mut lines = Vec::new();
        for source in &self.sources.chosen {
            if let Some((resolving, dialled)) = &self.name {
                lines.extend(resolving.dry_run(node, source));
                lines.extend(self.ports.is_empty().then(|| {
                    format!(
                        "{} → each address of {}, handshakes",
                        source.name,
                        dialled.authority()
                    )
                }));
            }
            lines.extend(describe(
                self.effort,
                node,
                &self.plans(node, source, &self.ports),
            ));
        }
        let request = self.request.take().zip(self.sources.chosen.first());
        lines.extend(
            request
                .map(|((page, _), source)| format!("{} → one GET of {}", source.name, page.path)),
        );
        lines
    }

    pub async fn run(&self, session: &mut Session) -> Result<()> {
        let baseline = session.survey.node.clone();
        let check = async |session: &mut Session, source: &Source| {
            let Some((resolving, dialled)) = &self.name else {
                return self.connect(session, source, &self.ports).await;
            };
            let mut resolution = resolving.run(session, source).await?;
            if !resolution.addresses.is_empty() {
                let ports = session.ports_at(&resolution.addresses, dialled)?;
                resolution
                    .seen
                    .extend(self.connect(session, source, &ports).await?);
            }
            Ok(resolution.seen)
        };
        session.with_each_source(&self.sources, check).await?;
        let services: Vec<_> = self.ports.iter().map(|(_, server)| server.ip()).collect();
        session.test_former_endpoints(&baseline, &services).await
    }

    async fn connect(
        &self,
        session: &mut Session,
        source: &Source,
        ports: &Ports,
    ) -> Result<Vec<Exchange>> {
        let node = session.survey.node.clone();
        if ports.len() > MAX_PORTS && !self.effort.all_endpoints {
            session.note(text!(
                "Only {MAX_PORTS} of its {} {} were probed; --all-endpoints takes them all.",
                ports.len(),
                if self.name.is_some() {
                    "addresses and ports"
                } else {
                    "ports"
                }
            ));
        }
        let mut mains = self.plans(&node, source, ports);
        let mut seen = session.send(mains.clone(), Pace::UntilFailure).await?;
        let is_spared =
            |one: &&Exchange| falls_back_at_once(&Case::new(one, &node, &node, &seen)).is_some();
        let spared: Vec<_> = seen
            .iter()
            .filter(is_spared)
            .map(|one| one.server)
            .collect();
        mains.retain(|main| !spared.contains(&main.server));
        seen.retain(|one| !spared.contains(&one.server));

        let is_diverted = |main: &ProbePlan| {
            let is_its =
                |one: &&Exchange| (one.protocol, one.server) == (Protocol::Tcp, main.server);
            main.protocol() == Protocol::Tcp
                && seen
                    .iter()
                    .filter(is_its)
                    .any(|one| one.proxy_by_the_client(&node).is_some())
        };
        let (diverted, plain): (Vec<_>, Vec<_>) = mains.iter().cloned().partition(is_diverted);
        session.be_thorough(&plain, self.effort, &mut seen).await?;
        if session.first_failure(&seen).is_none() {
            session.test_sizes(source, &seen).await?;
        }
        if session.has_a_main_failed(&seen) {
            return Ok(seen);
        }
        for main in mains
            .iter()
            .filter(|main| main.kind == ProbeKind::Connection)
        {
            let is_diverted = diverted.iter().any(|one| one.server == main.server);
            let legs = match self.request_to(main) {
                Some(request) => session.converse(request, &mut seen).await?,
                None if is_diverted => {
                    let kind = ProbeKind::HeldConnection;
                    session
                        .converse(
                            ProbePlan {
                                kind,
                                ..main.clone()
                            },
                            &mut seen,
                        )
                        .await?
                }
                None => {
                    session
                        .hold_behind_the_servers_proxies(main, &mut seen)
                        .await?;
                    Vec::new()
                }
            };
            if let Some(leg) = legs
                .first()
                .filter(|leg| is_diverted && leg.fate(&node).outcome.is_success())
            {
                seen.extend(
                    session
                        .be_thorough_as_the_proxy(main, leg, self.effort)
                        .await?,
                );
            }
        }
        Ok(seen)
    }

    fn request_to(&self, main: &ProbePlan) -> Option<ProbePlan> {
        let (page, get) = self.request.take()?;
        Some(ProbePlan {
            kind: ProbeKind::Get(page),
            get: Some(get),
            timeout: if self.effort.is_patient {
                GET_PATIENCE
            } else {
                self.timeout
            },
            ..main.clone()
        })
    }

    fn plans(&self, node: &Node, source: &Source, ports: &Ports) -> Vec<ProbePlan> {
        // Of a dual-stack Service, a single-stack pod uses only its own half.
        let is_reachable = |server: &SocketAddr| can_reach(node, source.netns.id, server.ip());
        let has_any = ports.iter().any(|(_, server)| is_reachable(server));
        // The source's resolver settings play no part here.
        let mut source = source.clone();
        source.resolv_conf = None;
        let plan = |&(protocol, server): &(Protocol, SocketAddr)| {
            let kind = match protocol {
                Protocol::Udp if server.port() == DNS_PORT => ProbeKind::Query(Query {
                    strict: node.dns_service().contains(&server.ip()),
                    ..Query::new(node.default_dns_name(), server.ip())
                }),
                Protocol::Udp => ProbeKind::Datagram,
                _ => ProbeKind::Connection,
            };
            ProbePlan::new(Role::Main, &source, kind, server, self.timeout)
        };
        let ports = ports
            .iter()
            .filter(|(_, server)| !has_any || is_reachable(server));
        ports
            .take(if self.effort.all_endpoints {
                usize::MAX
            } else {
                MAX_PORTS
            })
            .map(plan)
            .collect()
    }
}

impl Session {
    /// What to dial, now that a name has given its addresses.
    fn ports_at(
        &mut self,
        addresses: &[IpAddr],
        dialled: &Dialled,
    ) -> Result<Vec<(Protocol, SocketAddr)>> {
        // On a large node, the rules of a Service that nobody expected have not been read.
        let is_unread = |address: &IpAddr| {
            let mut ports = self.survey.node.service_ports_at(*address);
            ports.any(|port| port.endpoints.is_empty() && port.refusal.is_none())
        };
        if addresses.iter().any(is_unread) {
            self.focus.interest.addresses.extend(addresses);
            self.survey_again()?;
        }
        let mut ports = Vec::new();
        for address in addresses.iter().map(IpAddr::to_canonical) {
            ports.extend(
                (dialled.ports.iter())
                    .map(|(protocol, port)| (*protocol, SocketAddr::new(address, *port))),
            );
            if dialled.ports.is_empty() {
                let host = dialled.authority();
                let resolved = ServiceTarget::of_address(address).resolve(&self.survey.node).ok().with_context(|| {
                    format!(
                        "{host} is {}, which is no Service that this node has rules for, so its ports are not known; add one, as in {host}:443",
                        list(addresses)
                    )
                })?;
                resolved.note.into_iter().for_each(|note| self.note(note));
                ports.extend(resolved.ports);
            }
        }
        Ok(ports)
    }
}

fn request(dialled: &Dialled, query_string: Option<&str>) -> Option<Result<(Page, Arc<Get>)>> {
    let page = dialled.page.clone()?;
    let target = query_string.map_or(page.path.to_string(), |query| {
        format!("{}?{query}", page.path)
    });
    let host = match &dialled.host {
        Host::Name(name) => name.to_string(),
        Host::Address(address) => address.to_string(),
    };
    let get = Get::new(
        dialled.authority().to_string(),
        &target,
        page.is_tls.then_some(&host),
    );
    Some(
        get.map(|get| (page, Arc::new(get)))
            .context("cannot make a request of that URL"),
    )
}

pub fn can_reach(node: &Node, netns: NetnsId, server: IpAddr) -> bool {
    let Some(here) = node.namespace(netns) else {
        return false;
    };
    server.is_loopback()
        || here
            .routable_addresses()
            .any(|own| own.is_ipv4() == server.is_ipv4())
}
