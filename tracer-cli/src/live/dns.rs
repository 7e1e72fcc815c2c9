//! `nettrace dns`: resolves a name as the pod would, then tries the same over TCP and on each
//! endpoint.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use tracer_diagnose::journey::Exchange;
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::node::{Namespace, NetnsId, Node, ResolvConf};
use tracer_model::record::{
    Answer, Effort, ProbeKind, Query, Question, Response, Role, Scope, Target,
};
use tracer_model::text::{DnsName, Text, count, text};
use tracer_node::probe::{ProbePlan, Source, check_name};
use tracer_node::survey::{Focus, Survey};

use super::prober::Pace;
use super::rounds::{describe, has_failed};
use super::session::Session;
use super::source::{Sources, sources};

pub struct DnsCheck {
    /// As typed, or the absolute default.
    name: DnsName,
    sources: Sources,
    notes_on_use: HashMap<NetnsId, Text>,
    timeout: Duration,
}

impl DnsCheck {
    pub fn new(
        name: Option<&DnsName>,
        question: &Question,
        survey: &Survey,
        focus: &Focus,
    ) -> Result<Self> {
        let node = &survey.node;
        let servers: Vec<_> = node
            .dns_pods()
            .flat_map(Namespace::addresses)
            .filter(|one| !one.is_loopback())
            .map(|address| (address, DNS_PORT).into())
            .collect();
        let is_a_client = |pod: &Namespace| {
            let uses_the_cluster = |file: &ResolvConf| {
                file.cluster_domain().is_some()
                    || file
                        .nameservers
                        .iter()
                        .any(|one| node.dns_service().contains(one))
            };
            pod.resolv_conf
                .as_ref()
                .map_or(cluster_resolv_conf(node).is_some(), uses_the_cluster)
        };
        let mut sources = sources(&question.origin, survey, focus, &servers, is_a_client)?;
        let mut notes_on_use = HashMap::new();
        let others = sources.spares.iter_mut().chain(&mut sources.last_resort);
        for source in sources.chosen.iter_mut().chain(others) {
            // The node's own resolver is not the cluster's, and is meant only when asked for by name.
            let is_the_node = source.name == *node.name() && (source.picked || name.is_none());
            if let Some(stand_in) =
                cluster_resolv_conf(node).filter(|_| is_the_node || source.resolv_conf.is_none())
            {
                notes_on_use.insert(
                    source.netns.id,
                    text!(
                        "{} was given the cluster's resolver settings, with nameserver {}.",
                        source.name,
                        stand_in.nameservers[0]
                    ),
                );
                source.resolv_conf = Some(stand_in);
            }
            source.resolv_conf = source
                .resolv_conf
                .take()
                .or_else(|| node.host.resolv_conf.clone());
        }
        let name = name.map_or_else(|| node.default_dns_name(), DnsName::clone);
        Ok(Self {
            name,
            sources,
            notes_on_use,
            timeout: question.timeout(),
        })
    }

    pub fn dry_run(&self, node: &Node, effort: Effort) -> Vec<String> {
        let for_source = |source: &Source| {
            let mut plans = self.search(source);
            let last = plans
                .pop()
                .map(|last| describe(effort, node, &[last.clone(), over_tcp(&last)]));
            let earlier = plans.iter().filter_map(|plan| {
                Some(format!(
                    "{} → {}/{} asking {}, from the search list",
                    source.name,
                    plan.server,
                    plan.protocol(),
                    plan.kind.query()?.name
                ))
            });
            earlier
                .chain(last.into_iter().flatten())
                .collect::<Vec<_>>()
        };
        self.sources.chosen.iter().flat_map(for_source).collect()
    }

    pub async fn run(&self, session: &mut Session, effort: Effort) -> Result<()> {
        self.sources
            .notes
            .iter()
            .for_each(|note| session.note(note.clone()));
        let node = session.survey.node.clone();
        let servers: Vec<_> = node.dns_pods().map(|pod| pod.id).collect();
        if !node.is_cluster_name(&self.name) && !servers.is_empty() {
            session.follow(Scope {
                targets: Target::ANY_DNS.to_vec(),
                origins: Some(servers),
                name: Some(self.name.clone()),
                suffixes: None,
            })?;
        }
        session
            .with_each_source(&self.sources, async |session, source| {
                self.check(session, source, effort).await
            })
            .await?;
        let chosen = self.sources.chosen.iter();
        let first_queries = chosen.filter_map(|source| self.search(source).into_iter().next());
        let services: Vec<_> = first_queries.map(|plan| plan.server.ip()).collect();
        session.test_former_endpoints(&node, &services).await
    }

