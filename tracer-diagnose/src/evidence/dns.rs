//! What a query shows of its client and of its server.

use tracer_model::net::DNS_PORT;
use tracer_model::node::Namespace;
use tracer_model::record::{Answer, Response, Role, response_code_name};
use tracer_model::text::{Text, text};

use super::case::Case;
use crate::journey::{Exchange, Outcome};

impl<'a> Case<'a> {
    /// Whether the client asked this server because its resolv.conf takes it for the cluster's.
    pub(crate) fn expects_cluster_dns(&self) -> bool {
        let probe = self.exchange.probe.as_ref();
        let of_probe = probe.map(|probe| probe.in_cluster_domain && probe.role == Role::Main);
        of_probe.unwrap_or_else(|| {
            let file = self.client_pod().and_then(|pod| pod.resolv_conf.as_ref());
            file.is_some_and(|file| {
                file.cluster_domain().is_some()
                    && file.nameservers.contains(&self.exchange.server.ip())
            })
        })
    }

    /// A DNS server on this node is asking its own resolver.
    pub(crate) fn is_an_upstream_query(&self) -> bool {
        let exchange = self.exchange;
        let is_from_a_server = (self.node.dns_pods()).any(|pod| exchange.origin == Some(pod.id));
        // What a cache asks of the cluster's DNS, it asks as any client would.
        let is_from_a_cache = exchange.parent.is_some()
            && exchange.onward.is_none()
            && !self.node.is_pod_address(exchange.backend().ip())
            && self
                .node
                .service_ports_at(exchange.server.ip())
                .next()
                .is_none();
        let is_a_query = match exchange.role() {
            Some(role) => role == Role::Upstream,
            None => exchange.is_dns(),
        };
        is_a_query && (is_from_a_server || is_from_a_cache)
    }

    /// It ended at something on the node or in its own pod that is none of the cluster's servers.
    pub fn is_to_a_cache(&self) -> bool {
        let (exchange, node) = (self.exchange, self.node);
        let is_an_endpoint = (node.dns_service().into_iter()).any(|service| {
            (node.endpoints(exchange.protocol, (service, DNS_PORT).into()))
                .contains(&exchange.backend())
        });
        let is_near =
            |here: &Namespace| here.id == node.host.id || Some(here.id) == exchange.origin;
        let is_a_server = node.dns_pods().any(|pod| Some(pod.id) == exchange.origin);
        exchange.is_dns()
            && !is_an_endpoint
            && !is_a_server
            && exchange.server_namespace(node).is_some_and(is_near)
    }

    pub(crate) fn is_a_clients_query(&self) -> bool {
        self.exchange.is_dns() && !self.is_an_upstream_query()
    }

    /// A client's query to the DNS Service, or straight to one of its endpoints.
    pub(crate) fn is_for_cluster_dns(&self) -> bool {
        self.is_a_clients_query()
            && (self.node.dns_service().contains(&self.exchange.server.ip())
                || self.exchange.role() == Some(Role::Endpoint))
    }

    /// For a client's query, whether the server has to ask another in turn.
    pub(crate) fn needs_an_upstream(&self) -> Option<bool> {
        let (name, _) = self.exchange.question()?;
        (self.is_a_clients_query())
            .then(|| !self.node.is_cluster_name(name) || self.is_to_a_cache())
    }

    pub(crate) fn reached_its_server(&self) -> bool {
        matches!(self.fate.outcome, Outcome::Answered | Outcome::Unanswered)
    }

    /// What the server asked in turn: seen passing by, or sent from its pod by nettrace.
    pub(crate) fn upstream_queries(&self) -> impl Iterator<Item = &'a Exchange> + use<'a> {
        let (query, node) = (self.exchange, self.node);
        (self.others.iter()).filter(move |other| query.may_have_caused(other, node))
    }

    /// What the server did, if its reply is of no use to the client.
    pub(crate) fn flaw_in_the_answer(&self) -> Option<Text> {
        let (node, exchange) = (self.node, self.exchange);
        let probe = exchange.probe.as_ref();
        if probe.is_some_and(|probe| probe.kind.query().is_none_or(|query| !query.strict)) {
            return None;
        }
        let (name, _) = exchange.question()?;
        // The node's own resolver has no reason to know the cluster's names.
        let is_of_the_node = || self.client_name() == *node.name() && !self.expects_cluster_dns();
        let must_exist = probe.is_some() && *name == node.default_dns_name() && !is_of_the_node();
        Some(match (&exchange.response, exchange.response_code()) {
            (Some(Response::Garbled { detail }), _) => {
                text!("gave no DNS answer over {} ({detail})", exchange.protocol)
            }
            (_, Some(code))
                if Answer::is_server_error(code)
                    || (must_exist && code == Answer::NO_SUCH_NAME) =>
            {
                text!("answered {} for {name}", response_code_name(code))
            }
            _ => return None,
        })
    }
}
