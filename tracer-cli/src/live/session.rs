//! Ties the eBPF programs, the node and the capture together for one run.

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tracer_diagnose::analysis::Analysis;
use tracer_diagnose::finding::Finding;
use tracer_diagnose::report::Report;
use tracer_model::capture::Rotation;
use tracer_model::node::NetnsId;
use tracer_model::record::{
    Content, Headers, Missed, Note, Question, Record, RuleTrace, Scope, Visibility,
};
use tracer_model::text::{Quote, Text, text};
use tracer_node::host::Netns;
use tracer_node::kernel::{Depth, Tracer, now_ns};
use tracer_node::survey::{Focus, Survey};
use tracer_report::{printable, redact};

use super::budget::ProbeBudget;
use super::rule_trace::RuleTracer;
use crate::interrupt::Interrupt;

const MAX_WAITING_MESSAGES: usize = 50_000;
const BUFFER_BYTES: u32 = 8 << 20;
/// At 20,000 connections a second, this lasts a reader that waits a seventh of a second for a CPU.
const BUFFER_BYTES_FOR_ALL_TRAFFIC: u32 = 16 << 20;

#[derive(Clone, Copy, Default)]
pub struct Limits {
    /// Of the ring buffer that carries events out of the kernel.
    pub buffer_bytes: Option<u32>,
    /// Of a capture's files together.
    pub capture_bytes: Option<u64>,
}

pub struct Settings {
    pub limits: Limits,
    pub depth: Depth,
    pub read_only: bool,
    /// The globs of `--functions`.
    pub functions: Vec<String>,
    pub write: Option<PathBuf>,
    /// Applies to what is written.
    pub redact: bool,
    pub max_probes: usize,
    /// Those of other runs of nettrace, on any node.
    pub ignores_probes: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            depth: Depth::Full,
            read_only: false,
            functions: Vec::new(),
            write: None,
            redact: false,
            max_probes: usize::MAX,
            ignores_probes: false,
        }
    }
}

pub struct Session {
    pub analysis: Analysis,
    pub survey: Survey,
    pub(super) timeout: Duration,
    pub(super) budget: ProbeBudget,
    pub redacted_capture: Option<PathBuf>,
    /// What came of `--functions`.
    pub on_functions: Option<Text>,
    functions: Vec<String>,
    pub(super) focus: Focus,
    pub(super) tracer: Option<Tracer>,
    pub(super) rules: RuleTracer,
    pub(super) next_probe: u32,
    pub(super) probed_names: HashSet<String>,
    pub(super) interrupt: Interrupt,
    pub(super) latest_event_ns: u64,
    pub(super) scope: Scope,
    /// Held so that, if a followed pod ends, no new one is given its namespace's number.
    origins: Vec<Netns>,
    pub(super) depth: Depth,
    read_only: bool,
    buffer_bytes: u32,
    ignores_probes: bool,
    /// Trace messages that wait for their packets' events.
    messages: Vec<Record>,
    /// The ring has overflowed since this was last cleared.
    pub(super) has_overflowed: bool,
    writer: Option<Rotation>,
    write_error: Option<anyhow::Error>,
    visibility: Visibility,
}

