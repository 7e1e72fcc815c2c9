//! Finds the rule behind a netfilter drop.
//!
//! Where rules were traced, the last step is the answer. iptables-legacy cannot be traced, nor can
//! anything in a light watch. There the packet is matched against the rules as it looked when it
//! was dropped, and the counters settle what matching cannot. Such a rule is marked as inferred.

use tracer_model::net::{Direction, Hook, Protocol, Tuple};
use tracer_model::netfilter::{Backend, ConntrackState, PacketFacts, Rule, Stop, Trail, Verdict};
use tracer_model::node::Namespace;
use tracer_model::record::{Content, Event, Loss, LossKind, Point, RuleStep};
use tracer_model::text::ChainName;

use super::case::Case;

#[derive(Debug, Default)]
pub struct Decision {
    pub hook: Option<Hook>,
    /// `None` when no rule dropped it, or none could be singled out.
    pub rule: Option<Rule>,
    /// The chains that led to the rule.
    pub chains: Vec<ChainName>,
    pub inferred: bool,
    pub is_certain: bool,
    /// The rules that could have dropped it, when several could.
    pub suspects: Vec<Rule>,
}

impl Decision {
    pub(super) fn find(case: &Case) -> Option<Self> {
        let loss = case
            .loss()
            .filter(|loss| loss.kind() == LossKind::Netfilter)?;
        let (here, last) = (case.here()?, case.last()?);
        let visit = case.fate.packet?.last_visit();
        let visit: Vec<_> = visit
            .iter()
            .filter(|event| event.tunnel.is_some() == last.tunnel.is_some())
            .collect();
        let steps: Vec<_> = visit.iter().filter_map(|event| step_of(event)).collect();
        if let Some(decision) = Self::from_trace(here, &steps) {
            return Some(decision);
        }

        let observed = open_hook(&visit);
        let hooks = observed.map_or_else(|| possible_hooks(here, last, loss), |hook| vec![hook]);
        let baseline = case.baseline.namespace(here.id).map(|then| &then.rules);
        let has_counted = |rule: &Rule| {
            let before = baseline
                .and_then(|rules| rules.counter_of(rule))
                .unwrap_or(0);
            rule.packets.map(|now| now != before)
        };
        let inferred = hooks.iter().find_map(|hook| {
            let mut stops = here
                .rules
                .walk(*hook, &facts(case, here, last, *hook))
                .stops;
            // The trace has cleared the rules that it covers.
            stops.retain(|stop| steps.is_empty() || stop.rule.backend == Backend::IptablesLegacy);
            stops.retain(|stop| stop.certain || has_counted(&stop.rule) != Some(false));
            Self::from_stops(*hook, stops, has_counted)
        });
        let only = || hooks.first().copied().filter(|_| hooks.len() == 1);
        Some(inferred.unwrap_or_else(|| Self {
            hook: only(),
            ..Self::default()
        }))
    }

    fn from_trace(here: &Namespace, steps: &[&RuleStep]) -> Option<Self> {
        let last = steps
            .last()
            .filter(|step| matches!(step.verdict, Verdict::Drop | Verdict::Queue))?;
        let is_same_run =
            |step: &&&RuleStep| (&step.table, &step.base_chain) == (&last.table, &last.base_chain);
        let run = steps
            .iter()
            .rev()
            .take_while(is_same_run)
            .filter_map(|step| rule_of(here, step));
        let mut chains: Vec<_> = run.map(|rule| rule.chain).collect();
        chains.reverse();
        chains.dedup();
        let hook = here
            .rules
            .hook_of(last.family, &last.table, &last.base_chain);
        Some(Self {
            hook,
            // The ruleset may have been replaced since, and its handles given out again.
            rule: rule_of(here, last).filter(|rule| {
                !matches!(
                    rule.verdict,
                    Some(Verdict::Accept | Verdict::Jump | Verdict::Goto | Verdict::Return)
                )
            }),
            chains,
            is_certain: true,
            ..Self::default()
        })
    }

