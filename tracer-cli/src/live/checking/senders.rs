//! Which pod sends each errand.

use std::net::SocketAddr;
use std::time::Duration;

use tracer_model::net::DNS_PORT;
use tracer_model::node::{Namespace, ResolvConf};
use tracer_model::record::{ProbeKind, Query, Question, Role, TrialResult};
use tracer_node::probe::{ProbePlan, Source};
use tracer_node::survey::{Focus, Survey};

use super::errand::{Errand, ErrandKind, Outcome};
use crate::live::dns_clients::dns_clients;
use crate::live::picking::pick;
use crate::live::service::can_reach;
use crate::live::source::of_node;

pub struct Senders<'a> {
    survey: &'a Survey,
    /// The best first.
    pods: Vec<Source>,
    node: Option<Source>,
    resolver: Option<Source>,
    timeout: Duration,
}

impl<'a> Senders<'a> {
    pub fn new(survey: &'a Survey, timeout: Duration) -> Self {
        let node = &survey.node;
        // A sidecar answers every handshake itself, and a DNS pod's policy is often of its own kind.
        let dns_pods = Vec::from_iter(node.dns_pods().map(|pod| pod.id));
        let picked = pick(survey, &[], |pod| pod.rules.redirects().is_none());
        let mut pods = [picked.chosen, picked.spares].concat();
        pods.retain(|source| source.netns.id != node.host.id);
        pods.sort_by_key(|source| dns_pods.contains(&source.netns.id));
        for source in &mut pods {
            (source.picked, source.resolv_conf) = (false, None);
        }
        let resolvers = dns_clients(&Question::default(), survey, &Focus::default(), &[]);
        Self {
            survey,
            pods,
            node: of_node(survey, false),
            resolver: resolvers.ok().and_then(|all| all.chosen.into_iter().next()),
            timeout,
        }
    }

    /// `None` if nothing here can send it.
    pub fn usual(&self, errand: &Errand) -> Option<ProbePlan> {
        let (ErrandKind::Query(server) | ErrandKind::Handshake(server)) = errand.kind else {
            let source = self.resolver.as_ref()?;
            let file = ResolvConf::parse(source.resolv_conf.as_deref()?);
            return Some(self.plan(
                errand,
                source,
                (*file.nameservers.first()?, DNS_PORT).into(),
            ));
        };
        let named = self
            .fitting(errand, server)
            .find(|it| errand.pod.as_ref() == Some(&it.name));
        let node = self.node.as_ref().filter(|it| self.can_reach(it, server));
        let source = named
            .or_else(|| self.fitting(errand, server).next())
            .or(node)?;
        Some(self.plan(errand, source, server))
    }

    /// From a pod that other policies may govern than the usual one's.
    pub fn alternative(&self, errand: &Errand, usual: &ProbePlan) -> Option<ProbePlan> {
        let namespace = |source: &Source| source.name.parts().map(|(namespace, _)| namespace);
        let others = self.fitting(errand, usual.server);
        let others = others.filter(|it| it.netns.id != usual.source.netns.id);
        let source = others.min_by_key(|it| {
            (
                namespace(it) != errand.namespace,
                namespace(it) == namespace(&usual.source),
            )
        })?;
        // `nettrace dns` has a surer way to tell an isolated pod.
        (errand.kind != ErrandKind::LookUp).then(|| self.plan(errand, source, usual.server))
    }

    pub fn namespace_of(&self, plan: &ProbePlan) -> Option<&Namespace> {
        self.survey.node.namespace(plan.source.netns.id)
    }

    pub fn outcome(&self, plan: &ProbePlan, result: TrialResult) -> Outcome {
        let is_a_pod = plan.source.netns.id != self.survey.node.host.id;
        Outcome {
            result,
            pod: is_a_pod.then(|| plan.source.name.clone()),
            server: Some(plan.server),
        }
    }

    fn fitting(&self, errand: &Errand, server: SocketAddr) -> impl Iterator<Item = &Source> {
        self.pods.iter().filter(move |source| {
            let is_a_backend =
                |pod: &Namespace| errand.backends_here.iter().any(|it| pod.owns(*it));
            !errand.is_from_the_node
                && self.can_reach(source, server)
                && !self
                    .survey
                    .node
                    .pod(source.netns.id)
                    .is_some_and(is_a_backend)
        })
    }

    fn can_reach(&self, source: &Source, server: SocketAddr) -> bool {
        can_reach(&self.survey.node, source.netns.id, server.ip())
    }

    fn plan(&self, errand: &Errand, source: &Source, server: SocketAddr) -> ProbePlan {
        let kind = match errand.kind {
            ErrandKind::Handshake(_) => ProbeKind::Connection,
            // The name may have only one family's address, and the API server's Service has the first.
            _ => {
                let node = &self.survey.node;
                let family = node.api_service().map_or(server, |api| api.address);
                ProbeKind::Query(Query::new(node.default_dns_name(), family.ip()))
            }
        };
        ProbePlan::new(Role::Main, source, kind, server, self.timeout)
    }
}
