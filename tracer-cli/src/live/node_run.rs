//! Answers a question on this node, whether the command line or a fleet's client asked it.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use tracer_diagnose::analysis::needs_every_service;
use tracer_diagnose::evidence::flows::has_stuck_flows;
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::netfilter::Interest;
use tracer_model::record::{ProbeKind, Query, Question, Response, Role, Scope, Target, Topic};
use tracer_model::text::Text;
use tracer_node::probe::{Opened, ProbePlan};
use tracer_node::survey::{Focus, Survey};

use super::dns::DnsCheck;
use super::former_endpoints::CLEAN_UP;
use super::service::ServiceCheck;
use super::session::{Session, Settings};
use super::source::{focus_on, named, sources};
use super::target::{Host, Resolved, ServiceTarget};

/// A question, and as much of the node as it needs.
pub struct NodeRun {
    question: Question,
    focus: Focus,
    survey: Survey,
    note: Option<Text>,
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
        };
        let target = match may_send {
            true => run.look_up(&target).await.unwrap_or(target),
            false => target,
        };
        let Resolved { ports, note } = target.resolve(&run.survey.node)?;
        let name = ports
            .first()
            .and_then(|(protocol, server)| run.survey.node.service_name(*protocol, *server));
        run.focus.addresses = over_udp(&ports);
        run.question.topic = Topic::Service {
            name: name.cloned(),
            ports,
        };
        if !run.focus.addresses.is_empty() {
            run.survey = run.survey.widen(&run.focus)?;
        }
        Ok(Self { note, ..run })
    }

    /// IPVS and eBPF datapaths keep no names, so DNS has to give the address.
    async fn look_up(&self, target: &ServiceTarget) -> Option<ServiceTarget> {
        let (Host::Service(name), node) = (&target.host, &self.survey.node) else {
            return None;
        };
        let has_no_names = node.services().ports.iter().all(|port| port.name.is_none());
        let (namespace, name) = name.split_once('/').filter(|_| has_no_names)?;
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
        let name = format!("{name}.{namespace}.svc.{}.", node.cluster_domain());
        let plan = ProbePlan {
            role: Role::ClusterDns,
            parent: None,
            source: sources.ok()?.chosen.into_iter().next()?,
            kind: ProbeKind::Query(Query::new(name.into(), server)),
            server: (server, DNS_PORT).into(),
            timeout: self.question.timeout(),
        };
        let socket = Opened::for_plan(&plan).ok()?.ok()?;
        let response: Response = tokio::time::timeout(plan.timeout, socket.run(plan))
            .await
            .ok()?;
        Some(target.at(*response.answer()?.addresses.first()?))
    }

    /// What a healthy run would send, a line each.
    pub fn dry_run(&self) -> Result<Vec<String>> {
        let Self {
            question,
            focus,
            survey,
            ..
        } = self;
        let (node, effort) = (&survey.node, question.effort());
        Ok(match &question.topic {
            Topic::Dns { name } => {
                DnsCheck::new(name.as_ref(), question, survey, focus)?.dry_run(node, effort)
            }
            Topic::Service { ports, .. } => {
                ServiceCheck::new(ports, question, survey, focus)?.dry_run(node, effort)
            }
            Topic::Node => Vec::new(),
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
        let effort = question.effort();
        match &question.topic {
            Topic::Dns { name } => {
                let check = DnsCheck::new(name.as_ref(), question, survey, focus)?;
                let mut session = self.start(settings)?;
                check.run(&mut session, effort).await.map(|()| session)
            }
            Topic::Service { ports, .. } => {
                let check = ServiceCheck::new(ports, question, survey, focus)?;
                let note = self.note.clone();
                let mut session = self.start(settings)?;
                note.into_iter().for_each(|note| session.note(note));
                check.run(&mut session, effort).await.map(|()| session)
            }
            // The programs are attached only to learn which of them this kernel takes.
            Topic::Node => {
                let mut session = self.start(settings)?;
                session.report_rule_tracing_on_offer();
                Ok(session)
            }
        }
    }

    pub fn what_is_watched(&self) -> Result<String> {
        let source = named(&self.question.origin, &self.survey, &self.focus)?;
        let from = source.map(|source| format!(" from {}", source.name));
        let topic = match &self.question.topic {
            Topic::Dns { name: Some(name) } => format!("DNS for {name}"),
            topic => Text::from(topic).to_string(),
        };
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
            Topic::Service { ports, .. } => (self.with_local_endpoints(ports), None),
            Topic::Node => (Vec::new(), None),
        };
        targets.retain(|target| !own.contains(target));
        let scope = Scope {
            targets: [targets, own].concat(),
            origins: source.map(|source| vec![source.netns.id]),
            name,
            ..Scope::default()
        };
        Ok((self.start(settings)?, scope))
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

    fn start(self, settings: &Settings) -> Result<Session> {
        Session::start(self.question, self.survey, self.focus, settings)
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
    let mut survey = Survey::take(focus)?;
    if has_stuck_flows(&survey.node, &survey.node.dns_service(), &[]) {
        std::thread::sleep(CLEAN_UP);
        survey = Survey::take(focus)?;
    }
    if !needs_every_service(&survey.node) {
        return Ok(survey);
    }
    drop(survey);
    Survey::take(&Focus {
        interest: Interest::in_everything(),
        ..focus.clone()
    })
}