impl Session {
    /// Without eBPF a watch cannot run, while probes can still be sent and the node read.
    pub(super) fn start(
        question: Question,
        survey: Survey,
        focus: Focus,
        settings: &Settings,
        to_watch: &Scope,
    ) -> Result<Self> {
        let usual = match question.is_about_all_traffic() {
            true => BUFFER_BYTES_FOR_ALL_TRAFFIC,
            false => BUFFER_BYTES,
        };
        let buffer_bytes = settings.limits.buffer_bytes.unwrap_or(usual);
        let (tracer, visibility) =
            match Tracer::start(settings.depth, buffer_bytes, to_watch, &survey.node) {
                Ok(tracer) => {
                    let visibility = tracer.visibility.clone();
                    (Some(tracer), visibility)
                }
                Err(error) if question.is_a_watch() => return Err(error),
                Err(error) => {
                    let gap = text!(
                        "Packets cannot be traced, so nothing is proven: {}.",
                        Quote::from(error.to_string())
                    );
                    (
                        None,
                        Visibility {
                            gaps: vec![gap],
                            ..Visibility::default()
                        },
                    )
                }
            };
        let on_functions = tracer.as_ref().filter(|_| !settings.functions.is_empty());
        let on_functions = on_functions
            .map(|tracer| tracer.probe_functions(&settings.functions))
            .transpose()?;
        let may_trace_rules = tracer.is_some() && settings.depth == Depth::Full;
        let prepare = if settings.redact { redact::writer } else { Ok };
        let mut session = Self {
            analysis: Analysis::default(),
            rules: RuleTracer::new(
                &survey.node,
                visibility.rule_trace,
                may_trace_rules && !settings.read_only,
            ),
            survey,
            timeout: question.timeout(),
            focus,
            tracer,
            budget: ProbeBudget::of(settings.max_probes),
            next_probe: 0,
            probed_names: HashSet::new(),
            interrupt: Interrupt::never(),
            latest_event_ns: 0,
            scope: Scope::default(),
            origins: Vec::new(),
            depth: settings.depth,
            read_only: settings.read_only,
            buffer_bytes,
            ignores_probes: settings.ignores_probes,
            messages: Vec::new(),
            has_overflowed: false,
            writer: settings
                .write
                .as_deref()
                .map(|path| Rotation::new(path, prepare, settings.limits.capture_bytes))
                .transpose()?,
            redacted_capture: settings.write.clone().filter(|_| settings.redact),
            write_error: None,
            on_functions: on_functions.clone(),
            functions: settings.functions.clone(),
            visibility,
        };
        session.record(Record::Question(question));
        session.record_visibility();
        session.record(Record::Node(session.survey.node.clone()));
        on_functions
            .into_iter()
            .for_each(|sentence| session.note(sentence));
        session.follow(Scope::default())?;
        Ok(session)
    }

    /// Returns the faults that a watch has just met for the first time.
    pub fn record(&mut self, record: Record) -> Vec<Finding> {
        // A full disk must not cost the operator the verdict as well.
        if let Some(Err(error)) = self.writer.as_mut().map(|writer| writer.write(&record)) {
            let warning = printable(&format!("{error:#}; going on without saving")).to_string();
            let _ = writeln!(std::io::stderr(), "nettrace: {warning}");
            (self.writer, self.write_error) = (None, Some(error));
        }
        self.analysis.feed(record)
    }

    pub fn note(&mut self, note: impl Into<Note>) {
        self.record(Record::Note(note.into()));
    }

    pub(super) fn follow(&mut self, mut scope: Scope) -> Result<()> {
        scope.learn_suffixes(&self.survey.node);
        let origins = scope.origins.iter().flatten();
        self.origins = origins
            .filter_map(|id| self.survey.handle(*id).cloned())
            .collect();
        self.record(Record::Scope(scope.clone()));
        self.scope = scope;
        self.update_filter()
    }

    /// Follows every connection that is opened in these namespaces, in place of any named before.
    pub(super) fn follow_proxies(&mut self, mut proxies: Vec<NetnsId>) -> Result<()> {
        proxies.sort_unstable();
        proxies.dedup();
        if proxies == self.scope.proxies {
            return Ok(());
        }
        self.drain();
        self.follow(Scope {
            proxies,
            ..self.scope.clone()
        })
    }

    pub(super) fn adopt(&mut self, survey: Survey) -> Result<()> {
        self.record(Record::Node(survey.node.clone()));
        self.survey = survey;
        if self.scope.learn_suffixes(&self.survey.node) {
            self.record(Record::Scope(self.scope.clone()));
        }
        if self.tracer.as_ref().is_some_and(Tracer::is_outdated) {
            self.drain();
            let tracer = Tracer::start(
                self.depth,
                self.buffer_bytes,
                &self.scope,
                &self.survey.node,
            )?;
            if !self.functions.is_empty() {
                tracer.probe_functions(&self.functions)?;
            }
            self.tracer = Some(tracer);
            self.record_loss(Missed {
                events: 1,
                ..Missed::default()
            });
            self.note(text!(
                "Conntrack was loaded during the run, so the eBPF programs were loaded again."
            ));
        }
        self.update_filter()
    }