    /// For a probe that could not be traced: the rule that its request or its reply would meet on
    /// the node, if that has counted a packet.
    pub(crate) fn predict(case: &Case, request: Tuple) -> Option<(Direction, Self)> {
        let host = &case.node.host;
        let device = |address| {
            Some(
                host.link(*host.route_to(address)?.devices.first()?)?
                    .name
                    .clone(),
            )
        };
        let has_counted = |rule: &Rule| {
            Some(rule.packets? != case.baseline.host.rules.counter_of(rule).unwrap_or(0))
        };

        let packets = [
            (Direction::Request, request, ConntrackState::New),
            (
                Direction::Reply,
                request.reversed(),
                ConntrackState::Established,
            ),
        ];
        packets.into_iter().find_map(|(direction, tuple, state)| {
            let (is_from_here, is_for_here) = (
                host.owns(tuple.source.ip()),
                host.owns(tuple.destination.ip()),
            );
            let hook = match (is_from_here, is_for_here) {
                (true, _) => Hook::Output,
                (_, true) => Hook::Input,
                _ => Hook::Forward,
            };
            let facts = PacketFacts {
                input: device(tuple.source.ip()).filter(|_| !is_from_here),
                output: device(tuple.destination.ip()).filter(|_| !is_for_here),
                state: Some(state),
                translated: Some(request.destination != case.exchange.server),
                ..PacketFacts::new(case.exchange.protocol, tuple)
            };
            let mut stops = host.rules.walk(hook, &facts).stops;
            stops.retain(|stop| has_counted(&stop.rule).unwrap_or(stop.certain));
            let decision = Self::from_stops(hook, stops, has_counted)?;
            decision.rule.is_some().then_some((direction, decision))
        })
    }

    fn from_stops(
        hook: Hook,
        stops: Vec<Stop>,
        has_counted: impl Fn(&Rule) -> Option<bool>,
    ) -> Option<Self> {
        let counted: Vec<_> = stops
            .iter()
            .filter(|stop| has_counted(&stop.rule) == Some(true))
            .collect();
        let certain = stops
            .iter()
            .find(|stop| stop.certain && has_counted(&stop.rule) != Some(false));
        let chosen = match (certain, &counted[..], &stops[..]) {
            (_, _, []) => return None,
            (Some(stop), _, _) | (None, &[stop], _) | (None, [], [stop]) => Some(stop),
            _ => None,
        };
        Some(Self {
            hook: Some(hook),
            rule: chosen.map(|stop| stop.rule.clone()),
            chains: chosen.map(|stop| stop.chains.clone()).unwrap_or_default(),
            inferred: true,
            is_certain: chosen
                .is_some_and(|stop| stop.certain && has_counted(&stop.rule) == Some(true)),
            suspects: stops
                .iter()
                .filter(|_| chosen.is_none())
                .map(|stop| stop.rule.clone())
                .collect(),
        })
    }

    /// No rule was even a candidate: one of netfilter's own hooks dropped it.
    pub fn has_no_rule(&self) -> bool {
        self.rule.is_none() && self.suspects.is_empty() && !self.is_certain
    }
}

impl Case<'_> {
    /// The policies and sets that the packet met on its way to the rule that dropped it.
    pub(crate) fn trail(&self) -> Option<Trail> {
        let (decision, here) = (self.decision()?, self.here()?);
        let (rule, hook) = (decision.rule.as_ref()?, decision.hook?);
        let packet = facts(self, here, self.last()?, hook);
        let first_chain = decision.chains.first().map(ChainName::as_str);
        Some(here.rules.retrace(first_chain, rule, hook, &packet))
    }
}

pub fn rule_of(here: &Namespace, step: &RuleStep) -> Option<Rule> {
    match step.handle {
        Some(handle) => here.rules.rule(step.family, &step.table, handle),
        None => here
            .rules
            .policy(step.family, &step.table, &step.base_chain),
    }
}