    async fn check(
        &self,
        session: &mut Session,
        source: &Source,
        effort: Effort,
    ) -> Result<Vec<Exchange>> {
        if let Some(note) = self.notes_on_use.get(&source.netns.id) {
            session.note(note.clone());
        }
        source
            .resolv_conf
            .iter()
            .flat_map(|file| &file.remarks)
            .for_each(|remark| session.note(text!("resolv.conf of {}: {remark}", source.name)));
        let Some((main, last)) = self.resolve(session, source).await? else {
            return Ok(Vec::new());
        };
        let node = session.survey.node.clone();
        let is_missing_from_the_cluster = !resolves(&last)
            && last
                .question()
                .is_some_and(|(name, _)| *name == node.default_dns_name());
        if is_missing_from_the_cluster && !has_failed(&last, &node) {
            session.send_controls(&main, &last).await?;
            return Ok(vec![last]);
        }
        let mut seen = vec![last];
        let mut mains = vec![main.clone()];
        if main.protocol() == Protocol::Udp && session.first_failure(&seen).is_none() {
            mains.push(over_tcp(&main));
            seen.extend(
                session
                    .send(vec![over_tcp(&main)], Pace::UntilFailure)
                    .await?,
            );
        }
        session.be_thorough(&mains, effort, &mut seen).await?;
        Ok(seen)
    }

    /// Walks the search list. Returns the query that ended the walk.
    async fn resolve(
        &self,
        session: &mut Session,
        source: &Source,
    ) -> Result<Option<(ProbePlan, Exchange)>> {
        let (node, mut ending) = (session.survey.node.clone(), None::<(ProbePlan, Exchange)>);
        for (wasted, plan) in self.search(source).into_iter().enumerate() {
            let Some((plan, exchange)) = ask_for_either_family(session, plan).await? else {
                break;
            };
            let is_over = resolves(&exchange) || !exchange.fate(&node).outcome.is_success();
            if resolves(&exchange) {
                self.check_search_suffix(session, &plan, wasted).await?;
            }
            // Of the names that found nothing, one that the server failed on tells most.
            if is_over
                || has_failed(&exchange, &node)
                || !ending
                    .as_ref()
                    .is_some_and(|(_, earlier)| has_failed(earlier, &node))
            {
                ending = Some((plan, exchange));
            }
            if is_over {
                break;
            }
        }
        Ok(ending)
    }

    async fn check_search_suffix(
        &self,
        session: &mut Session,
        answered: &ProbePlan,
        wasted: usize,
    ) -> Result<()> {
        let Some(query) = answered
            .kind
            .query()
            .filter(|query| !session.survey.node.is_cluster_name(&query.name))
        else {
            return Ok(());
        };
        let absolute = DnsName::from(format!("{}.", self.name.bare()));
        if query.name != absolute && self.name.contains('.') {
            let plan = ProbePlan {
                role: Role::AbsoluteName,
                ..answered.with_query(|query| query.name = absolute)
            };
            session.send(vec![plan], Pace::UntilFailure).await?;
        } else if wasted > 0 {
            session.note(text!(
                "Because of ndots, the search list cost {} before the name itself; a final dot \
                 would spare them.",
                count(wasted, "extra lookup")
            ));
        }
        Ok(())
    }

    /// A query for each name that the source's resolver would try, in its order.
    fn search(&self, source: &Source) -> Vec<ProbePlan> {
        let file = source
            .resolv_conf
            .clone()
            .unwrap_or_else(|| ResolvConf::parse(""));
        // With no nameserver line, both glibc and musl ask the local host.
        let nameserver = file
            .nameservers
            .first()
            .copied()
            .unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST));
        let plan = |name| ProbePlan {
            role: Role::Main,
            source: source.clone(),
            parent: None,
            kind: ProbeKind::Query(Query {
                protocol: if file.tcp_only {
                    Protocol::Tcp
                } else {
                    Protocol::Udp
                },
                ..Query::new(name, nameserver)
            }),
            server: SocketAddr::new(nameserver, DNS_PORT),
            timeout: self.timeout,
        };
        file.candidates(&self.name)
            .into_iter()
            .filter(|name| check_name(name).is_ok())
            .map(plan)
            .collect()
    }
}

/// Asks for the nameserver's own family, and for the other if the name has no such address.
async fn ask_for_either_family(
    session: &mut Session,
    plan: ProbePlan,
) -> Result<Option<(ProbePlan, Exchange)>> {
    let Some(first) = session
        .send(vec![plan.clone()], Pace::UntilFailure)
        .await?
        .pop()
    else {
        return Ok(None);
    };
    if answer(&first).is_none_or(|answer| answer.code != Answer::NO_ERROR || answer.resolves()) {
        return Ok(Some((plan, first)));
    }
    let other = plan.with_query(|query| query.record_type = query.record_type.other());
    Ok(session
        .send(vec![other.clone()], Pace::UntilFailure)
        .await?
        .pop()
        .map(|second| (other, second)))
}

fn answer(exchange: &Exchange) -> Option<&Answer> {
    exchange.response.as_ref().and_then(Response::answer)
}

fn resolves(exchange: &Exchange) -> bool {
    answer(exchange).is_some_and(Answer::resolves)
}

fn over_tcp(plan: &ProbePlan) -> ProbePlan {
    plan.with_query(|query| query.protocol = Protocol::Tcp)
}

/// What kubelet would write for a pod in the default namespace.
fn cluster_resolv_conf(node: &Node) -> Option<ResolvConf> {
    let nameserver = node
        .kubelet_dns()
        .first()
        .copied()
        .or_else(|| node.dns_service().first().copied())?;
    let domain = node.cluster_domain();
    Some(ResolvConf::parse(&format!(
        "search default.svc.{domain} svc.{domain} {domain}\nnameserver {nameserver}\noptions ndots:5\n"
    )))
}
