//! Answers a question on this node, whether the command line or a fleet's client asked it.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;

use tracer_diagnose::analysis::needs_every_service;
use tracer_diagnose::evidence::flows::has_stuck_flows;
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::node::{NetnsId, Node};
use tracer_model::record::{
    Answer, Filter, Party, ProbeKind, Query, Question, Role, Scope, Target, Topic,
};
use tracer_model::text::{DnsName, Text};
use tracer_node::probe::ProbePlan;
use tracer_node::survey::{Focus, Survey};

use super::dns::DnsCheck;
use super::former_endpoints::CLEAN_UP;
use super::service::ServiceCheck;
use super::session::{Session, Settings};
use super::source::{focus_on, named, sources};
use super::target::{Host, Resolved, ServiceTarget};
use super::watch::what_is_followed;

/// With the longest filter that can be typed, the kernel has room for no more.
const MAX_OWN_ADDRESSES: usize = 10;

/// A question, and as much of the node as it needs.
pub struct NodeRun {
    question: Question,
    focus: Focus,
    survey: Survey,
    note: Option<Text>,
    /// Of the question's URL, which is recorded without it.
    pub query_string: Option<String>,
}

impl NodeRun {
    pub fn new(question: Question, mut focus: Focus) -> Result<Self> {
        if let Topic::Service { ports, .. } = &question.topic {
            let servers = ports.iter().map(|(_, server)| (server.ip(), server.port()));
            (focus.interest.addresses, focus.interest.node_ports) = servers.unzip();
            focus.addresses = over_udp(ports);
        }
        let survey = match question.topic {
            Topic::Node => survey_for_doctor(&focus)?,
            _ => Survey::take(&focus)?,
        };
        Ok(Self {
            question,
            focus,
            survey,
            note: None,
            query_string: None,
        })
    }

    /// Takes the question's topic from this node's rules, or from DNS if it `may_send` a query.
    pub async fn for_target(
        target: ServiceTarget,
        question: Question,
        may_send: bool,
    ) -> Result<Self> {
        let focus = Focus {
            interest: target.interest(),
            ..focus_on(&question.origin)?
        };
        let mut run = Self {
            survey: Survey::take(&focus)?,
            question,
            focus,
            note: None,
            query_string: target.query_string.clone(),
        };
        let node = &run.survey.node;
        let source = named(&run.question.origin, &run.survey, &run.focus)?;
        let namespace = source
            .as_ref()
            .and_then(|source| source.name.split_once('/'));
        let namespace = namespace.map(|(namespace, _)| namespace);
        let target = target.in_its_namespace(node, namespace)?;
        let target = match may_send {
            true => run.look_up(&target).await.unwrap_or(target),
            false => target,
        };
        // A watch sends nothing, so it takes a name to be the Service that it spells.
        let dialled = target.dialled().filter(|_| !run.question.is_a_watch());
        let expected = (target.service_behind_the_name(namespace.or(Some("default"))))
            .filter(|service| node.service_names().contains(service))
            .map(|service| target.at(Host::Service(service)));
        let Resolved { ports, note } = match expected.as_ref().unwrap_or(&target).resolve(node) {
            Err(_)
                if dialled
                    .as_ref()
                    .is_some_and(|dialled| dialled.name().is_some()) =>
            {
                Resolved::default()
            }
            resolved => resolved?,
        };
        let name = ports
            .first()
            .and_then(|(protocol, server)| run.survey.node.service_name(*protocol, *server));
        run.focus.addresses = over_udp(&ports);
        run.question.topic = Topic::Service {
            name: name.cloned(),
            ports,
            dialled,
        };
        if !run.focus.addresses.is_empty() {
            run.survey = run.survey.widen(&run.focus)?;
        }
        Ok(Self { note, ..run })
    }

