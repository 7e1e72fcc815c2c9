//! Works out which `ip rule`, table and route the kernel chooses for a packet.
//!
//! It follows `fib_rules_lookup`. It cannot know the mark that a packet had at that moment, or
//! which of a multipath route's devices a hash picks, so callers hold the result against where the
//! packet was seen to go.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::sync::LazyLock;

use super::namespace::Namespace;
use super::route::Route;
use super::routing_rule::{RouteQuery, RoutingRule, RuleAction, short};
use crate::text::{Text, joined, text};

static INITIAL_RULES: LazyLock<Vec<RoutingRule>> =
    LazyLock::new(|| [false, true].map(RoutingRule::initial).concat());

#[derive(Clone, Copy, Debug)]
pub struct RouteChoice<'a> {
    pub way: Way,
    /// `None` for one of the kernel's own, or if no rule gave a route.
    pub rule: Option<&'a RoutingRule>,
    /// `None` for an address of a link, and where a rule discards by itself.
    pub route: Option<&'a Route>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// To the namespace's own sockets.
    In,
    Out,
    Discarded,
    NoRoute,
}

impl RouteChoice<'_> {
    pub fn leaves_by(&self, device: u32) -> bool {
        self.way == Way::Out && self.route.is_some_and(|it| it.devices.contains(&device))
    }

    /// The first, if there are several.
    pub fn device(&self) -> Option<u32> {
        let route = self.route.filter(|_| self.way == Way::Out)?;
        route.devices.first().copied()
    }
}

impl Namespace {
    /// In the order in which they are tried.
    pub fn routing_rules(&self, ipv6: bool) -> impl Iterator<Item = &RoutingRule> {
        let is_of_the_family = move |rule: &&RoutingRule| rule.ipv6 == ipv6;
        let rules = match self.routing_rules.iter().any(|it| is_of_the_family(&it)) {
            true => &self.routing_rules,
            false => &*INITIAL_RULES,
        };
        rules.iter().filter(is_of_the_family)
    }

