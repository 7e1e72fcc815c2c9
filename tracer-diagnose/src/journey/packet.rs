//! One packet's sightings, in order.

use tracer_model::net::{Direction, Tuple};
use tracer_model::netfilter::Verdict;
use tracer_model::node::{NetnsId, Node};
use tracer_model::record::{Content, Event, Headers, Loss, LossKind, Point, RuleStep};

use super::{copies, unseen_steps};

/// Ends a packet that circles, and so bounds memory.
const MAX_EVENTS: usize = 2048;

/// Never empty.
#[derive(Clone, Debug)]
pub struct Packet {
    events: Vec<Event>,
}

impl Packet {
    pub(super) fn new(first: Event) -> Self {
        Self {
            events: vec![first],
        }
    }

    pub fn events(&self) -> &[Event] {
        &self.events
    }

    pub(super) fn events_mut(&mut self) -> &mut [Event] {
        &mut self.events
    }

    pub fn first(&self) -> &Event {
        &self.events[0]
    }

    pub fn last(&self) -> &Event {
        &self.events[self.events.len() - 1]
    }

    pub fn direction(&self) -> Direction {
        self.first().direction
    }

    pub fn content(&self) -> &Content {
        &self.first().headers.content
    }

    /// A request or a real reply: not an error, a reset or TCP's bookkeeping.
    pub fn is_substantial(&self) -> bool {
        match *self.content() {
            Content::Error { .. } => false,
            Content::Segment { flags, payload, .. } => flags & Content::SYN != 0 || payload > 0,
            Content::Datagram { .. } | Content::Echo => true,
        }
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self.content(), Content::Error { .. }) || self.content().has_flag(Content::RST)
    }

    /// The drop that ended it.
    pub fn loss(&self) -> Option<&Loss> {
        self.last()
            .loss()
            .filter(|loss| loss.kind() != LossKind::Harmless)
    }

    pub fn seen_at(
        &self,
        point: &Point,
        netns: NetnsId,
    ) -> impl DoubleEndedIterator<Item = &Event> {
        self.events
            .iter()
            .filter(move |event| event.netns == netns && event.point == *point)
    }

    /// The events since it last entered the namespace where it ended.
    pub fn last_visit(&self) -> &[Event] {
        let elsewhere = self
            .events
            .iter()
            .rposition(|event| event.netns != self.last().netns);
        &self.events[elsewhere.map_or(0, |index| index + 1)..]
    }

    pub(super) fn matches(&self, direction: Direction, headers: &Headers) -> bool {
        self.direction() == direction && self.first().headers.is_same_packet(headers)
    }

    /// A retransmission can have the same headers, but it starts again from the beginning.
    pub(super) fn would_restart(&self, event: &Event) -> bool {
        let place =
            |event: &'_ Event| (event.netns, event.device, event.tunnel, event.headers.tuple);
        // One that was seen only as it was dropped has nothing to go on to.
        (self.first().point == event.point && place(self.first()) == place(event))
            || (self.events.len() == 1 && self.loss().is_some() && event.loss().is_none())
    }

    pub(super) fn may_go_on_to(&self, event: &Event) -> bool {
        let last = self.last_of_its_own();
        match last.point {
            Point::Transmit => last.headers.tuple == event.headers.tuple,
            _ => self.is_held_in(event.netns),
        }
    }

    /// It came into the namespace, and has neither left nor ended.
    pub(super) fn is_held_in(&self, netns: NetnsId) -> bool {
        let last = self.last_of_its_own();
        last.netns == netns && !is_an_exit(last)
    }

    /// Passes over the drops of a sniffer's copies.
    fn last_of_its_own(&self) -> &Event {
        let is_own = |event: &&Event| {
            event
                .loss()
                .is_none_or(|loss| loss.kind() != LossKind::Harmless)
        };
        self.events.iter().rfind(is_own).unwrap_or(self.last())
    }

    pub(super) fn shrink(&mut self) {
        self.events.shrink_to_fit();
    }

    pub(super) fn push(&mut self, event: Event) {
        if self.events.len() < MAX_EVENTS {
            self.events.push(event);
        }
    }

    /// Places an untimed trace message: rules run before a packet leaves a namespace or ends there.
    pub(super) fn insert_rule(&mut self, netns: NetnsId, tunnel: Option<Tuple>, step: RuleStep) {
        let is_here =
            |event: &Event| event.netns == netns && event.tunnel.is_some() == tunnel.is_some();
        let exits = || {
            let events = self.events.iter().enumerate();
            events.filter(|(_, event)| is_here(event) && is_an_exit(event))
        };
        // A copy goes through the rules after the packet, and its messages look the same.
        let may_follow = |&(index, exit): &(usize, &Event)| {
            let is_explained = self.events[..index].last().is_some_and(|before| {
                matches!(&before.point, Point::Rule(rule) if rule.verdict == Verdict::Drop)
            });
            !is_explained && (exit.lost_to(LossKind::Netfilter) || step.verdict != Verdict::Drop)
        };
        let exit = (exits().find(may_follow).or_else(|| exits().next())).map(|(index, _)| index);
        let after = || Some(self.events.iter().rposition(is_here)? + 1);
        let Some(index) = exit
            .or_else(after)
            .filter(|_| self.events.len() < MAX_EVENTS)
        else {
            return;
        };
        let before = index
            .checked_sub(1)
            .map(|before| &self.events[before])
            .filter(|event| is_here(event));
        let neighbour = before.unwrap_or_else(|| &self.events[index]).clone();
        self.events.insert(
            index,
            Event {
                point: Point::Rule(step),
                ..neighbour
            },
        );
    }

    /// Returns whether any event is left. If none is, the packet must be thrown away.
    pub(super) fn retain(&mut self, is_wanted: impl FnMut(&Event) -> bool) -> bool {
        self.events.retain(is_wanted);
        !self.events.is_empty()
    }

    pub(super) fn tidy(&mut self, node: &Node) {
        copies::remove(&mut self.events, node);
        unseen_steps::add(&mut self.events, node);
    }
}

/// The packet leaves its namespace here, or ends.
fn is_an_exit(event: &Event) -> bool {
    matches!(
        event.point,
        Point::Transmit | Point::Drop(_) | Point::Socket
    )
}
