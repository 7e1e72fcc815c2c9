//! Does all that `replay` does, to captures that follow each other in one input.

use std::io::Cursor;

use tracer_diagnose::analysis::{Analysis, join};
use tracer_model::capture::Reader;
use tracer_model::record::Record;
use tracer_report::redact::Redactor;
use tracer_report::{html, json_line, markdown, pcapng, render};

pub fn replay(bytes: &[u8]) {
    let lines = Vec::from_iter(bytes.split_inclusive(|byte| *byte == b'\n'));
    let captures = lines.chunk_by(|_, next| !next.starts_with(br#"{"format":"#));
    let captures = Vec::from_iter(captures.filter_map(records));
    let mut redactor = Redactor::default();
    for record in captures.iter().flatten() {
        redactor.record(record);
    }
    let report = match <[_; 1]>::try_from(captures) {
        Ok([records]) => {
            let mut analysis = Analysis::default();
            for record in records {
                analysis.feed(record);
            }
            Ok(analysis.finish())
        }
        Err(captures) => join(&captures),
    };
    if let Ok(report) = report {
        drop((
            render(&report, true),
            markdown(&report, true),
            html(&report),
        ));
        drop((pcapng(&report), json_line(&redactor.report(&report))));
    }
}

/// A damaged line is left out, or few inputs would get as far as the analysis.
fn records(lines: &[&[u8]]) -> Option<Vec<Record>> {
    let mut reader = Reader::new(Cursor::new(lines.concat())).ok()?;
    let records = lines.iter().filter_map(|_| reader.next_record().ok()?);
    Some(records.collect())
}
