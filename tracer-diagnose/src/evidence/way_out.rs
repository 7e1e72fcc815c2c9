//! How a request met the node's Service rules, and how it left the node.

use std::net::{IpAddr, SocketAddr};

use tracer_model::net::{Direction, is_private};
use tracer_model::node::Link;
use tracer_model::record::{IcmpError, Point, Role};

use super::case::Case;
use crate::journey::{Exchange, Outcome};

impl<'a> Case<'a> {
    /// The request got as far as the node's rules, or nothing shows that it did not.
    pub(crate) fn passed_untranslated(&self) -> bool {
        let reached_the_node = self.exchange.request().is_none_or(|request| {
            let mut events = request.events().iter();
            events.any(|event| event.netns == self.node.host.id)
        });
        reached_the_node && !self.exchange.is_translated() && self.direction() == Direction::Request
    }

    /// The link on which an unanswered request left with no tunnel around it.
    pub(crate) fn bare_exit(&self) -> Option<&'a Link> {
        let is_unanswered = matches!(self.fate.outcome, Outcome::Left | Outcome::Refused)
            && self.direction() == Direction::Request;
        let request = self.exchange.request().filter(|_| is_unanswered)?;
        let sent = request.seen_at(&Point::Transmit, self.node.host.id);
        let links: Vec<_> = sent
            .filter_map(|event| self.node.host.link(event.device))
            .collect();
        let is_bare = request.last().tunnel.is_none()
            && !links
                .iter()
                .any(|link| link.is_tunnel() || link.pod.is_some());
        let was_refused = self.was_refused_by(self.exchange.backend().ip());
        links.last().copied().filter(|_| is_bare && !was_refused)
    }

    pub(crate) fn was_refused_by(&self, host: IpAddr) -> bool {
        self.fate.outcome == Outcome::Refused
            && self.icmp_error().is_none_or(|(_, from)| from == host)
    }

    /// A host outside the cluster that does answer the pod's own address, where that speaks for the
    /// way back from the one that failed.
    pub(crate) fn way_back(&self) -> Option<IpAddr> {
        let (node, failed) = (self.node, self.exchange.backend().ip());
        let is_behind_a_router = node.host.route_to(failed)?.gateway.is_some();
        let needs_nat =
            is_private(self.exchange.client.ip()) && !is_private(failed) && is_behind_a_router;
        let is_answered = |control: &&Exchange| {
            let other = self.of(control);
            let has_refused =
                other.icmp_error() == Some((IcmpError::PortUnreachable, control.server.ip()));
            control.origin == self.exchange.origin
                && control.left_unmasqueraded(node)
                && (other.fate.outcome.is_success() || has_refused)
        };
        let hosts = self.with_role(Role::WayBack).filter(is_answered);
        let hosts = hosts.map(|control| control.server.ip());
        hosts
            .filter(|host| *host == failed || !needs_nat)
            .min_by_key(|host| *host != failed)
    }

    /// Whether a probe to `server` from the node itself was answered, if one was sent.
    pub(crate) fn answers_the_node(&self, server: SocketAddr) -> Option<bool> {
        let mut controls = self.with_role(Role::FromNode);
        Some(self.succeeded(controls.find(|control| control.server == server)?))
    }

    pub(crate) fn answers_directly(&self, endpoint: SocketAddr) -> bool {
        let mut direct = self.with_role(Role::Endpoint);
        direct.any(|probe| probe.server == endpoint && self.succeeded(probe))
    }
}