fn step_of(event: &Event) -> Option<&RuleStep> {
    if let Point::Rule(step) = &event.point {
        Some(step)
    } else {
        None
    }
}

/// The innermost hook that the packet entered and did not leave.
fn open_hook(visit: &[&Event]) -> Option<Hook> {
    let mut open = Vec::new();
    for event in visit {
        match event.point {
            Point::HookEntered { hook, .. } => open.push(hook),
            Point::HookAccepted { .. } => drop(open.pop()),
            _ => {}
        }
    }
    open.pop()
}

/// Whether the packet had a route yet, and where it led, narrows down the hook.
fn possible_hooks(here: &Namespace, drop: &Event, loss: &Loss) -> Vec<Hook> {
    let is_for_here = here.owns(drop.outermost().destination.ip());
    let is_on_a_port =
        here.bridge_of(drop.device).is_some() || here.bridge_of(drop.input_device).is_some();
    match (drop.input_device, loss.route_device) {
        (0, _) => vec![Hook::Output, Hook::Postrouting, Hook::Egress],
        // A bridge forwards with no route.
        _ if is_on_a_port && !is_for_here => vec![
            Hook::Ingress,
            Hook::Prerouting,
            Hook::Forward,
            Hook::Postrouting,
        ],
        (_, 0) => vec![Hook::Ingress, Hook::Prerouting],
        _ if is_for_here => vec![Hook::Input, Hook::Prerouting],
        _ => vec![Hook::Forward, Hook::Postrouting, Hook::Egress],
    }
}

fn facts(case: &Case, here: &Namespace, drop: &Event, hook: Hook) -> PacketFacts {
    let protocol = if drop.tunnel.is_some() {
        Protocol::Udp
    } else {
        drop.headers.protocol
    };
    let tuple = drop.outermost();
    let name = |index| here.routing_link(index).map(|link| link.name.clone());
    let port = |index| {
        here.bridge_of(index)
            .and(here.link(index))
            .map(|link| link.name.clone())
    };
    let entered_by = case
        .fate
        .packet
        .and_then(|packet| packet.last_visit().first())
        .map(|event| event.device);
    let is_outbound = matches!(
        hook,
        Hook::Forward | Hook::Output | Hook::Postrouting | Hook::Egress
    );
    let route_device = drop
        .loss()
        .map(|loss| loss.route_device)
        .filter(|device| *device != 0);
    // kube-proxy's rules turn conntrack on, so past prerouting a packet with no entry is invalid.
    let is_tracked = here.id == case.node.host.id
        && case.node.services().mode.is_some()
        && hook > Hook::Prerouting;
    PacketFacts {
        outer_protocol: drop.tunnel_protocol,
        tcp_flags: match drop.headers.content {
            Content::Segment { flags, .. } if drop.tunnel.is_none() => Some(flags),
            _ => None,
        },
        input: name(drop.input_device),
        output: name(route_device.unwrap_or(drop.device)).filter(|_| is_outbound),
        bridge_input: entered_by.and_then(port).filter(|_| drop.input_device != 0),
        bridge_output: port(drop.device).filter(|_| is_outbound),
        bridged: here.bridge_of(drop.device).is_some()
            || here.link(drop.device).is_some_and(|link| link.is_bridge()),
        mark: drop.loss().map(|loss| loss.mark),
        state: drop
            .conntrack
            .as_ref()
            .map(|entry| entry.state)
            .or(is_tracked.then_some(ConntrackState::Invalid)),
        translated: drop.conntrack.as_ref().map(|entry| {
            entry
                .original
                .zip(entry.reply)
                .is_some_and(|(original, reply)| original.destination != reply.source)
        }),
        destination_is_local: Some(here.takes_as_its_own(tuple.destination.ip())),
        source_is_local: Some(here.owns(tuple.source.ip())),
        length: drop.tunnel.is_none().then_some(drop.headers.length),
        ..PacketFacts::new(protocol, tuple)
    }
}
