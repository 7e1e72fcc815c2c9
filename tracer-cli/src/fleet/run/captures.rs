//! The captures of one run: the agents', and the client's own, which has what only it knows.
//! The report is made from these alone, so a replay of them says the same.

use std::time::UNIX_EPOCH;

use anyhow::Result;
use tracer_model::capture::{Recording, Writer};
use tracer_model::record::{AbsentNode, ClusterFacts, Origin, Record};
use tracer_model::text::{Text, text};

use super::absences::{absences, advice};
use super::dispatcher::Outcomes;
use super::plan::Plan;
use super::probing::Replies;
use super::spool::Incoming;
use crate::fleet::absence::Absence;

/// All that a run has so far.
#[derive(Default)]
pub struct Gathered {
    pub facts: ClusterFacts,
    pub notes: Vec<Text>,
    pub captures: Vec<Capture>,
}

pub enum Capture {
    OfAgent(Box<Incoming>),
    OfClient(Vec<Record>),
}

impl Gathered {
    pub(super) fn of(plan: &Plan, replies: Replies) -> Self {
        let mut gathered = Self {
            facts: facts(plan, &replies.answers),
            notes: notes(plan, &replies),
            captures: Vec::new(),
        };
        gathered.add_absences(&replies.answers);
        gathered.add_captures(replies);
        gathered
    }

    /// Of nodes that were asked about, so that the cluster is not called healthy.
    pub(super) fn add_absences<T>(&mut self, answers: &Outcomes<T>) {
        let absent = absences(answers);
        self.notes.splice(..0, advice(&absent));
        self.facts
            .absent
            .extend(absent.into_iter().map(|(name, absence)| AbsentNode {
                name: name.clone(),
                why: absence.into(),
                missing_resolv_conf: match absence {
                    Absence::ResolvConfMissing(path) => Some(path.clone()),
                    _ => None,
                },
            }));
    }

    pub(super) fn add_captures(
        &mut self,
        Replies {
            answers,
            mut watches,
        }: Replies,
    ) {
        for (node, absence) in absences(&watches) {
            if !matches!(answers.get(node), Some(Err(_))) {
                let cost = "so packets are not followed into it";
                self.notes
                    .push(text!("{node} was not watching, {cost}: {absence}."));
            }
        }
        // With no probes beside them, these would be judged as if they were the question.
        if answers.values().all(Result::is_err) {
            watches.clear();
        }
        let replies = answers.into_values().chain(watches.into_values()).flatten();
        let captures = replies.flat_map(|reply| reply.captures);
        self.captures
            .extend(captures.map(|capture| Capture::OfAgent(capture.keep().into())));
    }

    /// The client's comes first.
    pub(super) fn into_captures(mut self, plan: &Plan) -> Vec<Capture> {
        let mut records = vec![Record::Question(plan.request.question.clone())];
        let notes = self.notes.into_iter().chain(plan.notes.clone());
        records.extend(notes.map(|note| Record::Note(note.into())));
        records.extend([
            Record::Cluster(self.facts.into()),
            Record::End { time_ns: 0 },
        ]);
        self.captures.insert(0, Capture::OfClient(records));
        self.captures
    }
}

impl Capture {
    pub(super) fn write_to(&self, mut writer: Writer) -> Result<()> {
        let mut outcome = Ok(());
        self.play(|record| {
            if outcome.is_ok() {
                outcome = writer.write(&record);
            }
        })?;
        outcome.and_then(|()| writer.close())
    }
}

impl Recording for Capture {
    fn name(&self) -> String {
        match self {
            Self::OfAgent(capture) => capture.path().name(),
            Self::OfClient(records) => records.name(),
        }
    }

    fn play(&self, feed: impl FnMut(Record)) -> Result<()> {
        match self {
            Self::OfAgent(capture) => capture.path().play(feed),
            Self::OfClient(records) => records.play(feed),
        }
    }
}

fn facts(plan: &Plan, answers: &Outcomes) -> ClusterFacts {
    let monitored = answers.iter().filter_map(|(name, outcome)| {
        let since = outcome.as_ref().ok()?.monitoring_since?;
        Some((
            name.clone(),
            since.duration_since(UNIX_EPOCH).ok()?.as_secs(),
        ))
    });
    let destination = &plan.destination;
    ClusterFacts {
        service: destination.service.clone(),
        endpoints: destination.endpoints.clone(),

        local_policy: destination.local_policy.clone(),
        monitored: monitored.collect(),
        ..ClusterFacts::default()
    }
}

fn notes(plan: &Plan, Replies { answers, .. }: &Replies) -> Vec<Text> {
    let mut notes = Vec::new();
    let full = answers
        .iter()
        .filter(|(_, outcome)| outcome.as_ref().is_ok_and(|one| one.is_full));
    notes.extend(full.map(|(node, _)| text!("{node} stopped early, its capture being full.")));
    let question = &plan.request.question;
    if let Origin::Pod(pod) = &question.origin
        && question.is_a_watch()
        && plan.involved().count() > 1
    {
        notes.push(text!(
            "On the backends' nodes every client's traffic was judged, and not only {pod}'s."
        ));
    }
    notes
}
