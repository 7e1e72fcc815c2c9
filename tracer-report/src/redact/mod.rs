//! Replaces the addresses and names in reports and captures with stand-ins.
//!
//! Every string is rewritten, in fields that this module has never heard of too, and a word
//! survives only if it is known to be harmless. Numbers are not touched: never store an address as one.
//!
//! A report is redacted after the analysis, so its diagnosis cannot change. A capture's can, as
//! when a rule matches on half a name, so [`check`] replays it.

mod addresses;
mod fields;
mod scan;
#[cfg(test)]
mod tests;
mod words;

use std::cell::RefCell;
use std::path::Path;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use addresses::Addresses;
use anyhow::{Context, Result, ensure};
use fields::Redacted;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracer_diagnose::diagnose::Finding;
use tracer_diagnose::report::{Hop, Report};
use tracer_model::capture::{Input, Writer};
use tracer_model::record::Record;
use words::Words;

/// The note that every redacted report and capture carries.
pub const NOTICE: &str = "Addresses and names are stand-ins. Take the fix's commands from a report made without --redact.";
const DO_NOT_RUN: &str = "These commands have stand-ins in them: do not run them as they are.";

/// Gives the same stand-ins for as long as it lives.
#[derive(Default)]
pub struct Redactor {
    addresses: Addresses,
    words: Words,
}

impl Redactor {
    /// The one that makes all of this process's output agree.
    pub fn shared() -> MutexGuard<'static, Self> {
        static SHARED: LazyLock<Mutex<Redactor>> = LazyLock::new(Mutex::default);
        SHARED.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn value<T: Serialize + DeserializeOwned>(&mut self, value: &T) -> Result<T> {
        // A sentence can use a word before the field that shows it to be a name.
        self.words.is_only_learning = true;
        let _ = self.rewrite(value);
        self.words.is_only_learning = false;
        self.rewrite(value)
    }

    pub fn report(&mut self, report: &Report) -> Result<Report> {
        let mut redacted = self.value(report)?;
        let packets = report
            .exchanges
            .iter()
            .flat_map(|exchange| &exchange.packets);
        let copies = redacted
            .exchanges
            .iter_mut()
            .flat_map(|exchange| &mut exchange.packets);
        for (packet, copy) in packets.zip(copies) {
            for (Hop { headers, .. }, hop) in packet.hops.iter().zip(&mut copy.hops) {
                hop.headers = self.rewrite(headers)?;
            }
        }
        for (real, Finding { fix, .. }) in report.findings.iter().zip(&mut redacted.findings) {
            if fix.commands != real.fix.commands {
                let risks = [Some(DO_NOT_RUN), fix.risk.as_deref()];
                fix.risk = Some(Vec::from_iter(risks.into_iter().flatten()).join(" "));
            }
        }
        redacted.notes.retain(|note| !note.ends_with(NOTICE));
        redacted.notes.insert(0, NOTICE.to_owned());
        Ok(redacted)
    }

    fn rewrite<T: Serialize + DeserializeOwned>(&mut self, value: &T) -> Result<T> {
        let (value, redactor) = (serde_json::to_value(value)?, RefCell::new(self));
        T::deserialize(Redacted::new(&value, &redactor)).context("--redact cannot rewrite this")
    }
}

/// A capture that is redacted as it is written, so that no original ever reaches the file.
pub fn writer(mut writer: Writer) -> Result<Writer> {
    writer.write(&Record::Note(NOTICE.to_owned()))?;
    writer.rewrite = Some(|record| match record {
        Record::Node(_) => Redactor::shared().value(record),
        _ => Redactor::shared().rewrite(record),
    });
    Ok(writer)
}

pub fn copy(from: &Input, to: &Path) -> Result<()> {
    let mut reader = from.read()?;
    let mut writer = writer(Writer::create_part(to, reader.part)?)?;
    while let Some(record) = reader.next()? {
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

/// Findings of one rank can come in the order of their names, so only the first has a fixed place.
fn diagnosis(report: &Report) -> String {
    let verdict = |finding: &Finding| format!("{} ({})", finding.cause, finding.confidence);
    let mut findings: Vec<_> = report.findings.iter().map(verdict).collect();
    findings.get_mut(1..).unwrap_or_default().sort();
    findings.insert(0, report.status.to_string());
    findings.join(", ")
}
