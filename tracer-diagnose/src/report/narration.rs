//! Puts a packet's events into words.

use tracer_model::net::{Direction, Family, Hook, Tuple};
use tracer_model::netfilter::Verdict;
use tracer_model::node::Link;
use tracer_model::record::{Content, Event, LossKind, Point, RuleStep};
use tracer_model::text::{Text, text};

use super::hops::{Hop, HopKind};
use crate::evidence::{Case, Passage, rule_of};
use crate::journey::{Outcome, Packet};

struct Narrator<'a> {
    case: &'a Case<'a>,
    packet: &'a Packet,
    is_decisive: bool,
    hops: Vec<Hop>,
}

pub fn hops(case: &Case, packet: &Packet, is_decisive: bool) -> Vec<Hop> {
    let mut narrator = Narrator {
        case,
        packet,
        is_decisive,
        hops: Vec::new(),
    };
    let first = packet.first();
    // The node's own packets are translated before the first tracepoint.
    let as_made = first
        .translation()
        .map(|(original, _)| original)
        .filter(|_| packet.direction() == Direction::Request);
    // A socket load balancer translates a call, before there is a packet.
    let as_dialled = Tuple {
        destination: case.exchange.server,
        ..first.headers.tuple
    };
    let is_balanced = case.node.ebpf_datapath.is_some()
        && packet.direction() == Direction::Request
        && packet.is_substantial();
    let mut before = (as_made.or(is_balanced.then_some(as_dialled))).unwrap_or(first.headers.tuple);
    let mut rewritten_at = None;
    let mut rest = packet.events();
    let mut passages = case.passages_of(packet);
    passages.retain(|one| one.is_borne_out() && !one.is_plain(case.node));
    let mut calls = case.exchange.calls_with(packet).peekable();
    for run in packet.events().chunk_by(is_same_walk) {
        let event = &run[0];
        while let Some(call) = calls.next_if(|call| call.time_ns < event.time_ns) {
            narrator.event(call);
        }
        rest = &rest[run.len()..];
        let witness = narrator.later_witness(event, rest).unwrap_or(event);
        let now = Tuple {
            destination: witness.headers.tuple.destination,
            ..event.headers.tuple
        };
        if !matches!(event.headers.content, Content::Error { .. }) {
            narrator.translation(rewritten_at.take().unwrap_or(witness), before, now);
        }
        before = now;
        let is_witnessed = |one: &&Passage| one.witness.is_some_and(|it| std::ptr::eq(it, event));
        if let Some(passage) = passages.iter().find(is_witnessed) {
            narrator.route(event, passage);
        }
        match &event.point {
            Point::Nat => rewritten_at = Some(event),
            Point::Rule(_) => narrator.walk(run, now),
            _ => narrator.event(event),
        }
    }
    if let Some(passage) = passages.iter().find(|one| one.witness.is_none()) {
        narrator.route(packet.last(), passage);
    }
    calls.for_each(|call| narrator.event(call));
    narrator.restoration_at_the_socket(before);
    narrator.hops
}

fn is_same_walk(one: &Event, next: &Event) -> bool {
    let (Point::Rule(step), Point::Rule(following)) = (&one.point, &next.point) else {
        return false;
    };
    let base_chain =
        |step: &'_ RuleStep| (step.family, step.table.clone(), step.base_chain.clone());
    matches!(step.verdict, Verdict::Jump | Verdict::Goto)
        && base_chain(step) == base_chain(following)
}

