//! A finding in full: its cause, then each part under its label.

use crate::page::{COMMAND, DIM, PLAIN, Page, UNSURE};
use crate::view::{Body, FindingView, Part};

/// The lead finding's summary stands under the headline, and is not repeated.
pub fn finding(page: &mut Page, finding: &FindingView, is_lead: bool) {
    let FindingView {
        cause, confidence, ..
    } = finding;
    let after = |joint: &str, text: Option<&String>| {
        text.map(|text| format!("{joint}{text}"))
            .unwrap_or_default()
    };
    let node = after(" on ", finding.node.as_ref());
    let times = after(", ", finding.times.as_ref());
    let summary = after(": ", (!is_lead).then_some(&finding.summary));
    page.gap();
    page.field(
        "Cause",
        [format!("{cause}{node} ({confidence}{times}){summary}")],
        PLAIN,
    );
    for Part { label, body, .. } in &finding.parts {
        match body {
            Body::Sentence(text) => page.field(label, [text], PLAIN),
            Body::Caution(text) => page.field(label, [text], UNSURE),
            Body::Lines { lines, .. } => page.field(label, lines, PLAIN),
            Body::Code { text, origin } => page.field(label, [text, origin], PLAIN),
            Body::Commands(commands) => page.commands(label, commands, COMMAND),
            Body::CommandsForLater(commands) => page.commands(label, commands, DIM),
        }
    }
}
