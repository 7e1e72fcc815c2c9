//! The manual of causes, from their registry.

use textwrap::{Options, WordSeparator, WordSplitter};
use tracer_diagnose::causes;
use tracer_diagnose::finding::{Cause, Manual, Section};

use crate::page::WIDTH;

const INTRODUCTION: &str = "# Causes

Every finding has one of these ids, which do not change between releases. `nettrace explain ID`
prints its section, and `nettrace generate causes` this page.

| Confidence | Means |
|---|---|
| `proven` | The packet was seen doing it. One fault has one proven cause; independent faults each keep theirs. |
| `likely` | The node's state or a control probe explains the failure, or a rule was inferred. |
| `possible` | It fits, and so do others. The status is then inconclusive. |
";

/// The whole of `docs/causes.md`.
pub fn manual() -> String {
    let sections = [
        (Section::OneNode, "One node"),
        (Section::Routes, "Routes, links and addresses"),
        (Section::Dns, "DNS"),
        (Section::Application, "The client and the application"),
        (Section::AcrossNodes, "Across nodes"),
        (Section::NothingElseFits, "When nothing else fits"),
    ];
    let mut page = INTRODUCTION.to_owned();
    for (section, title) in sections {
        page += &format!("\n## {title}\n");
        for cause in causes::ALL
            .iter()
            .filter(|cause| cause.manual.section == section)
        {
            page += &format!("\n### {}\n", manual_entry(cause));
        }
    }
    page
}

pub fn manual_entry(cause: &Cause) -> String {
    let Manual {
        symptom,
        evidence,
        fix,
        ..
    } = cause.manual;
    let options = Options::new(WIDTH)
        .subsequent_indent("  ")
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation);
    let parts = [("Symptom", symptom), ("Evidence", evidence), ("Fix", fix)];
    let items = parts.map(|(label, text)| textwrap::fill(&format!("- {label}: {text}"), &options));
    format!("{cause}\n\n{}", items.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_published_manual_is_current() {
        assert!(
            manual() == include_str!("../../docs/causes.md"),
            "run `cargo xtask docs`"
        );
        let count = format!("[{} causes]", causes::ALL.len());
        assert!(
            include_str!("../../README.md").contains(&count),
            "run `cargo xtask docs`"
        );
    }
}
