//! Folds a capture's records into a report.
//!
//! A live run feeds it each record as it is made, and a replay feeds it the same ones from a file.
//! Nothing else goes in, not even the time, so the two cannot disagree.

mod coverage;
mod headline;
mod join;
mod node_notes;
mod observer;
mod probed;
mod steps;
mod strays;
mod tally;
mod traffic;
mod watched;

use std::sync::Arc;

use join::recalled::{self, Recalled};
use join::{Arrivals, ClientCapture, Sample};
pub use join::{failed_requests, join};
pub use node_notes::needs_every_service;
use node_notes::node_notes;
pub use observer::Observer;
use tally::Tally;
use tracer_model::node::{Flow, Node};
use tracer_model::record::{
    ClusterFacts, Headers, Incident, LookUp, Missed, Note, ProbeId, Question, Record, Topic,
    Visibility,
};
use tracer_model::text::{Text, count, text};

use crate::evidence::Api;
use crate::finding::Finding;
use crate::journey::{Assembler, Exchange, tie_onward_connections};
use crate::ranking::examine;
use crate::report::{ExchangeReport, Report};

#[derive(Default)]
pub struct Analysis {
    question: Question,
    visibility: Visibility,
    baseline: Option<Arc<Node>>,
    previous: Option<Arc<Node>>,
    node: Arc<Node>,
    assembler: Assembler,
    tally: Tally,
    wants_survey: bool,
    /// The exchanges that the last clock record left open.
    open: usize,
    is_crowded: bool,
    notes: Vec<Note>,
    look_ups: Vec<LookUp>,
    /// In the capture of a fleet's client, which has no node.
    cluster: Option<Box<ClusterFacts>>,
    incident: Option<Box<Incident>>,
    /// How many records only a later release can read, and whether one of them is essential.
    unknown: (u64, bool),
    missed: Missed,
    /// The smallest share of exchanges that was followed, as one in this many.
    sampled_one_in: u32,
    clock_ns: u64,
    has_ended: bool,
    /// While captures are being joined, these collect what that needs.
    sample: Option<Sample>,
    arrivals: Option<Arrivals>,
}

impl Analysis {
    /// Returns the faults that a watch has just met for the first time.
    pub fn feed(&mut self, record: Record) -> Vec<Finding> {
        match record {
            Record::Question(question) => self.question = question,
            Record::Visibility(visibility) => self.visibility = visibility,
            Record::Node(node) => {
                self.tell_the_observer_of(&node);
                self.assembler.host = node.host.id;
                self.previous = self.baseline.is_some().then(|| self.node.clone());
                self.baseline.get_or_insert_with(|| node.clone());
                self.node = node;
                self.tally.forget_diagnoses();
            }
            Record::Cluster(facts) => self.cluster = Some(facts),
            Record::Incident(incident) => self.incident = Some(incident),
            Record::Unknown { is_essential } => {
                self.unknown = (self.unknown.0 + 1, self.unknown.1 || is_essential)
            }
            Record::Scope(scope) => {
                if scope.is_broad() {
                    self.tally.traffic.get_or_insert_default();
                }
                self.assembler.scope = scope;
            }
            Record::Socket(news) => self.assembler.add_socket_news(news),
            Record::Probe(probe) => self.assembler.add_probe(probe),
            Record::Response {
                probe,
                response,
                time_ns,
            } => self.assembler.add_response(probe, response, time_ns),
            Record::LookUp(look_up) => self.look_ups.push(*look_up),
            Record::Event(event) => self.assembler.add_event(event),
            Record::Rule {
                netns,
                headers,
                step,
            } => self.assembler.add_rule(netns, &headers, step),
            Record::Lost { missed, time_ns } => {
                self.missed.add(missed);
                if missed.leaves_holes() {
                    self.assembler.add_loss(time_ns);
                }
                if let Some(observer) = &mut self.tally.observer {
                    observer.lost(missed.events.saturating_add(missed.turned_away));
                }
            }
            Record::Sampling { one_in, time_ns } => {
                self.sampled_one_in = self.sampled_one_in.max(one_in);
                self.assembler.add_sampling(time_ns, one_in);
            }
            Record::Note(note) => self.notes.push(note),
            Record::Clock { time_ns } => {
                self.clock_ns = time_ns;
                return self.judge_finished();
            }
            Record::End { time_ns } => (self.clock_ns, self.has_ended) = (time_ns, true),
        }
        Vec::new()
    }

