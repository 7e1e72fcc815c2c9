//! For each namespace that routed a packet: the rule, table and route that chose its way.
//!
//! The kernel reports none of that, so it is worked out from the snapshot and held against where
//! the packet was seen next. Only a choice that agrees is evidence.

use std::net::IpAddr;

use tracer_model::net::{Direction, Protocol, Tuple};
use tracer_model::node::{Link, Namespace, Node, Route, RouteChoice, RouteQuery, Way};
use tracer_model::record::{Content, Event, LossKind, Point};
use tracer_model::text::{Text, text};

use super::case::Case;
use crate::journey::{Outcome, Packet};

/// kube-proxy clears it again before the packet leaves.
const MASQUERADE_MARK: u32 = 0x4000;

/// One packet's routing in one namespace.
#[derive(Clone, Copy)]
pub struct Passage<'a> {
    pub here: &'a Namespace,
    pub query: RouteQuery<'a>,
    pub choice: RouteChoice<'a>,
    /// The packet's first sighting here.
    pub entry: Option<&'a Event>,
    /// Its first after the choice: as it left, or was dropped.
    pub witness: Option<&'a Event>,
}

impl<'a> Passage<'a> {
    pub fn supposed(here: &'a Namespace, query: RouteQuery<'a>) -> Self {
        Self {
            here,
            query,
            choice: here.choose_route(&query),
            entry: None,
            witness: None,
        }
    }

    /// What would happen to a packet that went the other way.
    pub fn reversed(&self) -> Self {
        let query = RouteQuery {
            tuple: self.query.tuple.reversed(),
            input: self.link().map(|link| &link.name),
            mark: 0,
            ..self.query
        };
        Self::supposed(self.here, query)
    }

    pub fn destination(&self) -> IpAddr {
        self.query.tuple.destination.ip()
    }

    /// The link that it was routed to.
    pub fn link(&self) -> Option<&'a Link> {
        let seen = self.witness.map(device_of);
        let seen = seen.filter(|device| self.choice.leaves_by(*device));
        self.here.link(seen.or(self.choice.device())?)
    }

    /// Not known for a multipath route.
    pub fn next_hop(&self) -> Option<IpAddr> {
        let route = self.choice.route.filter(|route| route.devices.len() == 1)?;
        Some(route.gateway.unwrap_or(self.destination()))
    }

    /// Nothing that was seen of the packet says otherwise.
    pub fn is_borne_out(&self) -> bool {
        let Some(witness) = self.witness else {
            return true;
        };
        let device = device_of(witness);
        let has_no_way_out = self.here.link(device).is_none_or(|link| link.loopback);
        let is_before_or_beside_routing = witness.loss().is_some_and(|loss| {
            matches!(
                loss.kind(),
                LossKind::Netfilter
                    | LossKind::TrafficControlIn
                    | LossKind::Xdp
                    | LossKind::OtherHost
                    | LossKind::ReversePath
            )
        });
        match self.choice.way {
            Way::Out => self.choice.leaves_by(device),
            Way::In => device != 0 && has_no_way_out || witness.lost_to(LossKind::NoSocket),
            Way::Discarded | Way::NoRoute => {
                witness.loss().is_some() && has_no_way_out && !is_before_or_beside_routing
            }
        }
    }

    /// The other routes of its table that have the destination too, and lead elsewhere.
    pub fn beaten(&self) -> impl Iterator<Item = &'a Route> + use<'a> {
        let (here, destination) = (self.here, self.destination());
        self.choice.route.into_iter().flat_map(move |winner| {
            let all = here.routes_for(winner.table, destination);
            all.filter(|other| !other.devices.is_empty() && other.devices != winner.devices)
        })
    }

    /// Whether it is the way to `port`, the node's end of a pod's link.
    pub fn leads_to(&self, port: &Link) -> bool {
        (self.here.routing_link(port.index)).is_some_and(|way| self.choice.leaves_by(way.index))
    }

    /// The kernel's own rules, and a route that no other contests.
    pub fn is_plain(&self, node: &Node) -> bool {
        let is_contested = |winner: &Route| {
            !winner.is_default() && (self.beaten()).any(|it| it.destination == winner.destination)
        };
        let is_by_a_second_link = || {
            node.pod(self.here.id).is_some()
                && (self.link())
                    .is_some_and(|it| node.port_behind(self.here.id, it.index).is_none())
        };
        let misses_its_pod = || {
            let mut ports = node.holders_of(self.destination()).map(|(_, port)| port);
            self.here.id == node.host.id && ports.any(|it| !it.has_programs() && !self.leads_to(it))
        };
        self.choice.rule.is_none()
            && match self.choice.way {
                Way::In => true,
                Way::Out => {
                    !self.choice.route.is_some_and(is_contested)
                        && !is_by_a_second_link()
                        && !misses_its_pod()
                }
                Way::Discarded | Way::NoRoute => false,
            }
    }

    /// As `ip rule` and `ip route` print them.
    pub fn account(&self) -> Text {
        let route = (self.choice.route).map(|route| text!("route {}", self.here.show_route(route)));
        match (self.choice.rule, route) {
            (Some(rule), Some(route)) => text!("ip rule {rule} → {route}"),
            (Some(rule), None) => text!("ip rule {rule}"),
            (None, Some(route)) => route,
            (None, None) => text!("no route to {}", self.destination()),
        }
    }
}

/// Where it was sent, or where its route led when it was dropped.
fn device_of(witness: &Event) -> u32 {
    (witness.loss()).map_or(witness.device, |loss| loss.route_device)
}

