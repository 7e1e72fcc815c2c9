//! Looks a name up from one source. The model of its resolver says which query comes next.

mod follow_up;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use tracer_diagnose::evidence::LookUpCase;
use tracer_diagnose::journey::Exchange;
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::node::{Node, ResolvConf};
use tracer_model::record::{
    Answer, Effort, LookUp, ProbeKind, Query, Question, Record, Role, Scope, Target,
};
use tracer_model::resolver::{Ask, Heard, Resolver, Settings, Unasked};
use tracer_model::text::{DnsName, text};
use tracer_node::probe::{ProbePlan, Source};

use super::prober::Pace;
use super::rounds::{describe, has_failed};
use super::session::Session;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// TCP and full-size packets are tested too.
    TestingDns,
    Connecting,
}

pub struct Resolving {
    name: DnsName,
    purpose: Purpose,
    effort: Effort,
    timeout: Duration,
}

pub struct Resolution {
    /// None, if the look-up does not reliably give any.
    pub addresses: Vec<IpAddr>,
    /// Without the failures that did the look-up no harm.
    pub seen: Vec<Exchange>,
}

/// One source's look-up, under way.
struct Walk<'a> {
    resolving: &'a Resolving,
    source: &'a Source,
    record: LookUp,
    node: std::sync::Arc<Node>,
    seen: Vec<Exchange>,
}

impl Resolving {
    pub fn new(name: DnsName, purpose: Purpose, question: &Question) -> Self {
        Self {
            name,
            purpose,
            effort: question.effort(),
            timeout: question.timeout(),
        }
    }

    pub fn first_nameserver(&self, source: &Source) -> Option<IpAddr> {
        own_settings(&self.record(source))?
            .1
            .nameservers
            .first()
            .copied()
    }

    pub fn dry_run(&self, node: &Node, source: &Source) -> Vec<String> {
        let record = self.record(source);
        let denial = Answer {
            code: Answer::NO_SUCH_NAME,
            ..Answer::default()
        };
        let every_query = own_settings(&record).and_then(|(resolver, settings)| {
            let denied = |_: &Ask| Some(Heard::Answer(denial.clone(), Duration::ZERO));
            resolver.look_up(settings, &self.name, 0, &denied).ok()
        });
        let plans = every_query.iter().flat_map(|attempt| &attempt.asked);
        let mut plans = Vec::from_iter(plans.map(|ask| self.plan(source, ask)));
        let is_own_family = |plan: &ProbePlan| {
            plan.kind.query().is_some_and(|it| {
                it.record_type == Query::new(it.name.clone(), plan.server.ip()).record_type
            })
        };
        let Some(last) = plans
            .iter()
            .rposition(is_own_family)
            .map(|index| plans.remove(index))
        else {
            return Vec::new();
        };
        let earlier = plans.iter().filter_map(|plan| {
            let (query, server) = (plan.kind.query()?, plan.server);
            let (protocol, kind) = (query.protocol, query.record_type.name());
            Some(format!(
                "{} → {server}/{protocol} asking {kind} {}",
                source.name, query.name
            ))
        });
        earlier
            .chain(describe(self.effort, node, &self.mains(last)))
            .collect()
    }

    pub async fn run(&self, session: &mut Session, source: &Source) -> Result<Resolution> {
        let file = ResolvConf::parse(source.resolv_conf.as_deref().unwrap_or_default());
        for remark in &file.remarks {
            session.note(text!("resolv.conf of {}: {remark}", source.name));
        }
        let mut walk = Walk {
            resolving: self,
            source,
            record: self.record(source),
            node: session.survey.node.clone(),
            seen: Vec::new(),
        };
        session.record(Record::LookUp(Box::new(walk.record.clone())));
        let is_in_hosts = !walk.record.from_hosts.is_empty();
        if !is_in_hosts || self.purpose == Purpose::TestingDns {
            session.follow(walk.scope())?;
            walk.complete(session, None).await?;
        }
        match is_in_hosts {
            true => walk.seen.clear(),
            false => walk.follow_up(session).await?,
        }
        session.follow_proxies(Vec::new())?;
        let case = walk.case();
        // A direct probe that fails need not mean that any client does.
        let is_main = |failure: &&Exchange| failure.role() == Some(Role::Main);
        let is_reliable =
            is_in_hosts || (case.always_resolves() && !walk.harmful(session).iter().any(is_main));
        let addresses = Vec::from_iter(case.addresses().iter().copied().filter(|_| is_reliable));
        Ok(Resolution {
            addresses,
            seen: walk.counting(session),
        })
    }

    fn record(&self, source: &Source) -> LookUp {
        let application = source.application();
        let unreadable_by = application.is_denied("/etc/resolv.conf");
        let text = source
            .resolv_conf
            .as_deref()
            .filter(|_| unreadable_by.is_none());
        let musl = application.resolver.filter(|own| own.is_musl());
        let resolvers = Resolver::USUAL
            .into_iter()
            .chain(musl.filter(|it| *it != Resolver::Musl));
        LookUp {
            source: source.name.clone(),
            netns: source.netns.id,
            name: self.name.clone(),
            resolver: application.resolver,
            has_glibc: application.has_glibc,
            settings: (resolvers.map(|one| (one, Settings::read(one, text.unwrap_or_default()))))
                .collect(),
            from_hosts: application.addresses_in_hosts(&self.name),
            unreadable_by,
        }
    }

