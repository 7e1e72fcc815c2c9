//! After a failure: the few further probes that tell its possible causes apart.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use tracer_diagnose::evidence::Case;
use tracer_diagnose::journey::{Exchange, Outcome};
use tracer_model::net::{DNS_PORT, Protocol, is_link_local};
use tracer_model::node::{Namespace, Node};
use tracer_model::record::{ProbeKind, Query, RecordType, Response, Role};
use tracer_node::probe::{ProbePlan, SMALL_ECHO, Source, reverse_name};

use super::prober::Pace;
use super::session::Session;
use super::source;
use super::upstream::DNS_OVER_TLS_PORT;

impl Session {
    /// `main` is any of the plans of the check that `failure` belongs to.
    pub(super) async fn send_controls(
        &mut self,
        main: &ProbePlan,
        failure: &Exchange,
    ) -> Result<()> {
        self.budget.open_the_reserve();
        let node = self.survey.node.clone();
        let outcome = failure.fate(&node).outcome;
        let control = looking_into(failure, main.role, &main.source, main.timeout / 2);
        // With no port to send from, any other probe would fail for the same reason.
        if matches!(failure.response, Some(Response::NoPort(_))) {
            return Ok(());
        }
        let mut plans = Vec::new();
        match outcome {
            Outcome::Misaddressed => plans.push(ProbePlan {
                role: Role::Endpoint,
                ..control.clone()
            }),
            Outcome::Left => plans.extend(self.again_from_the_node(&control)),
            Outcome::Unseen if failure.role() == Some(Role::Main) => {
                let local = node
                    .endpoints(failure.protocol, failure.server)
                    .iter()
                    .filter(|one| node.pod_at(one.ip()).is_some());
                plans.extend(local.take(2).map(|server| ProbePlan {
                    role: Role::Endpoint,
                    server: *server,
                    ..control.clone()
                }));
            }
            _ => {}
        }
        if control.kind.query().is_some_and(|query| query.strict) {
            plans.extend(self.dns_controls(&control, failure, outcome));
        }
        let sent = self.send(plans, Pace::Together).await?;

        self.test_the_way_back(&control, failure, &sent).await?;

        // The DNS server's own query may in turn need the node's to compare with.
        let is_unanswered_leg = |leg: &&Exchange| {
            leg.fate(&node).outcome == Outcome::Left
                && leg.role().is_none_or(|role| role == Role::Upstream)
        };
        let legs = self.own_queries(failure);
        let leg = legs.iter().chain(&sent).find(is_unanswered_leg);
        let server = failure.server_namespace(&node);
        let source = server.and_then(|pod| source::of_pod(&self.survey, pod, false));
        let Some((leg, source)) = leg.zip(source) else {
            return Ok(());
        };
        let upstream = ProbePlan {
            server: leg.backend(),
            source,
            kind: leg_kind(&control, leg.protocol, leg.backend()),
            ..control.clone()
        };
        let again = self.again_from_the_node(&upstream).into_iter().collect();
        let sent = self.send(again, Pace::UntilFailure).await?;
        self.test_the_way_back(&upstream, leg, &sent).await
    }

    /// A host that answers the node and not a pod's own address may lack a route back, or may just
    /// refuse pods. Anything out there that does answer that address tells the two apart.
    async fn test_the_way_back(
        &mut self,
        failed: &ProbePlan,
        failure: &Exchange,
        controls: &[Exchange],
    ) -> Result<()> {
        let node = self.survey.node.clone();
        let is_answered_for_the_node = controls.iter().any(|control| {
            control.role() == Some(Role::FromNode) && control.fate(&node).outcome.is_success()
        });
        let host = failed.server.ip();
        let is_outside = |address: &IpAddr| {
            address.is_ipv4() == host.is_ipv4()
                && !is_link_local(*address)
                && !node.host.owns(*address)
                && !node.is_pod_address(*address)
        };
        if !is_answered_for_the_node || !failure.left_unmasqueraded(&node) || !is_outside(&host) {
            return Ok(());
        }
        let gateway = node.host.route_to(host).and_then(|route| route.gateway);
        let echoes = [host]
            .into_iter()
            .chain(gateway)
            .filter(is_outside)
            .map(|address| ProbePlan {
                role: Role::WayBack,
                kind: ProbeKind::Echo { size: SMALL_ECHO },
                server: SocketAddr::new(address, 0),
                ..failed.clone()
            });
        let resolvers = node
            .host
            .resolv_conf
            .iter()
            .flat_map(|file| &file.nameservers);
        let query = resolvers
            .copied()
            .find(is_outside)
            .map(|resolver| ProbePlan {
                role: Role::WayBack,
                kind: ProbeKind::Query(Query::any_answer_will_do("localhost.".into())),
                server: SocketAddr::new(resolver, DNS_PORT),
                ..failed.clone()
            });
        self.send(echoes.chain(query).collect(), Pace::Together)
            .await
            .map(drop)
    }

