//! A pod's look-up of one name: what its resolver makes of the replies that the probes got.

use std::net::IpAddr;
use std::time::Duration;

use tracer_model::net::{DNS_PORT, Protocol};
use tracer_model::node::Node;
use tracer_model::record::{Answer, LookUp, Query, Response, Role};
use tracer_model::resolver::{Ask, Attempt, Heard, Resolver, Settings, Unasked};
use tracer_model::text::{DnsName, ServiceName, Text, nearest, sorted_set, text};

use super::case::Case;
use crate::journey::Exchange;

/// An application's own time-outs start at about this.
pub const SLOW: Duration = Duration::from_secs(1);

pub struct LookUpCase<'a> {
    pub record: &'a LookUp,
    pub exchanges: &'a [Exchange],
    pub node: &'a Node,
    pub baseline: &'a Node,
    /// Each way that the look-up can go in this pod.
    pub runs: Vec<Run<'a>>,
    /// Set if some of those still lack a reply.
    pub unasked: Option<Unasked>,
}

pub struct Run<'a> {
    pub resolver: Resolver,
    pub settings: &'a Settings,
    turn: usize,
    pub attempt: Attempt,
}

impl Run<'_> {
    /// How many names it tried before its last.
    pub fn misses(&self) -> usize {
        let names = self.attempt.asked.iter().map(|ask| &ask.name);
        sorted_set(names).len().saturating_sub(1)
    }
}

impl<'a> LookUpCase<'a> {
    pub fn new(
        record: &'a LookUp,
        exchanges: &'a [Exchange],
        node: &'a Node,
        baseline: &'a Node,
    ) -> Self {
        let mut this = Self {
            record,
            exchanges,
            node,
            baseline,
            runs: Vec::new(),
            unasked: None,
        };
        (this.runs, this.unasked) = match record.resolver {
            Some(own) => this.runs_of(&[own]),
            None => this.runs_of(&Resolver::USUAL),
        };
        // dnsmasq refuses the type that it lacks for a name of its own. That is common, and only
        // musl minds, so in a glibc image it is left to a note.
        let runs = std::mem::take(&mut this.runs).into_iter();
        let is_moot =
            |run: &Run| record.has_glibc && run.resolver.is_musl() && this.is_half_refused(run);
        this.runs = runs.filter(|run| !is_moot(run)).collect();
        this
    }

    fn is_half_refused(&self, run: &Run) -> bool {
        let answers = || self.queries_of(run).filter_map(Exchange::answer);
        answers().any(|it| !it.addresses.is_empty())
            && answers().any(|it| it.code == Answer::REFUSED)
    }

    /// The ways that are known to their end, and what the first of the others lacks.
    pub fn runs_of(&self, resolvers: &[Resolver]) -> (Vec<Run<'a>>, Option<Unasked>) {
        let (mut runs, mut unasked) = (Vec::new(), None);
        let settings = self.record.settings.iter();
        for (resolver, settings) in settings.filter(|(one, _)| resolvers.contains(one)) {
            for turn in 0..resolver.turns(settings) {
                let replies = |ask: &Ask| Some(self.heard(self.exchange_for(ask)?));
                match resolver.look_up(settings, &self.record.name, turn, &replies) {
                    Ok(attempt) => runs.push(Run {
                        resolver: *resolver,
                        settings,
                        turn,
                        attempt,
                    }),
                    Err(wanted) => unasked = unasked.or(Some(wanted)),
                }
            }
        }
        (runs, unasked)
    }

    /// The application gets its addresses in time, whichever way the look-up goes.
    pub fn works(&self) -> bool {
        !self.record.from_hosts.is_empty() || (self.always_resolves() && self.slow_run().is_none())
    }

    pub fn always_resolves(&self) -> bool {
        let is_whole = self.unasked.is_none() && !self.runs.is_empty();
        is_whole && self.failing_runs().next().is_none()
    }