    fn plan(&self, source: &Source, ask: &Ask) -> ProbePlan {
        let query = Query {
            record_type: ask.record_type,
            protocol: ask.protocol,
            edns: ask.edns,
            ..Query::new(ask.name.clone(), ask.server)
        };
        ProbePlan::new(
            Role::Main,
            source,
            ProbeKind::Query(query),
            (ask.server, DNS_PORT).into(),
            self.timeout,
        )
    }

    /// The query that decided, and for a test of DNS the same over TCP.
    fn mains(&self, deciding: ProbePlan) -> Vec<ProbePlan> {
        let over_tcp =
            deciding.with_query(|query| (query.protocol, query.edns) = (Protocol::Tcp, false));
        let is_wanted = self.purpose == Purpose::TestingDns && deciding.protocol() == Protocol::Udp;
        [deciding]
            .into_iter()
            .chain(is_wanted.then_some(over_tcp))
            .collect()
    }
}

fn own_settings(record: &LookUp) -> Option<&(Resolver, Settings)> {
    (record.settings.iter()).find(|(one, _)| record.resolver.is_none_or(|own| own == *one))
}

impl Walk<'_> {
    fn case(&self) -> LookUpCase<'_> {
        LookUpCase::new(&self.record, &self.seen, &self.node, &self.node)
    }

    /// The failures that count, those through the Service first.
    fn harmful(&self, session: &Session) -> Vec<&Exchange> {
        let (case, mut failures) = (self.case(), session.failures(&self.seen));
        let works = case.works();
        failures.retain(|failure| match case.is_of_the_walk(failure) {
            true => !works && case.went_by(failure),
            false => matches!(failure.role(), Some(Role::Main | Role::Endpoint)),
        });
        failures
    }

    /// All that was seen, but for the failures that did no harm.
    fn counting(&self, session: &Session) -> Vec<Exchange> {
        let sound = self.seen.iter().filter(|one| !has_failed(one, &self.node));
        self.harmful(session)
            .into_iter()
            .chain(sound)
            .cloned()
            .collect()
    }

    /// Whatever may pass the queries on: the DNS servers, a cache on the node, a proxy in the pod.
    fn scope(&self) -> Scope {
        let (node, name) = (&self.node, &self.resolving.name);
        let nameservers = own_settings(&self.record)
            .into_iter()
            .flat_map(|(_, it)| &it.nameservers);
        let is_cached = (nameservers.clone()).any(|one| {
            node.host.owns(*one)
                && node
                    .host
                    .socket_for(Protocol::Udp, (*one, DNS_PORT).into())
                    .is_some()
        });
        let proxy = node
            .pod(self.record.netns)
            .filter(|pod| pod.rules.redirects().is_some());
        let has_its_own = proxy.is_some() || nameservers.clone().any(IpAddr::is_loopback);
        let servers = node
            .dns_pods()
            .filter(|_| !node.is_cluster_name(name))
            .map(|pod| pod.id);
        let near = [
            is_cached.then_some(node.host.id),
            has_its_own.then_some(self.record.netns),
        ];
        let origins = Vec::from_iter(servers.chain(near.into_iter().flatten()));
        Scope {
            targets: Vec::from_iter(Target::ANY_DNS.into_iter().filter(|_| !origins.is_empty())),
            name: (!origins.is_empty()).then(|| name.clone()),
            origins: Some(origins),
            suffixes: None,
            filter: None,
            proxies: Vec::from_iter(proxy.map(|pod| pod.id)),
        }
    }

    /// Sends queries until these resolvers, or else the pod's own, have all that they need.
    async fn complete(
        &mut self,
        session: &mut Session,
        resolvers: Option<&[Resolver]>,
    ) -> Result<()> {
        loop {
            let case = self.case();
            let unasked = match resolvers {
                Some(resolvers) => case.runs_of(resolvers).1,
                None => case.unasked,
            };
            let Some(Unasked {
                asks,
                share_a_socket,
            }) = unasked
            else {
                return Ok(());
            };
            let plan = |(index, ask): (usize, &Ask)| ProbePlan {
                joins_the_last: share_a_socket && index > 0,
                timeout: self.patience(ask, resolvers.is_none()),
                ..self.resolving.plan(self.source, ask)
            };
            let sent = session
                .send(asks.iter().enumerate().map(plan).collect(), Pace::Together)
                .await?;
            let is_cut_short = sent.len() < asks.len();
            self.seen.extend(sent);
            if is_cut_short {
                return Ok(());
            }
        }
    }

    /// The resolver's own time-out is waited out only once, and only where the look-up hangs on it.
    fn patience(&self, ask: &Ask, is_needed: bool) -> Duration {
        const LONGEST: Duration = Duration::from_secs(5);
        let is_settled = |seen: &Exchange| match seen.answer() {
            Some(_) => {
                seen.server.ip() != ask.server
                    && seen.question().is_some_and(|(name, _)| *name == ask.name)
            }
            None => !seen.fate(&self.node).outcome.is_final(),
        };
        let usual = self.resolving.timeout;
        if !is_needed || !self.record.from_hosts.is_empty() || self.seen.iter().any(is_settled) {
            return usual / 2;
        }
        let own = own_settings(&self.record).filter(|_| self.resolving.effort.is_patient);
        own.map_or(usual, |(_, settings)| {
            settings.timeout.min(LONGEST).max(usual)
        })
    }
}