    fn again_from_the_node(&self, plan: &ProbePlan) -> Option<ProbePlan> {
        let node = source::of_node(&self.survey, false)
            .filter(|node| node.netns.id != plan.source.netns.id)?;
        Some(ProbePlan {
            role: Role::FromNode,
            source: node,
            ..plan.clone()
        })
    }

    fn dns_controls(
        &self,
        control: &ProbePlan,
        failure: &Exchange,
        outcome: Outcome,
    ) -> Vec<ProbePlan> {
        let node = &self.survey.node;
        let is_outside_name = failure
            .question()
            .is_some_and(|(name, _)| !node.is_cluster_name(name));
        let has_arrived = matches!(outcome, Outcome::Answered | Outcome::Unanswered);
        let services = node.dns_service();
        let cluster_name = |server: SocketAddr| {
            let query = Query {
                protocol: control.protocol(),
                ..Query::new(node.default_dns_name(), server.ip())
            };
            ProbePlan {
                role: Role::ClusterDns,
                server,
                kind: ProbeKind::Query(query),
                ..control.clone()
            }
        };
        let mut plans = Vec::new();
        if failure.role() == Some(Role::Main) && !services.contains(&failure.server.ip()) {
            let service = services
                .iter()
                .max_by_key(|service| service.is_ipv4() == failure.client.is_ipv4());
            plans.extend(service.map(|service| cluster_name(SocketAddr::new(*service, DNS_PORT))));
        }
        if is_outside_name && matches!(outcome, Outcome::Left | Outcome::Unseen) {
            plans.push(cluster_name(failure.backend()));
        }

        let is_cached = Case::new(failure, node, node, &[]).is_to_a_cache();
        let server = (failure.server_namespace(node))
            .filter(|here| has_arrived && (is_cached || here.id != node.host.id));
        if !is_outside_name && failure.answer().is_some() {
            plans.extend(asking_for_the_zone(node, control));
        }
        let has_no_endpoints = services.contains(&failure.server.ip())
            && node.endpoints(failure.protocol, failure.server).is_empty();
        let from = |pod: &Namespace, role, kind, server| {
            Some(ProbePlan {
                role,
                source: source::of_pod(&self.survey, pod, false)?,
                kind,
                server,
                ..control.clone()
            })
        };
        let is_passed_on = is_outside_name || is_cached;
        match server {
            Some(here) if is_passed_on && self.own_queries(failure).is_empty() => {
                let upstreams = self.upstreams(failure, here).into_iter();
                plans.extend(upstreams.filter_map(|(protocol, upstream)| {
                    from(
                        here,
                        Role::Upstream,
                        leg_kind(control, protocol, upstream),
                        upstream,
                    )
                }));
            }
            Some(_) if is_passed_on => {}
            _ => {
                let pod = server.or_else(|| node.dns_pods().find(|_| has_no_endpoints));
                plans.extend(pod.zip(node.api_service()).and_then(|(pod, api)| {
                    from(pod, Role::ApiServer, ProbeKind::Connection, api.address)
                }));
            }
        }
        plans
    }

    /// The queries that the server was seen to make for the name that failed.
    fn own_queries(&self, failure: &Exchange) -> Vec<Exchange> {
        self.analysis
            .open_exchanges()
            .filter(|leg| leg.probe.is_none() && failure.may_have_caused(leg, &self.survey.node))
            .cloned()
            .collect()
    }
}

/// Sends the same as `failure` did, to the backend that it was given.
pub(super) fn looking_into(
    failure: &Exchange,
    role: Role,
    source: &Source,
    timeout: Duration,
) -> ProbePlan {
    let probe = failure.probe.as_ref();
    // An application is sent one request, and no more for its failure.
    let kind = probe
        .map(|probe| probe.kind.clone())
        .filter(|kind| !kind.is_a_dialogue());
    ProbePlan {
        parent: probe.map(|probe| probe.id),
        ..ProbePlan::new(
            role,
            source,
            kind.unwrap_or(ProbeKind::Connection),
            failure.backend(),
            timeout,
        )
    }
}

/// What stands for a server's own query. A plain one would wrongly find a TLS resolver dead.
fn leg_kind(control: &ProbePlan, protocol: Protocol, upstream: SocketAddr) -> ProbeKind {
    match upstream.port() {
        DNS_OVER_TLS_PORT => ProbeKind::Connection,
        _ => control.with_query(|query| query.protocol = protocol).kind,
    }
}

/// The DNS Service's address has a name in whichever zone the server keeps its Services.
pub(super) fn asking_for_the_zone(node: &Node, like: &ProbePlan) -> Option<ProbePlan> {
    let query = Query {
        record_type: RecordType::Ptr,
        ..Query::any_answer_will_do(reverse_name(*node.dns_service().first()?))
    };
    Some(ProbePlan {
        role: Role::Zone,
        kind: ProbeKind::Query(query),
        ..like.clone()
    })
}
