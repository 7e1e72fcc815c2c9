//! What is sent once a look-up has come to its end: to be sure of a success, or to explain the rest.

use std::net::SocketAddr;

use anyhow::Result;
use tracer_diagnose::evidence::{SLOW, replicas};
use tracer_diagnose::journey::Exchange;
use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::record::{Answer, ProbeKind, Query, RecordType, Role};
use tracer_model::resolver::Resolver;
use tracer_model::text::DnsName;
use tracer_node::probe::ProbePlan;

use super::{Purpose, Walk, own_settings};
use crate::live::controls::asking_for_the_zone;
use crate::live::prober::Pace;
use crate::live::rounds::direct;
use crate::live::session::Session;

/// So many pairs with the same half unanswered are no accident.
const PAIRS: usize = 4;

impl Walk<'_> {
    pub(super) async fn follow_up(&mut self, session: &mut Session) -> Result<()> {
        let is_answered = |query: &Exchange| query.answer().is_some();
        if self.seen.iter().all(is_answered) {
            self.time_again(session).await?;
            if !self.case().always_resolves() {
                self.complete(session, Some(&Resolver::USUAL)).await?;
            }
        }
        if self.seen.iter().any(is_answered) {
            self.compare_replicas(session).await?;
        }
        let case = self.case();
        let deciding = case.runs.first().and_then(|run| case.deciding(run));
        let Some(deciding) = deciding
            .or(self.seen.first())
            .map(|query| self.again(query))
        else {
            return Ok(());
        };
        if let Some(found) = case.resolving_run().and_then(|run| case.deciding(run)) {
            self.check_the_search_suffix(session, &self.again(found))
                .await?;
        }
        if case.works() && self.harmful(session).is_empty() {
            return self.be_thorough(session, deciding).await;
        }
        if case.resolving_run().is_none() {
            self.ask_for_a_known_name(session, &deciding).await?;
            self.ask_for_the_zone(session, &deciding).await?;
        }
        match self
            .harmful(session)
            .first()
            .map(|failure| (*failure).clone())
        {
            Some(failure) => {
                self.try_each_type(session, &failure).await?;
                self.go_the_rounds(session, &[deciding], Vec::new()).await
            }
            None => self.time_the_path(session).await,
        }
    }

    /// A plan to send the same query again.
    fn again(&self, query: &Exchange) -> ProbePlan {
        let kind = (query.probe.as_ref()).map_or(ProbeKind::Connection, |probe| probe.kind.clone());
        ProbePlan::new(
            Role::Main,
            self.source,
            kind,
            query.server,
            self.resolving.timeout,
        )
    }

    /// The first time, a cache on the way may have been cold.
    async fn time_again(&mut self, session: &mut Session) -> Result<()> {
        let case = self.case();
        let Some(run) = case
            .runs
            .iter()
            .find(|run| run.attempt.resolves() && run.attempt.took >= SLOW)
        else {
            return Ok(());
        };
        let plans = case.queries_of(run).map(|query| ProbePlan {
            is_a_repeat: true,
            timeout: self.resolving.timeout + query.took(&self.node).unwrap_or_default(),
            ..self.again(query)
        });
        let sent = session.send(plans.collect(), Pace::Together).await?;
        self.seen.extend(sent);
        Ok(())
    }

    /// A slow server on another node cannot be seen, but its kernel answers a handshake at once.
    async fn time_the_path(&mut self, session: &mut Session) -> Result<()> {
        let slowest = self.seen.iter().max_by_key(|query| query.took(&self.node));
        let is_slow = self.case().slow_run().is_some();
        let Some(slowest) =
            slowest.filter(|it| is_slow && it.server_namespace(&self.node).is_none())
        else {
            return Ok(());
        };
        let plan = ProbePlan {
            role: Role::RoundTrip,
            kind: ProbeKind::Connection,
            server: slowest.backend(),
            ..self.again(slowest)
        };
        session.send(vec![plan], Pace::Together).await.map(drop)
    }

    /// Asks each server for each cluster name of the look-up, since a wrong denial only makes the
    /// search go on.
    async fn compare_replicas(&mut self, session: &mut Session) -> Result<()> {
        let (node, case) = (self.node.clone(), self.case());
        let queries = case
            .runs
            .first()
            .into_iter()
            .flat_map(|run| case.queries_of(run));
        let mut plans = Vec::new();
        for query in queries.filter(|query| query.answer().is_some()) {
            let is_worth_it = query.query().is_some_and(|asked| {
                let usual = Query::new(asked.name.clone(), query.server.ip());
                node.is_cluster_name(&asked.name) && asked.record_type == usual.record_type
            });
            // Behind a cache, the servers are those of the DNS Service all the same.
            let services = node
                .dns_service()
                .into_iter()
                .filter(|it| it.is_ipv4() == query.server.is_ipv4());
            let service = services.take(1).find(|_| case.case(query).is_to_a_cache());
            let main = ProbePlan {
                server: service.map_or(query.server, |address| (address, DNS_PORT).into()),
                ..self.again(query)
            };
            let each = direct(self.resolving.effort, &node, &main);
            plans.extend(
                each.iter()
                    .filter(|_| is_worth_it && each.len() > 1)
                    .cloned(),
            );
        }
        plans.truncate(session.budget.spare());
        // Twice, if they differ, in case the name has only just changed.
        for _ in 0..2 {
            let sent = session.send(plans.clone(), Pace::UntilFailure).await?;
            self.seen.extend(sent);
            if replicas::disagreement(&self.seen, &node, 1).is_none() {
                break;
            }
        }
        Ok(())
    }

    async fn be_thorough(&mut self, session: &mut Session, deciding: ProbePlan) -> Result<()> {
        self.try_spare_nameservers(session, &deciding).await?;
        let (case, mains) = (self.case(), self.resolving.mains(deciding.clone()));
        let mut firsts = mains[1..].to_vec();
        // A cache goes on answering for a while after it has lost its way to the servers.
        if self
            .seen
            .iter()
            .any(|query| case.case(query).is_to_a_cache())
            && self.source.is_in_the_cluster_domain()
        {
            let fresh = format!(
                "nettrace-{:08x}.svc.{}.",
                fastrand::u32(..),
                self.node.cluster_domain()
            );
            firsts.push(deciding.with_query(|query| query.name = fresh.into()));
        }
        self.go_the_rounds(session, &mains, firsts).await
    }

    /// Sends `firsts`, and then what any check does: to each endpoint, repeats, sizes or controls.
    async fn go_the_rounds(
        &mut self,
        session: &mut Session,
        mains: &[ProbePlan],
        firsts: Vec<ProbePlan>,
    ) -> Result<()> {
        let mut seen = self.counting(session);
        let known = seen.len();
        seen.extend(session.send(firsts, Pace::UntilFailure).await?);
        let mut effort = self.resolving.effort;
        effort.repeat = effort
            .repeat
            .filter(|_| self.resolving.purpose == Purpose::TestingDns);
        session.be_thorough(mains, effort, &mut seen).await?;
        if self.resolving.purpose == Purpose::TestingDns && session.first_failure(&seen).is_none() {
            session.test_sizes(self.source, &seen).await?;
        }
        self.seen.extend(seen.drain(known..));
        Ok(())
    }

    async fn check_the_search_suffix(
        &self,
        session: &mut Session,
        deciding: &ProbePlan,
    ) -> Result<()> {
        let typed = &self.resolving.name;
        let absolute = DnsName::from(format!("{}.", typed.bare()));
        let is_suffixed =
            |query: &Query| query.name != absolute && !self.node.is_cluster_name(&query.name);
        let plan =
            (deciding.kind.query().is_some_and(is_suffixed) && typed.contains('.')).then(|| {
                ProbePlan {
                    role: Role::AbsoluteName,
                    ..deciding.with_query(|query| query.name = absolute.clone())
                }
            });
        session
            .send(Vec::from_iter(plan), Pace::UntilFailure)
            .await
            .map(drop)
    }

    async fn try_spare_nameservers(
        &self,
        session: &mut Session,
        deciding: &ProbePlan,
    ) -> Result<()> {
        let nameservers = own_settings(&self.record)
            .into_iter()
            .flat_map(|(_, it)| &it.nameservers);
        let spares =
            nameservers.filter(|one| self.seen.iter().all(|query| query.server.ip() != **one));
        let plans = spares.map(|nameserver| ProbePlan {
            role: Role::SpareNameserver,
            server: SocketAddr::new(*nameserver, DNS_PORT),
            timeout: deciding.timeout / 4,
            ..deciding.clone()
        });
        session
            .send(plans.collect(), Pace::Together)
            .await
            .map(drop)
    }

    /// Tells a name that does not exist from a nameserver that knows none of the cluster's.
    async fn ask_for_a_known_name(
        &mut self,
        session: &mut Session,
        deciding: &ProbePlan,
    ) -> Result<()> {
        let known = self.node.default_dns_name();
        let names = || {
            self.seen
                .iter()
                .filter(|it| it.answer().is_some())
                .filter_map(|it| Some(it.question()?.0))
        };
        let is_denied = |query: &Exchange| query.response_code() == Some(Answer::NO_SUCH_NAME);
        if names().any(|name| *name == known)
            || !names().any(|name| self.node.is_cluster_name(name))
            || !self.seen.iter().any(is_denied)
        {
            return Ok(());
        }
        let plan = ProbePlan {
            kind: ProbeKind::Query(Query {
                protocol: deciding.protocol(),
                ..Query::new(known, deciding.server.ip())
            }),
            ..deciding.clone()
        };
        let sent = session.send(vec![plan], Pace::Together).await?;
        // Where it is denied as well, it is the failure to look into.
        self.seen.splice(..0, sent);
        Ok(())
    }

    /// A server that denies even the known name may have the cluster under another domain.
    async fn ask_for_the_zone(&self, session: &mut Session, deciding: &ProbePlan) -> Result<()> {
        let known = self.node.default_dns_name();
        let is_denied = self.seen.iter().any(|query| {
            query.question().is_some_and(|(name, _)| *name == known)
                && query.response_code() == Some(Answer::NO_SUCH_NAME)
        });
        let plan = asking_for_the_zone(&self.node, deciding).filter(|_| is_denied);
        session
            .send(Vec::from_iter(plan), Pace::Together)
            .await
            .map(drop)
    }

    /// Where the twin of a silent query was answered: more pairs, and then the silent type alone.
    async fn try_each_type(&self, session: &mut Session, failure: &Exchange) -> Result<()> {
        let is_its_twin = |other: &Exchange| {
            (other.question().zip(failure.question()))
                .is_some_and(|(its, own)| its.0 == own.0 && its.1 != own.1)
                && other.server == failure.server
                && other.answer().is_some()
        };
        let is_silent =
            failure.protocol == Protocol::Udp && !failure.fate(&self.node).outcome.is_final();
        if !is_silent || !self.seen.iter().any(is_its_twin) {
            return Ok(());
        }
        session.budget.open_the_reserve();
        let alone = ProbePlan {
            role: Role::EachType,
            parent: failure.probe.as_ref().map(|probe| probe.id),
            server: failure.backend(),
            timeout: self.resolving.timeout / 2,
            ..self.again(failure)
        };
        let pair = RecordType::ADDRESSES.map(|record_type| ProbePlan {
            joins_the_last: record_type == RecordType::Aaaa,
            ..alone.with_query(|query| query.record_type = record_type)
        });
        let plans = [vec![pair; PAIRS].concat(), vec![alone; 2]].concat();
        session.send(plans, Pace::Together).await.map(drop)
    }
}