    pub fn failing_runs(&self) -> impl Iterator<Item = &Run<'a>> {
        self.runs.iter().filter(|run| !run.attempt.resolves())
    }

    pub fn resolving_run(&self) -> Option<&Run<'a>> {
        self.runs.iter().find(|run| run.attempt.resolves())
    }

    /// One that is slow by the latest replies too. A cache that was cold is no fault.
    pub fn slow_run(&self) -> Option<&Run<'a>> {
        let latest = |ask: &Ask| {
            let again = self.tries(ask).rfind(|one| one.answer().is_some());
            Some(self.heard(again.or(self.exchange_for(ask))?))
        };
        let slow = self.runs.iter().filter(|run| {
            let again =
                || (run.resolver).look_up(run.settings, &self.record.name, run.turn, &latest);
            run.attempt.took >= SLOW && again().map_or(true, |attempt| attempt.took >= SLOW)
        });
        slow.max_by_key(|run| run.attempt.took)
    }

    /// For a failure that some resolvers are spared.
    pub(crate) fn doubt_about_the_resolver(&self) -> Option<Text> {
        let is_in_doubt = self.record.resolver.is_none() && self.resolving_run().is_some();
        is_in_doubt.then(|| {
            text!(
                "Nothing tells which resolver {} has, so it may be spared. --pid with the application's process may tell.",
                self.record.source
            )
        })
    }

    pub fn addresses(&self) -> &[IpAddr] {
        match (&self.record.from_hosts[..], self.resolving_run()) {
            ([], Some(run)) => &run.attempt.addresses,
            (from_hosts, _) => from_hosts,
        }
    }

    /// The probes whose replies that run went by, in order.
    pub fn queries_of<'b>(
        &'b self,
        run: &'b Run,
    ) -> impl DoubleEndedIterator<Item = &'a Exchange> + 'b {
        (run.attempt.asked.iter()).filter_map(|ask| self.exchange_for(ask))
    }

    /// The query that gave a run its addresses, for its client's own family if it has them; or
    /// else its last.
    pub fn deciding(&self, run: &Run) -> Option<&'a Exchange> {
        self.queries_of(run).max_by_key(|query| {
            let mut given = query
                .answer()
                .into_iter()
                .flat_map(|answer| &answer.addresses);
            let first = given.find(|address| run.attempt.addresses.contains(address));
            let is_its_family = query.query().is_some_and(|asked| {
                asked.record_type == Query::new(DnsName::default(), query.client.ip()).record_type
            });
            (first.is_some(), is_its_family)
        })
    }

    /// Whether the pod's own resolver went by this exchange.
    pub fn went_by(&self, exchange: &Exchange) -> bool {
        self.is_among(&self.runs, exchange)
    }

    /// Whether any resolver did.
    pub fn is_of_the_walk(&self, exchange: &Exchange) -> bool {
        self.went_by(exchange) || self.is_among(&self.runs_of(&Resolver::USUAL).0, exchange)
    }

    fn is_among(&self, runs: &[Run], exchange: &Exchange) -> bool {
        (runs.iter()).any(|run| self.queries_of(run).any(|one| std::ptr::eq(one, exchange)))
    }

    pub fn case(&self, exchange: &'a Exchange) -> Case<'a> {
        Case::new(exchange, self.node, self.baseline, self.exchanges)
    }

    /// Every probe that the pod sent in this role.
    pub fn own(&self, role: Role) -> impl DoubleEndedIterator<Item = &'a Exchange> + use<'a> {
        let record = self.record;
        self.exchanges.iter().filter(move |exchange| {
            (exchange.probe.as_ref()).is_some_and(|probe| {
                (probe.role, probe.netns, &probe.source) == (role, record.netns, &record.source)
            })
        })
    }

    /// The Service that the name spells in full or through the search list, by this node's rules.
    pub(crate) fn service_named(&self) -> Option<&'a ServiceName> {
        let host = self.as_a_service_host()?;
        let mut names = self.node.service_names().into_iter();
        names.find(|name| name.as_a_host() == host.as_str())
    }

    /// The Service that the name may be a slip for, or one of that name in another namespace.
    pub(crate) fn nearest_service(&self) -> Option<&'a ServiceName> {
        let (host, names) = (self.as_a_service_host()?, self.node.service_names());
        let own_name = host.split('.').next();
        let elsewhere = || {
            names
                .iter()
                .copied()
                .find(|name| name.split('/').nth(1) == own_name)
        };
        // Its own name alone is measured where the namespace is right, or `db` would be near `web`.
        let (name, namespace) = host.split_once('.')?;
        let beside = names
            .iter()
            .copied()
            .filter(|one| one.split('/').next() == Some(namespace));
        let is_a_namespace = beside.clone().next().is_some();
        let bare = |one: &&ServiceName| one.rsplit('/').next().unwrap_or_default().to_owned();
        let is_far = |one: &&ServiceName| {
            let theirs = one.split('/').next().map(str::to_owned);
            !is_a_namespace && nearest(namespace, theirs, String::clone).is_none()
        };
        // `api.com` is an outside name, whatever Service is called `api`.
        let is_typed_as_outside = self.record.name.bare().matches('.').count() == 1;
        nearest(name, beside, bare).or_else(|| {
            let mut namesakes = names.iter().copied().filter(|one| bare(one) == name);
            (namesakes.find(|one| !is_far(one)))
                .or_else(|| elsewhere().filter(|_| !is_typed_as_outside || namespace.len() > 3))
        })
    }

    /// It has one label, or says `svc`, or its second is a namespace, or it is near a Service's.
    pub(crate) fn looks_like_a_cluster_name(&self) -> bool {
        let name = self.record.name.to_ascii_lowercase();
        let labels: Vec<_> = name.split('.').collect();
        let is_a_namespace = |label: &str| {
            let pods = self.node.pods.iter().map(|pod| pod.name.as_str());
            let services = self.node.service_names().into_iter().map(|it| it.as_str());
            (pods.chain(services)).any(|one| one.split_once('/').is_some_and(|(of, _)| of == label))
        };
        self.node.is_cluster_name(&name)
            || match labels[..] {
                [_] | [.., "svc"] => true,
                [.., namespace] if labels.len() <= 3 && is_a_namespace(namespace) => true,
                _ => self.nearest_service().is_some(),
            }
    }

    /// `name.namespace`, if the name has a shape that could come to that.
    fn as_a_service_host(&self) -> Option<String> {
        let name = self.record.name.bare().to_ascii_lowercase();
        let in_full = format!(".svc.{}", self.node.cluster_domain());
        let short = (name.strip_suffix(&in_full)).or_else(|| {
            let is_searched = !self.record.name.ends_with('.');
            is_searched.then(|| name.strip_suffix(".svc").unwrap_or(&name))
        })?;
        match short.matches('.').count() {
            0 => Some(format!("{short}.{}", self.record.source.split_once('/')?.0)),
            1 => Some(short.to_owned()),
            _ => None,
        }
    }

    /// The first probe that stands for the query. A nameserver that failed the very first of a
    /// kind is taken to fail the rest, which spares a wait for each name in the search list.
    fn exchange_for(&self, ask: &Ask) -> Option<&'a Exchange> {
        let first_of_its_kind = || self.own(Role::Main).find(|one| is_of_its_kind(one, ask));
        (self.tries(ask).next()).or_else(|| first_of_its_kind().filter(|it| it.answer().is_none()))
    }

    fn tries<'b>(
        &self,
        ask: &'b Ask,
    ) -> impl DoubleEndedIterator<Item = &'a Exchange> + use<'a, 'b> {
        self.own(Role::Main).filter(move |exchange| {
            let is_whole = exchange.answer().is_none_or(|answer| !answer.truncated);
            // An answer that fitted without EDNS is the same with it.
            let fits = |query: &Query| query.edns == ask.edns || (ask.edns && is_whole);
            is_of_its_kind(exchange, ask)
                && (exchange.query()).is_some_and(|query| query.name == ask.name && fits(query))
        })
    }

    fn heard(&self, exchange: &Exchange) -> Heard {
        match &exchange.response {
            Some(Response::Dns(answer)) => Heard::Answer(
                Answer {
                    truncated: answer.truncated && exchange.protocol == Protocol::Udp,
                    ..answer.clone()
                },
                exchange.took(self.node).unwrap_or_default(),
            ),
            Some(Response::Silence) | None => Heard::Silence,
            Some(_) => Heard::Refusal,
        }
    }
}

fn is_of_its_kind(exchange: &Exchange, ask: &Ask) -> bool {
    exchange.server == (ask.server, DNS_PORT).into()
        && (exchange.query()).is_some_and(|query| {
            (query.record_type, query.protocol) == (ask.record_type, ask.protocol)
        })
}
