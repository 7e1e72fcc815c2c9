//! After a failure: the few further probes that tell its possible causes apart.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use tracer_diagnose::journey::{Exchange, Outcome};
use tracer_model::net::{DNS_PORT, Protocol, is_link_local};
use tracer_model::node::{Forwarder, Namespace, Node};
use tracer_model::record::{ProbeKind, Query, Role};
use tracer_node::probe::{ProbePlan, SMALL_ECHO, Source};

use super::prober::Pace;
use super::session::Session;
use super::source;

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
        let server = node.pod_at(failure.backend().ip());
        let source = server.and_then(|pod| source::of_pod(&self.survey, pod, false));
        let Some((leg, source)) = leg.zip(source) else {
            return Ok(());
        };
        let upstream = ProbePlan {
            server: leg.backend(),
            source,
            ..control.with_query(|query| query.protocol = Protocol::Udp)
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

        let server = node.pod_at(failure.backend().ip()).filter(|_| has_arrived);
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
        let over_udp = control
            .with_query(|query| query.protocol = Protocol::Udp)
            .kind;
        match server {
            Some(pod) if is_outside_name && self.own_queries(failure).is_empty() => {
                plans.extend(
                    resolvers_of(node, pod).into_iter().filter_map(|resolver| {
                        from(pod, Role::Upstream, over_udp.clone(), resolver)
                    }),
                );
            }
            Some(_) if is_outside_name => {}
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
        let name = failure
            .question()
            .map(|(name, _)| name.to_ascii_lowercase());
        let is_for_it = |leg: &&Exchange| {
            name.is_some() && leg.question().map(|(name, _)| name.to_ascii_lowercase()) == name
        };
        self.analysis
            .open_exchanges()
            .filter(|leg| leg.probe.is_none())
            .filter(is_for_it)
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
    ProbePlan {
        role,
        parent: probe.map(|probe| probe.id),
        source: source.clone(),
        kind: probe.map_or(ProbeKind::Connection, |probe| probe.kind.clone()),
        server: failure.backend(),
        timeout,
    }
}

/// Where the server's Corefile, or else its resolv.conf, sends outside names.
fn resolvers_of(node: &Node, pod: &Namespace) -> Vec<SocketAddr> {
    let inherited = || {
        pod.resolv_conf
            .iter()
            .filter(|file| file.cluster_domain().is_none())
            .flat_map(|file| &file.nameservers)
            .map(|address| SocketAddr::new(*address, DNS_PORT))
    };
    let Some(forwarders) = node
        .dns_server_in(pod)
        .and_then(|server| server.forwarders.as_ref())
    else {
        return inherited().collect();
    };
    let addresses = forwarders.iter().flat_map(|forwarder| match forwarder {
        Forwarder::Address(address) => vec![*address],
        Forwarder::File(_) => inherited().collect(),
    });
    // Another port is probably DNS over TLS, which a plain query would wrongly find dead.
    addresses
        .filter(|address| address.port() == DNS_PORT)
        .take(3)
        .collect()
}