    /// IPVS and eBPF datapaths keep no names, and a headless or ExternalName Service has no rules.
    /// DNS then gives the address, or shows that the name is one for the pod to look up.
    async fn look_up(&self, target: &ServiceTarget) -> Option<ServiceTarget> {
        let (Host::Service(service), node) = (&target.host, &self.survey.node) else {
            return None;
        };
        if node.service_names().contains(service) {
            return None;
        }
        let sources = sources(
            &self.question.origin,
            &self.survey,
            &self.focus,
            &[],
            |_| true,
        );
        let mut servers = node
            .dns_service()
            .into_iter()
            .chain(node.pods_nameservers());
        let server = servers.next()?;
        let name = DnsName::from(format!(
            "{}.svc.{}.",
            service.as_a_host(),
            node.cluster_domain()
        ));
        let (source, query) = (
            sources.ok()?.chosen.into_iter().next()?,
            Query::new(name.clone(), server),
        );
        let (server, timeout) = ((server, DNS_PORT).into(), self.question.timeout());
        let plan = ProbePlan::new(
            Role::ClusterDns,
            &source,
            ProbeKind::Query(query),
            server,
            timeout,
        );
        let response = plan.send_untraced().await.ok()?;
        let answer = response
            .answer()
            .filter(|it| it.code == Answer::NO_ERROR || it.alias.is_some())?;
        let is_a_service = |address: &IpAddr| {
            node.service_ports_at(*address).next().is_some() || !node.services().are_known()
        };
        Some(target.at(match (&answer.addresses[..], &answer.alias) {
            ([only], None) if is_a_service(only) => Host::Address(*only),
            _ if target.has_a_named_port() => return None,
            _ => Host::Name(name),
        }))
    }

    /// What a healthy run would send, a line each.
    pub fn dry_run(&self) -> Result<Vec<String>> {
        let Self {
            question,
            focus,
            survey,
            ..
        } = self;
        let (node, query_string) = (&survey.node, self.query_string.as_deref());
        Ok(match &question.topic {
            Topic::Dns { name } => {
                DnsCheck::new(name.as_ref(), question, survey, focus)?.dry_run(node)
            }
            Topic::Service { ports, .. } => {
                ServiceCheck::new(ports, question, query_string, survey, focus)?.dry_run(node)
            }
            Topic::Traffic { .. } | Topic::Node | Topic::Cluster => Vec::new(),
        })
    }

    /// Sends the question's probes, if it has any.
    pub async fn check(self, settings: &Settings) -> Result<Session> {
        let Self {
            question,
            focus,
            survey,
            ..
        } = &self;
        let query_string = self.query_string.as_deref();
        match &question.topic {
            Topic::Dns { name } => {
                let check = DnsCheck::new(name.as_ref(), question, survey, focus)?;
                let mut session = self.start(settings)?;
                check.run(&mut session).await.map(|()| session)
            }
            Topic::Service { ports, .. } => {
                let check = ServiceCheck::new(ports, question, query_string, survey, focus)?;
                let note = self.note.clone();
                let mut session = self.start(settings)?;
                note.into_iter().for_each(|note| session.note(note));
                check.run(&mut session).await.map(|()| session)
            }
            // The programs are attached only to learn which of them this kernel takes.
            Topic::Traffic { .. } | Topic::Node | Topic::Cluster => {
                let mut session = self.start(settings)?;
                session.report_rule_tracing_on_offer();
                Ok(session)
            }
        }
    }

    pub fn what_is_watched(&self) -> Result<String> {
        let source = named(&self.question.origin, &self.survey, &self.focus)?;
        let joint = if self.question.is_about_all_traffic() {
            "of"
        } else {
            "from"
        };
        let from = source.map(|source| format!(" {joint} {}", source.name));
        let topic = what_is_followed(&self.question.topic);
        Ok(format!(
            "{topic}{} on {}",
            from.unwrap_or_default(),
            self.survey.node.name()
        ))
    }

