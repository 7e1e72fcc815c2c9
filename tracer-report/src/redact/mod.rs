//! Replaces the addresses and names in reports and captures with stand-ins.
//!
//! Each string's type says what it is, so nothing is guessed from its words. A name stays only if
//! Kubernetes, netfilter or a plugin fixes it for that kind of thing; see `fixed`.
//!
//! A report is redacted after the analysis, so its diagnosis cannot change. A capture's can, as
//! when a rule matches on half a name, so [`check`] replays it.

mod addresses;
mod dns;
mod fixed;
mod names;
mod rule_text;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use addresses::Addresses;
use anyhow::{Result, ensure};
use dns::Suffixes;
use tracer_diagnose::finding::Finding;
use tracer_diagnose::report::Report;
use tracer_model::capture::{Input, Writer};
use tracer_model::record::{Note, Record};
use tracer_model::text::{Redact, text};

const DO_NOT_RUN: &str = "These commands have stand-ins in them: do not run them as they are.";

/// Gives the same stand-ins for as long as it lives.
#[derive(Clone, Default)]
pub struct Redactor {
    addresses: Addresses,
    numbers: HashMap<String, usize>,
    suffixes: Suffixes,
}

impl Redactor {
    /// The one that makes all of this process's output agree.
    pub fn shared() -> MutexGuard<'static, Self> {
        static SHARED: LazyLock<Mutex<Redactor>> = LazyLock::new(Mutex::default);
        SHARED.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn record(&mut self, record: &Record) -> Record {
        if let Record::Node(node) = record {
            self.suffixes.learn(node);
        }
        record.redacted(self)
    }

    pub fn finding(&mut self, real: &Finding) -> Finding {
        let mut finding = real.redacted(self);
        if finding.fix.commands != real.fix.commands {
            let risk = finding.fix.risk.map(|risk| text!(" {risk}"));
            finding.fix.risk = Some(text!("{DO_NOT_RUN}{risk}"));
        }
        finding
    }

    pub fn report(&mut self, real: &Report) -> Report {
        let mut report = real.redacted(self);
        report.findings = real.findings.iter().map(|one| self.finding(one)).collect();
        report.notes.insert(0, Note::Redacted);
        report.drop_repeated_notes();
        report
    }
}

/// A capture that is redacted as it is written, so that no original ever reaches the file.
pub fn writer(mut writer: Writer) -> Result<Writer> {
    writer.write(&Record::Note(Note::Redacted))?;
    writer.rewrite = Some(|record| Redactor::shared().record(record));
    Ok(writer)
}

pub fn copy(from: &Input, to: &Path) -> Result<()> {
    let mut reader = from.read()?;
    let mut writer = writer(Writer::create_part(to, reader.part)?)?;
    while let Some(record) = reader.next_record()? {
        writer.write(&record)?;
    }
    writer.close()
}

/// Fails unless the redacted captures, `replayed`, say what the `real` ones do.
pub fn check(real: &Report, replayed: &Report) -> Result<()> {
    let (before, after) = (diagnosis(real), diagnosis(replayed));
    ensure!(
        before == after,
        "do not pass the redacted capture on: it replays as [{after}], and the truth is [{before}]"
    );
    Ok(())
}

/// Findings that are equally sure can come in the order of their nodes' names.
fn diagnosis(report: &Report) -> String {
    let mut findings: Vec<_> = report
        .findings
        .iter()
        .map(|one| (one.confidence, one.cause.id))
        .collect();
    findings.sort();
    let verdicts = findings
        .iter()
        .map(|(confidence, cause)| format!(", {cause} ({confidence})"));
    format!("{}{}", report.status, String::from_iter(verdicts))
}