impl<'a> Case<'a> {
    /// With those that are not borne out.
    pub(crate) fn passages_of(&self, packet: &'a Packet) -> Vec<Passage<'a>> {
        let place = |event: &Event| (event.netns, event.tunnel.is_some());
        let legs = packet
            .events()
            .chunk_by(|one, next| place(one) == place(next));
        // An error has the addresses of the packet that it quotes.
        legs.filter(|_| !matches!(packet.content(), Content::Error { .. }))
            .filter_map(|leg| self.passage(leg))
            .collect()
    }

    /// Those of the packet that failed. One that was never seen has only that in its sender.
    pub(crate) fn failed_passages(&self) -> Vec<Passage<'a>> {
        let (exchange, node) = (self.exchange, self.node);
        let unsent = |here: Option<&'a Namespace>, tuple: Tuple| {
            Some(Passage::supposed(here?, self.made_here(tuple)))
        };
        let packet = match self.fate.outcome {
            Outcome::Refused => exchange.request(),
            _ => self.fate.packet,
        };
        let mut passages = packet.map_or_else(Vec::new, |packet| self.passages_of(packet));
        passages.extend(match (self.fate.outcome, self.last()) {
            (Outcome::Unseen, _) => unsent(
                exchange.origin.and_then(|origin| node.namespace(origin)),
                Tuple {
                    source: exchange.client,
                    destination: exchange.server,
                },
            ),
            (Outcome::Unanswered, Some(last)) => unsent(self.here(), last.headers.tuple.reversed()),
            _ => None,
        });
        passages
    }

    /// The routing that may be to blame: those passages, and the way back to a source that the
    /// kernel refused for its reverse path.
    pub(crate) fn passages_in_question(&self) -> Vec<Passage<'a>> {
        if self.dropping_rule().is_some() {
            return Vec::new();
        }
        let mut passages = self.failed_passages();
        let way_back = self.reverse_path().or_else(|| self.way_back_to_an_asker());
        passages.retain(Passage::is_borne_out);
        passages.extend(way_back);
        passages
    }

    /// The look-up by which the reverse-path filter dropped the packet.
    pub(crate) fn reverse_path(&self) -> Option<Passage<'a>> {
        let (loss, dropped) = (self.loss()?, self.failed_passages().pop()?);
        let link = dropped.here.routing_link(self.last()?.input_device)?;
        let setting = |name| dropped.here.sysctls.in_effect(&link.name, name);
        let mut query = dropped.reversed().query;
        query.mark = loss.mark * u32::from(setting("src_valid_mark") > Some(0));
        let back = Passage::supposed(dropped.here, query);
        // An older kernel gives no reason.
        let may_be_it = loss.reason.is_none()
            && (loss.function.as_deref()).is_some_and(|name| name.starts_with("ip_rcv_finish"))
            && back.destination().is_ipv4()
            && back.fails_the_filter(link, setting("rp_filter").unwrap_or(0));
        (loss.kind() == LossKind::ReversePath || may_be_it).then_some(back)
    }

    fn made_here(&self, tuple: Tuple) -> RouteQuery<'a> {
        RouteQuery {
            protocol: self.exchange.protocol,
            tuple,
            input: None,
            mark: 0,
            user: 0,
        }
    }

    fn passage(&self, leg: &'a [Event]) -> Option<Passage<'a>> {
        let (entry, here) = (&leg[0], self.node.namespace(leg[0].netns)?);
        let witness = leg
            .iter()
            .find(|it| it.point == Point::Transmit || it.loss().is_some());
        let end = witness.or(leg.last())?;
        let is_bridged = end.point == Point::Transmit && here.bridge_of(end.device).is_some();
        // Until it is seen again, nothing says which endpoint it was given.
        let destination = end.outermost().destination;
        let is_untold = witness.is_none()
            && !self
                .node
                .endpoints(end.headers.protocol, destination)
                .is_empty();
        if is_bridged || is_untold {
            return None;
        }
        let input = entry.came_in_by();
        // Sources are translated after routing, and destinations before it.
        let as_made = entry
            .translation()
            .filter(|_| entry.direction == Direction::Request);
        let source = as_made
            .map_or(entry.outermost(), |(original, _)| original)
            .source;
        let is_the_probes = Some(here.id) == self.exchange.origin && input.is_none();
        let probe = self.exchange.probe.as_ref().filter(|_| is_the_probes);
        let query = RouteQuery {
            protocol: entry
                .tunnel
                .map_or(entry.headers.protocol, |_| Protocol::Udp),
            input: input.and_then(|index| Some(&here.routing_link(index)?.name)),
            user: probe.map_or(0, |probe| probe.user),
            ..self.made_here(Tuple {
                source,
                destination,
            })
        };
        let with_mark = |mark| Passage {
            entry: Some(entry),
            witness,
            ..Passage::supposed(here, RouteQuery { mark, ..query })
        };
        // Rules after routing may have changed the mark.
        let last_mark = end.loss().map_or(end.mark, |loss| loss.mark);
        let was_masqueraded = source != end.outermost().source;
        let earlier = [
            was_masqueraded.then_some(last_mark | MASQUERADE_MARK),
            Some(entry.mark),
        ];
        let earlier = earlier
            .into_iter()
            .flatten()
            .filter(|mark| *mark != last_mark);
        let as_last_seen = with_mark(last_mark);
        let mut all = [as_last_seen].into_iter().chain(earlier.map(with_mark));
        all.find(Passage::is_borne_out).or(Some(as_last_seen))
    }
}

impl Passage<'_> {
    /// Whether, as the way back to a packet's source, it fails `rp_filter` on the packet's link.
    pub fn fails_the_filter(&self, link: &Link, mode: i64) -> bool {
        mode != 0
            && (self.choice.way != Way::Out || mode == 1 && !self.choice.leaves_by(link.index))
    }
}
