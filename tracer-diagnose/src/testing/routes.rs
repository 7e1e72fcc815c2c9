//! More links, routes and `ip rule`s than a plain node has.

use std::net::SocketAddr;

use tracer_model::node::{Link, Route, RoutingRule, RuleAction};

use super::node::{link, route};
use super::{TestNode, range};

const FIRST_EXTRA_LINK: u32 = 50;

impl TestNode {
    pub fn add_link(&mut self, name: &str, kind: &str) -> &mut Link {
        let links = &mut self.state.host.links;
        let index = FIRST_EXTRA_LINK + links.len() as u32;
        links.push_mut(link(index, name, kind, None))
    }

    pub fn add_route(&mut self, destination: &str, device: &str) -> &mut Route {
        let device = self.link(device).index;
        self.state
            .host
            .routes
            .push_mut(route(range(destination), device, None))
    }

    /// Before the main table's, it sends everything to `table`.
    pub fn add_ip_rule(&mut self, table: u32) -> &mut RoutingRule {
        let rules = &mut self.state.host.routing_rules;
        if rules.is_empty() {
            *rules = RoutingRule::initial(false);
        }
        let rule = RoutingRule {
            priority: 100,
            action: RuleAction::Lookup(table),
            ..RoutingRule::default()
        };
        rules.insert_mut(1, rule)
    }

    /// Gives the pod's default route a gateway, which it then has to look up.
    pub fn set_gateway(&mut self, pod: SocketAddr, gateway: &str) {
        self.pod(pod).routes[0].gateway = Some(gateway.parse().unwrap());
    }
}