    pub fn choose_route(&self, packet: &RouteQuery) -> RouteChoice<'_> {
        let destination = packet.tuple.destination.ip();
        let rules = || self.routing_rules(destination.is_ipv6());
        let mut skipping_to = 0;
        for rule in rules().filter(|rule| rule.takes(packet)) {
            let choice = |way, route| RouteChoice {
                way,
                rule: Some(rule).filter(|rule| !rule.is_plain()),
                route,
            };
            match rule.action {
                _ if rule.priority < skipping_to => {}
                RuleAction::Discard(_) => return choice(Way::Discarded, None),
                // The kernel passes over one whose target is gone.
                RuleAction::Goto(target) if rules().any(|it| it.priority == target) => {
                    skipping_to = target
                }
                RuleAction::Goto(_) | RuleAction::Nothing => {}
                RuleAction::Lookup(Route::LOCAL_TABLE) if self.owns(destination) => {
                    return choice(Way::In, None);
                }
                RuleAction::Lookup(table) => {
                    let is_suppressed = |route: &Route| {
                        let length = route.destination.prefix_len().into();
                        rule.suppress_prefix_length
                            .is_some_and(|most| most >= length)
                    };
                    match self.route_in(table, destination) {
                        Some(route) if route.discards => {
                            return choice(Way::Discarded, Some(route));
                        }
                        Some(route) if route.throws() || is_suppressed(route) => {}
                        Some(route) if route.is_local() => return choice(Way::In, Some(route)),
                        Some(route) => return choice(Way::Out, Some(route)),
                        None => {}
                    }
                }
            }
        }
        RouteChoice {
            way: Way::NoRoute,
            rule: None,
            route: None,
        }
    }

    /// By a link's address, or by a local route.
    pub fn takes_as_its_own(&self, address: IpAddr) -> bool {
        self.owns(address)
            || self
                .route_in(Route::LOCAL_TABLE, address)
                .is_some_and(Route::is_local)
    }

    /// The main table's choice. Policy routing can overrule it.
    pub fn route_to(&self, address: IpAddr) -> Option<&Route> {
        self.route_in(Route::MAIN_TABLE, address)
            .filter(|route| !route.throws())
    }

    /// Of equals, the kernel takes the one that it lists first.
    pub fn route_in(&self, table: u32, address: IpAddr) -> Option<&Route> {
        self.routes_for(table, address)
            .min_by_key(|route| (Reverse(route.destination.prefix_len()), route.metric))
    }

    pub fn routes_for(&self, table: u32, address: IpAddr) -> impl Iterator<Item = &Route> {
        let routes = self.routes.iter();
        routes.filter(move |route| route.table == table && route.destination.contains(&address))
    }

    pub fn main_routes(&self) -> impl Iterator<Item = &Route> {
        self.routes
            .iter()
            .filter(|route| route.table == Route::MAIN_TABLE)
    }

    /// The devices that a default route uses.
    pub fn uplinks(&self) -> impl Iterator<Item = u32> {
        self.main_routes()
            .filter(|route| route.is_default())
            .flat_map(|route| route.devices.iter().copied())
    }

    /// As `ip route` prints it.
    pub fn show_route(&self, route: &Route) -> Text {
        let devices = route.devices.iter().filter_map(|index| self.link(*index));
        let words = [
            match &*route.kind {
                "" => route.discards.then(|| text!("blackhole")),
                _ => Some(Text::from(&route.kind)),
            },
            Some(match route.destination.prefix_len() {
                0 => text!("default"),
                _ => short(route.destination),
            }),
            route.gateway.map(|gateway| text!("via {gateway}")),
        ];
        let table = (route.table != Route::MAIN_TABLE)
            .then(|| text!("table {}", Route::table_name(route.table)));
        let words = (words.into_iter().flatten())
            .chain(devices.map(|link| text!("dev {}", link.name)))
            .chain(table)
            .chain((route.metric != 0).then(|| text!("metric {}", route.metric)));
        joined(words, " ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::{Protocol, Tuple};

    const POD: &str = "10.0.1.2";

    fn route(destination: &str, table: u32, device: u32) -> Route {
        Route {
            destination: destination.parse().unwrap(),
            table,
            devices: vec![device],
            ..Route::default()
        }
    }

    fn rule(priority: u32, action: RuleAction) -> RoutingRule {
        RoutingRule {
            priority,
            action,
            ..RoutingRule::default()
        }
    }

    /// Main leads to device 1, and table 52 to device 2.
    fn with_rules(added: impl IntoIterator<Item = RoutingRule>) -> Namespace {
        let mut routing_rules = RoutingRule::initial(false);
        routing_rules.extend(added);
        routing_rules.sort_by_key(|rule| rule.priority);
        Namespace {
            routes: vec![
                route("0.0.0.0/0", Route::MAIN_TABLE, 1),
                route("10.0.2.0/24", Route::MAIN_TABLE, 1),
                route("0.0.0.0/0", 52, 2),
            ],
            routing_rules,
            ..Namespace::default()
        }
    }

    fn choose<'a>(here: &'a Namespace, to: &str, mark: u32) -> RouteChoice<'a> {
        here.choose_route(&RouteQuery {
            protocol: Protocol::Udp,
            tuple: Tuple {
                source: (POD.parse::<IpAddr>().unwrap(), 4000).into(),
                destination: (to.parse::<IpAddr>().unwrap(), 53).into(),
            },
            input: None,
            mark,
            user: 0,
        })
    }

    #[test]
    fn the_rules_of_wg_quick_spare_marked_packets_and_specific_routes() {
        let here = with_rules([
            RoutingRule {
                suppress_prefix_length: Some(0),
                ..rule(32764, RuleAction::Lookup(Route::MAIN_TABLE))
            },
            RoutingRule {
                inverted: true,
                mark: Some((0xca6c, u32::MAX)),
                ..rule(32765, RuleAction::Lookup(52))
            },
        ]);
        assert_eq!(choose(&here, "10.0.2.9", 0).device(), Some(1));
        assert_eq!(choose(&here, "192.0.2.9", 0xca6c).device(), Some(1));
        let diverted = choose(&here, "192.0.2.9", 0);
        assert_eq!(diverted.device(), Some(2));
        assert_eq!(
            text!("{}", diverted.rule).to_string(),
            "32765: not from all fwmark 0xca6c lookup 52"
        );
    }

    #[test]
    fn a_throw_route_and_an_empty_table_go_on_to_the_next_rule() {
        let mut here = with_rules([52, 53].map(|table| rule(table, RuleAction::Lookup(table))));
        here.routes.push(Route {
            kind: "throw".into(),
            ..route("10.0.2.0/24", 52, 0)
        });
        let choice = choose(&here, "10.0.2.9", 0);
        assert_eq!((choice.device(), choice.rule), (Some(1), None));
    }

    #[test]
    fn goto_skips_rules_only_if_its_target_exists() {
        for (target, way) in [(32766, Way::Out), (500, Way::Discarded)] {
            let here = with_rules([
                rule(10, RuleAction::Goto(target)),
                rule(20, RuleAction::Discard("prohibit".into())),
            ]);
            assert_eq!(choose(&here, "10.0.2.9", 0).way, way);
        }
    }

    #[test]
    fn with_the_main_rule_gone_there_is_no_route() {
        let mut here = with_rules([]);
        here.routing_rules.truncate(1);
        assert_eq!(choose(&here, "10.0.2.9", 0).way, Way::NoRoute);
    }

    #[test]
    fn of_equal_routes_the_first_wins() {
        let mut here = with_rules([]);
        here.routes.push(route("10.0.2.0/24", Route::MAIN_TABLE, 3));
        assert_eq!(choose(&here, "10.0.2.9", 0).device(), Some(1));
    }
}