impl Narrator<'_> {
    fn add(&mut self, event: &Event, kind: HopKind, text: Text, minor: bool) -> &mut Hop {
        let node = self.case.node;
        self.hops.push_mut(Hop {
            kind,
            time_us: Some(event.time_ns.saturating_sub(self.started_ns()) / 1000),
            node: node.name().to_owned(),
            pod: node.pod(event.netns).map(|pod| pod.name.clone()),
            interface: self.link(event).map(|link| link.name.clone()),
            hook: None,
            chains: Vec::new(),
            text,
            source: event.headers.tuple.source,
            destination: event.headers.tuple.destination,
            minor,
            fault: false,
            edge: false,
            rules: Vec::new(),
            conntrack: event.conntrack.as_deref().cloned(),
            tunnel: event.tunnel,
            drop: event.loss().filter(|_| kind == HopKind::Drop).cloned(),
            by_a_program: node.ebpf_datapath.is_some() && event.translation().is_none(),
            headers: Some(event.headers.clone()),
        })
    }

    fn started_ns(&self) -> u64 {
        self.case
            .exchange
            .packets
            .first()
            .unwrap_or(self.packet)
            .first()
            .time_ns
    }

    fn link(&self, event: &Event) -> Option<&Link> {
        self.case.node.link(event.netns, event.device)
    }

    /// A trace message is given the addresses of the sighting before it. Past routing, its
    /// destination has been translated, which only the next sighting shows.
    fn later_witness<'e>(&self, event: &Event, rest: &'e [Event]) -> Option<&'e Event> {
        let Point::Rule(step) = &event.point else {
            return None;
        };
        let rules = &self.case.node.namespace(event.netns)?.rules;
        let hook = rules.hook_of(step.family, &step.table, &step.base_chain)?;
        let next = rest
            .iter()
            .find(|next| !matches!(next.point, Point::Rule(_)))?;
        (matches!(hook, Hook::Forward | Hook::Input | Hook::Postrouting)
            && (next.netns, next.tunnel) == (event.netns, event.tunnel)
            && next.headers.tuple.destination != event.headers.tuple.destination)
            .then_some(next)
    }

    fn route(&mut self, event: &Event, passage: &Passage) {
        let hop = self.add(event, HopKind::Route, passage.account(), false);
        (hop.time_us, hop.interface) = (None, None);
    }

    fn translation(&mut self, event: &Event, before: Tuple, after: Tuple) {
        let is_request = self.packet.direction() == Direction::Request;
        let service = self
            .case
            .node
            .service_name(self.case.exchange.protocol, before.destination);
        let service = service.map(|name| text!(" ({name})")).unwrap_or_default();
        let (old, new) = (before.destination, after.destination);
        let destination = (old != new).then(|| match is_request {
            true => text!("DNAT {old}{service} → {new}"),
            false => text!("destination restored to {new}"),
        });
        let source = (before.source != after.source).then(|| match is_request {
            true => text!("SNAT {} → {}", before.source, after.source),
            false => text!("source restored to {}", after.source),
        });
        for text in destination.into_iter().chain(source) {
            let hop = self.add(event, HopKind::Nat, text, false);
            (hop.interface, hop.source, hop.destination) = (None, after.source, after.destination);
        }
    }

    /// Tracepoints last see a reply to the node's own socket before conntrack has translated it.
    fn restoration_at_the_socket(&mut self, seen: Tuple) {
        let mut sightings = self
            .packet
            .events()
            .iter()
            .filter(|event| !matches!(event.point, Point::Rule(_)));
        let (exchange, Some(last)) = (self.case.exchange, sightings.next_back()) else {
            return;
        };
        let was_taken = self.case.fate.outcome == Outcome::Answered
            && self.packet.direction() == Direction::Reply
            && self.packet.is_substantial()
            && (Some(last.netns), &last.point) == (exchange.origin, &Point::Receive);
        let has_entry = exchange
            .request()
            .is_some_and(|request| request.first().translation().is_some());
        if was_taken && has_entry {
            let known = self.hops.len();
            self.translation(
                last,
                seen,
                Tuple {
                    source: exchange.server,
                    destination: exchange.client,
                },
            );
            self.hops[known..]
                .iter_mut()
                .for_each(|hop| hop.time_us = None);
        }
    }

    /// One run of a base chain.
    fn walk(&mut self, run: &[Event], addresses: Tuple) {
        let steps: Vec<_> = run
            .iter()
            .filter_map(|event| {
                if let Point::Rule(step) = &event.point {
                    Some(step)
                } else {
                    None
                }
            })
            .collect();
        let (Some(last), Some(here)) = (steps.last(), self.case.node.namespace(run[0].netns))
        else {
            return;
        };
        let rules = steps
            .iter()
            .filter(|step| step.handle.is_some())
            .filter_map(|step| rule_of(here, step));
        let mut chains: Vec<_> = rules
            .map(|rule| rule.chain)
            .filter(|chain| *chain != last.base_chain)
            .collect();
        chains.dedup();
        let is_stopped = matches!(last.verdict, Verdict::Drop | Verdict::Queue);
        // Only a chain that translates or stops the packet is worth a line of its own.
        let has_translated = last.handle.is_some()
            && rule_of(here, last).is_some_and(|rule| {
                rule.verdict != Some(Verdict::Accept) && rule.verdict != Some(Verdict::Jump)
            });
        let minor = !is_stopped && (!has_translated || chains.is_empty());
        let how = if last.handle.is_some() {
            ""
        } else {
            " by policy"
        };
        chains.insert(0, last.base_chain.clone());
        let text = text!("{} {}: {}{how}", last.family, last.table, last.verdict);
        let is_timed = self
            .packet
            .events()
            .iter()
            .any(|event| matches!(event.point, Point::HookEntered { .. }));
        let hop = self.add(&run[0], HopKind::Rule, text, minor);
        hop.time_us = hop.time_us.filter(|_| is_timed);
        hop.destination = addresses.destination;
        let matched = steps.iter().filter_map(|step| rule_of(here, step));
        hop.rules = matched.map(|rule| rule.text).collect();
        (hop.interface, hop.chains, hop.hook) = (
            None,
            chains,
            here.rules
                .hook_of(last.family, &last.table, &last.base_chain),
        );
    }

    fn event(&mut self, event: &Event) {
        let at_hook = |family: Family, hook: Hook, what: &'static str| match family {
            Family::Bridge | Family::Netdev => text!("{family} {hook} hook: {what}"),
            _ => text!("{hook} hook: {what}"),
        };
        let (kind, text, hook) = match &event.point {
            Point::Transmit => return self.transmit(event),
            Point::Receive => return self.receive(event),
            Point::Drop(_) => return self.drop(event),
            Point::Rule(_) | Point::Nat => return,
            Point::Function { name } => {
                self.add(event, HopKind::Function, text!("{name}()"), false);
                return;
            }
            Point::Socket => (HopKind::Socket, text!("handed to the socket"), None),
            Point::HookEntered { family, hook } => (
                HopKind::Hook,
                at_hook(
                    *family,
                    *hook,
                    if self.has_passed(event) {
                        "accept"
                    } else {
                        "entered"
                    },
                ),
                Some(*hook),
            ),
            Point::HookAccepted { family, hook } => (
                HopKind::Hook,
                at_hook(*family, *hook, "accept"),
                Some(*hook),
            ),
            Point::Queue => (HopKind::Hook, text!("queued for user space"), None),
            Point::LegacyTable { table } => {
                (HopKind::Rule, text!("iptables-legacy table {table}"), None)
            }
            Point::ConntrackLookup => (HopKind::Conntrack, text!("conntrack look-up"), None),
            Point::ConntrackConfirm => {
                (HopKind::Conntrack, text!("conntrack entry confirmed"), None)
            }
            Point::BridgeForward => (HopKind::Bridge, text!("bridged to one port"), None),
            Point::BridgeFlood => (HopKind::Bridge, text!("flooded to every port"), None),
        };
        self.add(event, kind, text, true).hook = hook;
    }

    /// It was seen past this hook. An older capture has an event of its own for that.
    fn has_passed(&self, entry: &Event) -> bool {
        let events = self.packet.events();
        let mut later = events
            .iter()
            .skip_while(|event| !std::ptr::eq(*event, entry))
            .skip(1);
        let is_past_it = |event: &Event| match &event.point {
            Point::Drop(loss) => loss.kind() != LossKind::Netfilter,
            point => matches!(
                point,
                Point::HookEntered { .. } | Point::Transmit | Point::Receive | Point::Socket
            ),
        };
        events
            .iter()
            .all(|event| !matches!(event.point, Point::HookAccepted { .. }))
            && later.any(is_past_it)
    }

    fn transmit(&mut self, event: &Event) {
        let (node, link) = (self.case.node, self.link(event));
        let is_outward =
            link.is_some_and(|link| link.pod.is_none() && !link.is_bridge() && !link.loopback);
        let is_last = std::ptr::eq(event, self.packet.last());
        let is_misaddressed = self.is_decisive
            && self.case.fate.outcome == Outcome::Misaddressed
            && event.netns == node.host.id
            && link.is_some_and(|link| !link.is_bridge());
        let (text, minor) = match event.tunnel {
            _ if is_misaddressed => {
                let how = if event.conntrack.is_none() {
                    "passed conntrack by"
                } else {
                    "not translated"
                };
                (
                    text!(
                        "{how}: source not restored to {}",
                        self.case.exchange.expected_source().ip()
                    ),
                    false,
                )
            }
            Some(outer) => (
                match event.tunnel_protocol {
                    Some(_) => text!("left in a tunnel to {}", outer.destination.ip()),
                    None => text!("left in a tunnel to {}", outer.destination),
                },
                !is_outward,
            ),
            None if event.netns != node.host.id => (text!("sent"), false),
            None if link.is_some_and(Link::is_tunnel) => (text!("entered the tunnel"), false),
            None if is_outward => (text!("left the node"), false),
            None => (
                text!("sent on{}", tracking(event)),
                !is_last && !std::ptr::eq(event, self.packet.first()),
            ),
        };
        let fault = is_misaddressed
            || (is_last && self.is_decisive && !self.case.fate.outcome.is_success());
        let edge = event.netns == node.host.id && is_outward && is_last;
        let hop = self.add(event, HopKind::Transmit, text, minor);
        (hop.fault, hop.edge) = (fault, edge);
    }

    fn receive(&mut self, event: &Event) {
        let link = self.link(event);
        let is_from_outside = link.is_some_and(|link| {
            link.pod.is_none() && !link.is_bridge() && !link.loopback && !link.is_tunnel()
        });
        let is_last = std::ptr::eq(event, self.packet.last());
        let (text, minor) = match event.tunnel {
            Some(outer) => (
                text!("arrived in a tunnel from {}", outer.source.ip()),
                !is_from_outside,
            ),
            None if event.netns != self.case.node.host.id => (text!("delivered"), false),
            None if is_from_outside => (text!("arrived"), false),
            None => (text!("received{}", tracking(event)), !is_last),
        };
        let fault = is_last
            && self.is_decisive
            && matches!(self.case.fate.outcome, Outcome::Vanished | Outcome::Reset);
        let is_first = std::ptr::eq(event, self.packet.first());
        let edge = event.netns == self.case.node.host.id && is_from_outside && is_first;
        let hop = self.add(event, HopKind::Receive, text, minor);
        (hop.fault, hop.edge) = (fault, edge);
    }

    fn drop(&mut self, event: &Event) {
        let Some(loss) = event.loss() else { return };
        let decision = self.case.decision().filter(|_| self.is_decisive);
        if let Some(decision) = decision.filter(|decision| decision.inferred)
            && let Some(rule) = &decision.rule
        {
            let text = text!(
                "{} {}: {} (inferred)",
                rule.backend,
                rule.table,
                rule.verdict.unwrap_or(Verdict::Drop)
            );
            let hop = self.add(event, HopKind::Rule, text, false);
            (hop.time_us, hop.interface, hop.chains, hop.hook) =
                (None, None, decision.chains.clone(), decision.hook);
            hop.rules.push(rule.text.clone());
        }
        let fault = self.is_decisive;
        let hop = self.add(event, HopKind::Drop, text!("dropped ({loss})"), false);
        (hop.fault, hop.hook) = (fault, decision.and_then(|decision| decision.hook));
    }
}

fn tracking(event: &Event) -> Text {
    event
        .conntrack
        .as_ref()
        .map(|entry| text!(" (conntrack: {})", entry.state))
        .unwrap_or_default()
}