    /// `targets` are followed besides the question's own.
    pub fn prepare_watch(
        self,
        settings: &Settings,
        mut targets: Vec<Target>,
    ) -> Result<(Session, Scope)> {
        let source = named(&self.question.origin, &self.survey, &self.focus)?;
        let (own, name) = match &self.question.topic {
            Topic::Dns { name } => (Target::ANY_DNS.to_vec(), name.clone()),
            // With a name, the DNS servers are among `targets`, and only its queries are wanted.
            Topic::Service { ports, dialled, .. } => (
                self.with_local_endpoints(ports),
                dialled.as_ref().and_then(|it| it.name()).cloned(),
            ),
            Topic::Traffic { .. } => (
                [
                    Target::ANY_DNS,
                    [Protocol::Tcp, Protocol::Udp].map(Target::every),
                ]
                .concat(),
                None,
            ),
            Topic::Node | Topic::Cluster => (Vec::new(), None),
        };
        targets.retain(|target| !own.contains(target));
        let scope = Scope {
            targets: [targets, own].concat(),
            filter: self.filter(source.as_ref().map(|source| source.netns.id)),
            origins: source.map(|source| vec![source.netns.id]),
            name,
            ..Scope::default()
        };
        let session = Session::start(self.question, self.survey, self.focus, settings, &scope)?;
        Ok((session, scope))
    }

    /// A pod's traffic is what its sockets send, and what is sent to its addresses.
    fn filter(&self, origin: Option<NetnsId>) -> Option<Filter> {
        let Topic::Traffic { filter } = &self.question.topic else {
            return None;
        };
        let Some(here) = origin.and_then(|id| self.survey.node.namespace(id)) else {
            return filter.clone();
        };
        // IPVS gives the node every Service's address.
        let is_its_own = |address: &IpAddr| {
            self.survey
                .node
                .service_ports_at(*address)
                .all(|port| !port.is_cluster_ip)
        };
        let addresses = here
            .routable_addresses()
            .filter(is_its_own)
            .take(MAX_OWN_ADDRESSES);
        let tests = addresses.map(|address| Filter::Network(Party::Either, address.into()));
        let its_own = Filter::Any([Filter::Origin].into_iter().chain(tests).collect());
        Some(Filter::All(
            [its_own].into_iter().chain(filter.clone()).collect(),
        ))
    }

    /// Other nodes' requests arrive translated.
    fn with_local_endpoints(&self, ports: &[(Protocol, SocketAddr)]) -> Vec<Target> {
        let node = &self.survey.node;
        let endpoints = ports.iter().flat_map(|&(protocol, server)| {
            let all = node.endpoints(protocol, server).iter();
            all.map(move |endpoint| (protocol, *endpoint))
        });
        let local = endpoints
            .filter(|(_, endpoint)| node.namespaces().any(|here| here.owns(endpoint.ip())));
        let target = |(protocol, server): (Protocol, SocketAddr)| Target {
            protocol,
            address: Some(server.ip()),
            port: server.port(),
        };
        ports.iter().copied().chain(local).map(target).collect()
    }

    pub(super) fn start(self, settings: &Settings) -> Result<Session> {
        Session::start(
            self.question,
            self.survey,
            self.focus,
            settings,
            &Scope::default(),
        )
    }
}

/// Only UDP's flows outlast their backend, so only those are read from conntrack.
fn over_udp(ports: &[(Protocol, SocketAddr)]) -> Vec<IpAddr> {
    let udp = ports
        .iter()
        .filter(|(protocol, _)| *protocol == Protocol::Udp);
    udp.map(|(_, server)| server.ip()).collect()
}

/// A large node's Services take seconds to read in full, so that is done only where it can matter.
fn survey_for_doctor(focus: &Focus) -> Result<Survey> {
    let may_be_cleaning_up = |node: &Node| has_stuck_flows(node, &node.dns_service(), &[]);
    let survey = Survey::take_with_every_service_if(focus, |node| {
        needs_every_service(node) && !may_be_cleaning_up(node)
    })?;
    if !may_be_cleaning_up(&survey.node) {
        return Ok(survey);
    }
    drop(survey);
    std::thread::sleep(CLEAN_UP);
    Survey::take_with_every_service_if(focus, needs_every_service)
}
