//! What text, Markdown and HTML must agree on.

use anstream::adapter::strip_str;
use tracer_diagnose::finding::Confidence;
use tracer_diagnose::report::{Coverage, Report};
use tracer_model::record::Note;
use tracer_model::text::text;

use crate::fixture::{Sample, finding};
use crate::view::{Body, View};
use crate::{html, markdown, printable, render};

fn text(report: &Report, verbose: bool) -> String {
    strip_str(&render(report, verbose)).to_string()
}

/// Without what a renderer adds to wrap, quote or escape.
fn letters(output: &str) -> String {
    let unescaped = output.replace("&lt;", "<").replace("&gt;", ">");
    unescaped.replace([' ', '\n', '`'], "")
}

fn three_faults() -> Report {
    let findings = [
        finding("firewall-drop", Confidence::Proven),
        finding("route-missing", Confidence::Likely),
        finding("forwarding-off", Confidence::Proven),
    ];
    Sample::with_findings(findings).traced().report()
}

#[test]
fn each_renderer_shows_every_field_that_the_view_gives() {
    let report = Sample::with_findings([finding("firewall-drop", Confidence::Proven)])
        .with(|report| {
            report.headline = text!("the headline");
            report.notes.push(text!("a note").into());
            report.tested.push(Coverage::ProxyState);
            report.not_tested.push(Coverage::OtherPods);
            report.visibility.gaps.push(text!("a gap"));
        })
        .report();
    let view = View::of(&report, true);
    let (first, sections) = (&view.findings[0], view.context.sections());
    assert!(first.parts.len() >= 6 && sections.len() == 4);

    let mut wanted: Vec<&str> = vec![
        &view.headline,
        &first.cause,
        &first.confidence,
        &first.summary,
    ];
    for (label, lines) in sections {
        wanted.push(label);
        wanted.extend(lines.iter().map(String::as_str));
    }
    for part in &first.parts {
        match &part.body {
            Body::Sentence(text) | Body::Caution(text) => wanted.push(text),
            Body::Code { text, origin } => wanted.extend([&**text, origin]),
            Body::Lines { lines, .. } | Body::Commands(lines) | Body::CommandsForLater(lines) => {
                wanted.extend(lines.iter().map(String::as_str))
            }
        }
    }
    let labels: Vec<_> = first.parts.iter().map(|part| part.label).collect();
    let headings: Vec<_> = first.parts.iter().map(|part| &*part.heading).collect();
    for (output, titles) in [
        (text(&report, true), &labels),
        (markdown(&report, true), &labels),
        (html(&report), &headings),
    ] {
        for field in wanted.iter().chain(titles) {
            let is_shown = letters(&output).contains(&letters(&printable(field)));
            assert!(is_shown, "{field:?} is not in {output}");
        }
    }
}

#[test]
fn a_strangers_words_stay_text() {
    let report = three_faults();
    for output in [
        render(&report, false),
        markdown(&report, false),
        html(&report),
    ] {
        assert!(output.contains("\\u{1b}[2J") && !output.contains("\u{1b}[2J"));
    }
    assert!(!html(&report).contains("<script>"));
}

#[test]
fn the_same_findings_are_prominent_in_each_renderer() {
    let report = three_faults();
    for output in [text(&report, false), markdown(&report, false)] {
        let (in_full, also) = output.split_once("Also").unwrap();
        assert!(
            in_full.contains("fix-of-firewall-drop") && in_full.contains("fix-of-forwarding-off")
        );
        assert!(also.contains("summary-of-route-missing"), "{output}");
        assert!(!output.contains("fix-of-route-missing"), "{output}");
    }
    let page = html(&report);
    assert!(page.contains(r#"class="card"><summary><b>Also: </b>summary-of-route-missing"#));
    assert!(page.contains(r#"class="card" open><summary><b>Also: </b>summary-of-forwarding-off"#));
}

#[test]
fn markdown_fits_a_comment_however_many_are_prominent() {
    let report =
        Sample::with_findings(vec![finding("firewall-drop", Confidence::Proven); 7]).report();
    let output = markdown(&report, true);
    let (in_full, also) = output.split_once("**Also**").unwrap();
    assert_eq!(in_full.matches("### ").count(), 5);
    assert_eq!(also.matches("- firewall-drop (proven)").count(), 2);
}

#[test]
fn the_decisive_packet_stands_for_its_repeats() {
    let report = three_faults();
    for output in [text(&report, false), markdown(&report, false)] {
        assert!(
            output.contains("×3") && output.contains("last try") && !output.contains("early try")
        );
    }
    assert!(html(&report).contains("×3"));
    assert_eq!(text(&report, true).matches("early try").count(), 2);
}

#[test]
fn only_a_redacted_page_warns_in_its_header() {
    let warning = r#"<p class="caution">Addresses and names are stand-ins."#;
    let page = |note| {
        html(
            &Sample::default()
                .with(|report| report.notes.push(note))
                .report(),
        )
    };
    assert!(page(Note::Redacted).contains(warning));
    assert!(!page(text!("a note").into()).contains(warning));
}
