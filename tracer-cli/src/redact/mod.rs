//! Replaces the addresses and names in a capture with stand-ins.
//!
//! A report is redacted by analysing the redacted records, so it cannot hold what they do not. In
//! them every string is rewritten, in fields that this module has never heard of too, and a word
//! survives only if it is known to be harmless. Numbers are not touched: never store an address as one.
//!
//! Stand-ins can change a verdict, as when a rule matches on half a name. So the original is
//! analysed as well, and a report that disagrees with it is refused.

mod addresses;
mod fields;
mod scan;
mod words;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::analysis::Analysis;
use crate::capture::{Reader, Record, Writer};
use crate::diagnose::Finding;
use crate::report::Report;
use addresses::Addresses;
use fields::Redacted;
use words::Words;

/// The note that every redacted capture carries.
pub const NOTICE: &str = "Addresses and names are stand-ins. Take the fix's commands from a report made without --redact.";

/// Gives the same stand-ins for as long as it lives, and others the next time.
#[derive(Default)]
pub struct Redactor {
    addresses: Addresses,
    words: Words,
}

impl Redactor {
    pub fn record(&mut self, record: &Record) -> Result<Record> {
        let value = serde_json::to_value(record)?;
        let redactor = std::cell::RefCell::new(self);
        let rewrite = || Record::deserialize(Redacted::new(&value, &redactor));
        // A sentence can mention a name before the field that shows it to be one.
        if matches!(record, Record::Node(_)) {
            let _ = rewrite();
        }
        rewrite().context("a record cannot be redacted")
    }

    pub fn copy(&mut self, from: &Path, to: &Path) -> Result<()> {
        let mut reader = Reader::open(from)?;
        let mut writer = Writer::create(to)?;
        writer.write(&notice())?;
        while let Some(record) = reader.next()? {
            writer.write(&self.record(&record)?)?;
        }
        writer.flush()
    }
}

/// Follows a live analysis with one of the redacted records.
#[derive(Default)]
pub struct Shadow {
    redactor: Redactor,
    analysis: Analysis,
    error: Option<anyhow::Error>,
}

impl Shadow {
    /// The record as it may be saved, and those of the `real` findings that it bears out.
    pub fn feed(&mut self, record: &Record, real: &[Finding]) -> (Option<Record>, Vec<Finding>) {
        match self.redactor.record(record) {
            Ok(record) => {
                let mut findings = self.analysis.feed(record.clone());
                findings.retain(|one| real.iter().any(|real| verdict(real) == verdict(one)));
                (Some(record), findings)
            }
            Err(error) => {
                self.error.get_or_insert(error);
                (None, Vec::new())
            }
        }
    }

    pub fn finish(self, real: &Report) -> Result<Report> {
        self.error.map_or_else(|| agreed(real, self.analysis.finish()), Err)
    }
}

pub fn notice() -> Record {
    Record::Note(NOTICE.to_owned())
}

/// `redacted`, if it says what `real` does.
pub fn agreed(real: &Report, redacted: Report) -> Result<Report> {
    let (before, after) = (diagnosis(real), diagnosis(&redacted));
    ensure!(
        before == after,
        "--redact would change the diagnosis from [{before}] to [{after}], so no report was made; \
         do not pass on a capture that this run saved"
    );
    Ok(redacted)
}

/// Findings of one rank come in the order of their names, so only the first has a fixed place.
fn diagnosis(report: &Report) -> String {
    let mut findings: Vec<_> = report.findings.iter().map(verdict).collect();
    findings.get_mut(1..).unwrap_or_default().sort();
    findings.insert(0, report.status.to_string());
    findings.join(", ")
}

fn verdict(finding: &Finding) -> String {
    format!("{} ({})", finding.cause, finding.confidence)
}

#[cfg(test)]
mod tests;