    /// Fails if the records so far are not enough for any report.
    pub fn require_enough(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.unknown.1,
            "only a later nettrace can read its question or its node; upgrade"
        );
        anyhow::ensure!(
            self.baseline.is_some() || self.cluster.is_some() || self.incident.is_some(),
            "it is cut short before its description of the node"
        );
        Ok(())
    }

    pub fn has_flow(&self, headers: &Headers) -> bool {
        self.assembler.has_flow(headers)
    }

    /// A probe's exchange as it stands.
    pub fn probe(&self, id: ProbeId) -> Option<Exchange> {
        let mut exchange = self.assembler.probe(id)?.clone();
        exchange.tidy(&self.node);
        Some(exchange)
    }

    /// The connections that proxies have made for a probe so far, each for the one before.
    pub fn legs_of(&self, probe: &Exchange) -> Vec<Exchange> {
        let later = |one: &&Exchange| one.onward.is_some() && one.started_ns >= probe.started_ns;
        let mut all: Vec<_> = self.assembler.open().filter(later).cloned().collect();
        all.sort_by_key(|one| one.started_ns);
        all.iter_mut().for_each(|one| one.tidy(&self.node));
        all.insert(0, probe.clone());
        tie_onward_connections(&mut all, &self.node);
        all.retain(|one| one.onward.is_some() && one.parent.is_some());
        all
    }

    pub fn open_exchanges(&self) -> impl Iterator<Item = &Exchange> {
        self.assembler.open()
    }

    /// The flows that the next reading of the node should put to an eBPF datapath's policies.
    pub fn flows_in_question(&self) -> Vec<Flow> {
        const MAX_FLOWS: usize = 64;
        let mut flows = Vec::new();
        for flow in self
            .assembler
            .open()
            .filter_map(|one| one.flow_in_question(&self.node))
        {
            if flows.len() < MAX_FLOWS && !flows.contains(&flow) {
                flows.push(flow);
            }
        }
        flows
    }

    pub fn finish(mut self) -> Report {
        if let Some(recalled) = self.take_incident() {
            return recalled::report(
                vec![recalled],
                &self.question.topic,
                &Api::new(&ClusterFacts::default()),
            );
        }
        match self.take_client_capture() {
            Some(client) => client.alone(),
            None => self.conclude(),
        }
    }

    fn take_incident(&mut self) -> Option<Recalled> {
        let incident = *self.incident.take()?;
        let replayed = self.baseline.is_some().then(|| self.conclude());
        Some(Recalled::new(incident, replayed.unwrap_or_default()))
    }

    fn take_client_capture(&mut self) -> Option<ClientCapture> {
        Some(ClientCapture {
            facts: *self.cluster.take()?,
            question: self.question.clone(),
            notes: std::mem::take(&mut self.notes),
        })
    }

    fn conclude(&mut self) -> Report {
        let mut report = Report::new(
            self.node.name().into(),
            self.visibility.clone(),
            self.missed.events,
        );
        report.notes = std::mem::take(&mut self.notes);
        if !self.has_ended {
            report.notes.push(
                text!("The capture is cut short, and was read up to its last whole record.").into(),
            );
        }
        report
            .notes
            .extend(self.notes_on_what_was_missed().map(Note::from));
        let is_doctor = self.question.is_about_the_node();
        report.notes.extend(
            node_notes(&self.node, is_doctor)
                .into_iter()
                .map(Note::from),
        );
        if is_doctor {
            report.findings = examine(&self.node);
            coverage::of_doctor(&mut report, &self.node);
            headline::of_doctor(&mut report);
        } else if self.question.is_a_watch() {
            self.finish_watch(&mut report);
        } else {
            self.finish_probes(&mut report);
        }
        if let Topic::Service {
            name: Some(name),
            ports,
            ..
        } = &self.question.topic
        {
            // A direct probe names no Service, and a look-up on the way names that of DNS.
            let is_its = |exchange: &ExchangeReport| {
                ports.iter().any(|(it, _)| *it == exchange.protocol) && exchange.question.is_none()
            };
            for finding in report.findings.iter_mut().filter(|it| it.service.is_none()) {
                let exchange = finding
                    .exchange
                    .and_then(|index| report.exchanges.get(index));
                finding.service = exchange.is_some_and(is_its).then(|| name.clone());
            }
        }
        if self.unknown.0 > 0 {
            headline::with_unknown_records(&mut report, self.unknown.0);
        }
        report.drop_repeated_notes();
        report
    }

    fn notes_on_what_was_missed(&self) -> impl Iterator<Item = Text> {
        let Missed {
            events,
            unread,
            skipped,
            turned_away,
        } = self.missed;
        let doubt = "which weakens any verdict that rests on a packet not being seen";
        let notes = [
            (events > 0).then(|| text!("nettrace lost {}, {doubt}.", count(events, "event"))),
            (unread > 0).then(|| {
                text!(
                    "{} could not be followed, with headers in a page fragment or nested too deep, {doubt}.",
                    count(unread, "dropped packet")
                )
            }),
            (turned_away > 0).then(|| {
                text!(
                    "{} not followed, being part of a flood from one pod or from outside. Quieter \
                     sources kept their share; a filter makes room.",
                    count(turned_away, "flow")
                )
            }),
            (self.sampled_one_in > 1).then(|| {
                text!(
                    "Traffic was past capacity, so as few as 1 exchange in {} was followed, skipping {}. \
                     Counts are of those followed; a larger --buffer or a shorter --timeout gives more room.",
                    self.sampled_one_in,
                    count(skipped, "event")
                )
            }),
        ];
        notes.into_iter().flatten()
    }

    fn baseline(&self) -> Arc<Node> {
        self.baseline.clone().unwrap_or_default()
    }
}
