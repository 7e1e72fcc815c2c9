//! The captures of one run: the agents', and the client's own, which has what only it knows.
//! The report is made from these alone, so a replay of them says the same.

use std::time::UNIX_EPOCH;

use anyhow::Result;
use tracer_model::capture::{Recording, Writer};
use tracer_model::record::{AbsentNode, ClusterFacts, Origin, Record};
use tracer_model::text::{HostName, Text, text};

use super::absences::{absences, advice};
use super::dispatcher::Outcomes;
use super::plan::Plan;
use super::spool::Incoming;
use crate::fleet::absence::Absence;

/// What came back from the nodes.
#[derive(Default)]
pub struct Replies {
    pub answers: Outcomes,
    /// From the nodes that only watched the others' probes arrive.
    pub watches: Outcomes,
}

pub enum Capture {
    OfAgent(Box<Incoming>),
    OfClient(Vec<Record>),
}

impl Capture {
    /// The client's comes first.
    pub(super) fn all(plan: &Plan, mut replies: Replies) -> Vec<Self> {
        let mut records = vec![Record::Question(plan.request.question.clone())];
        records.extend(
            notes(plan, &replies)
                .into_iter()
                .map(|note| Record::Note(note.into())),
        );
        records.push(Record::Cluster(facts(plan, &replies.answers).into()));
        records.push(Record::End { time_ns: 0 });
        // With no probes beside them, these would be judged as if they were the question.
        if replies.answers.values().all(Result::is_err) {
            replies.watches.clear();
        }
        let outcomes = replies
            .answers
            .into_values()
            .chain(replies.watches.into_values());
        let of_agents = outcomes.flatten().flat_map(|reply| reply.captures);
        let of_agents = of_agents.map(|capture| Self::OfAgent(capture.keep().into()));
        [Self::OfClient(records)]
            .into_iter()
            .chain(of_agents)
            .collect()
    }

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
    let absent = |(name, absence): (&HostName, &Absence)| AbsentNode {
        name: name.clone(),
        why: absence.into(),
        missing_resolv_conf: match absence {
            Absence::ResolvConfMissing(path) => Some(path.clone()),
            _ => None,
        },
    };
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
        why_no_endpoints: destination.why_no_endpoints.clone(),
        local_policy: destination.local_policy.clone(),
        absent: absences(answers).into_iter().map(absent).collect(),
        monitored: monitored.collect(),
    }
}

fn notes(plan: &Plan, Replies { answers, watches }: &Replies) -> Vec<Text> {
    let mut notes: Vec<_> = advice(&absences(answers))
        .chain(plan.notes.clone())
        .collect();
    for (node, absence) in absences(watches) {
        if !matches!(answers.get(node), Some(Err(_))) {
            let cost = "so packets are not followed into it";
            notes.push(text!("{node} was not watching, {cost}: {absence}."));
        }
    }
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