    /// Reads the node again: counters and queues say most just after a failure.
    pub(super) fn survey_again(&mut self) -> Result<()> {
        self.focus.flows = self.analysis.flows_in_question();
        match Survey::take(&self.focus) {
            Ok(survey) => self.adopt(survey)?,
            Err(error) => self.note(text!(
                "Failures are judged by the node as it was before them: {}.",
                Quote::of(error)
            )),
        }
        Ok(())
    }

    /// Records what the kernel has reported. Returns whether that was everything.
    pub(super) fn drain(&mut self) -> bool {
        let Some(tracer) = &mut self.tracer else {
            return true;
        };
        // Messages are fetched first and recorded last, so that each finds its packet's events.
        let (messages, overruns) = self.rules.drain();
        let (events, is_complete) = tracer.read(self.ignores_probes);
        let (mut missed, has_overflowed) = tracer.newly_missed();
        self.has_overflowed |= has_overflowed;
        missed.events += overruns;
        self.record_loss(missed);
        for record in events {
            if let Record::Event(event) = &record {
                self.latest_event_ns = event.time_ns;
                if !self.is_asked_for(&event.headers) {
                    continue;
                }
            }
            self.record(record);
        }
        self.messages.extend(messages);
        if is_complete || self.messages.len() > MAX_WAITING_MESSAGES {
            for message in std::mem::take(&mut self.messages) {
                let is_anothers = matches!(&message, Record::Rule { headers, .. }
                    if self.scope.name.is_some() && !self.analysis.has_flow(headers));
                if !is_anothers {
                    self.record(message);
                }
            }
        }
        is_complete
    }

    /// The kernel reports every query. With a name, the others are nobody's business.
    fn is_asked_for(&self, headers: &Headers) -> bool {
        let question = headers
            .content
            .dns()
            .and_then(|dns| dns.question.as_deref());
        match (question, &headers.content) {
            _ if self.scope.name.is_none() => true,
            (Some((name, _)), _) => {
                self.scope.has_name(Some(name))
                    || self.probed_names.contains(&name.to_ascii_lowercase())
            }
            (None, Content::Error { .. }) => self.analysis.has_flow(headers),
            (None, _) => true,
        }
    }

    pub(super) fn record_loss(&mut self, missed: Missed) {
        if missed != Missed::default() {
            self.record(Record::Lost {
                missed,
                time_ns: now_ns(),
            });
        }
    }

    /// Takes up the deeper programs that a light watch has just attached.
    pub(super) fn go_deep(&mut self, function_probes: bool, offered: RuleTrace) {
        self.visibility.function_probes |= function_probes;
        self.rules = RuleTracer::new(&self.survey.node, offered, !self.read_only);
    }

    pub(super) fn stop_tracing_rules(&mut self) {
        self.drain();
        let idle = RuleTracer::new(&self.survey.node, RuleTrace::None, false);
        let stopped = std::mem::replace(&mut self.rules, idle);
        // The kernel takes its time over each table.
        tokio::task::spawn_blocking(move || drop(stopped));
    }

    /// For a run that traces nothing: report the method that a trace would use.
    pub(super) fn report_rule_tracing_on_offer(&mut self) {
        self.rules.is_only_asked = true;
    }

    pub(super) fn record_visibility(&mut self) {
        let mut visibility = self.visibility.clone();
        if self.rules.method() != RuleTrace::None || self.depth == Depth::Full {
            visibility.rule_trace = self.rules.method();
            // A light watch reports the deepest that it went.
            self.visibility.rule_trace = visibility.rule_trace;
        }
        visibility.gaps.extend(self.rules.problem.clone());
        self.record(Record::Visibility(visibility));
    }

    /// The report, and the error that cut the capture file short, if one did.
    pub fn finish(&mut self) -> (Report, Option<anyhow::Error>) {
        self.record_visibility();
        self.record(Record::End { time_ns: now_ns() });
        (
            std::mem::take(&mut self.analysis).finish(),
            self.write_error.take(),
        )
    }

    fn update_filter(&mut self) -> Result<()> {
        let Some(tracer) = &mut self.tracer else {
            return Ok(());
        };
        tracer
            .following
            .set_scope(&self.survey.node, &self.scope)
            .context("cannot tell the eBPF programs what to follow")
    }
}
