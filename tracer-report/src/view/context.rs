//! What was tested and how, and what else the reader should know.

use tracer_diagnose::report::Report;
use tracer_model::record::{RuleTrace, Visibility};
use tracer_model::text::{Phrase, Text};

use super::strings;

pub struct Context {
    pub notes: Vec<String>,
    pub tested: Vec<String>,
    pub not_tested: Vec<String>,
    pub tracing: Vec<String>,
}

impl Context {
    pub(super) fn of(report: &Report) -> Self {
        let method = method(&report.visibility).into_iter();
        Self {
            notes: sentences(&report.notes),
            tested: sentences(&report.tested),
            not_tested: sentences(&report.not_tested),
            tracing: method.chain(strings(&report.visibility.gaps)).collect(),
        }
    }

    /// Each label that has lines under it.
    pub fn sections(&self) -> Vec<(&'static str, &[String])> {
        let mut sections = vec![
            ("Notes", &self.notes[..]),
            ("Tested", &self.tested),
            ("Not tested", &self.not_tested),
            ("Tracing", &self.tracing),
        ];
        sections.retain(|(_, lines)| !lines.is_empty());
        sections
    }
}

fn method(visibility: &Visibility) -> Option<String> {
    let probes = if visibility.function_probes {
        "Tracepoints and function probes"
    } else {
        "Tracepoints only"
    };
    let rules = match visibility.rule_trace {
        RuleTrace::FunctionProbes => "; the node's ruleset is untouched",
        RuleTrace::TemporaryTables => "; rules through a temporary nftables table, removed on exit",
        RuleTrace::None => "; rules are matched, not traced",
    };
    visibility.tracepoints.then(|| format!("{probes}{rules}."))
}

fn sentences(items: &[impl Phrase]) -> Vec<String> {
    items
        .iter()
        .map(|item| Text::from(item).to_string())
        .collect()
}
