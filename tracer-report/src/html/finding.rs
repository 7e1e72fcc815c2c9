//! A finding: its fix beside its evidence.

use maud::{Markup, html};

use super::prose;
use crate::page::printable;
use crate::view::{Body, FindingView, Part, Topic};

pub fn finding(finding: &FindingView) -> Markup {
    let whereabouts: Vec<_> = finding
        .place
        .iter()
        .chain(&finding.times)
        .cloned()
        .collect();
    let parts_on = |topic| finding.parts.iter().filter(move |one| one.topic == topic);
    html! {
        p.cause {
            b { (finding.cause) }
            span.chip.(if finding.is_decisive { "broken" } else { "inconclusive" }) { (finding.confidence) }
            span.dim { (printable(&whereabouts.join(" · "))) }
        }
        .columns {
            .fix { @for one in parts_on(Topic::Remedy) { (part(one)) } }
            div { @for one in parts_on(Topic::Proof) { (part(one)) } }
        }
    }
}

fn part(part: &Part) -> Markup {
    let heading = printable(&part.heading);
    match &part.body {
        Body::Sentence(text) => html! { h2 { (heading) } p { (prose(text)) } },
        Body::Caution(text) => html! { p.caution { b { (heading) ": " } (prose(text)) } },
        Body::Lines { lines, aside } => html! {
            h2 { (heading) }
            ul {
                @for line in lines { li { (prose(line)) } }
                @if let Some(aside) = aside { li { (printable(aside)) } }
            }
        },
        Body::Code { text, origin } => html! {
            h2 { (heading) }
            pre.deciding { (printable(text)) }
            p.dim { (printable(origin)) }
        },
        Body::Commands(commands) | Body::CommandsForLater(commands) => {
            let lines: Vec<_> = commands.iter().map(|command| printable(command)).collect();
            html! { h3 { (heading) } pre.commands { (lines.join("\n")) } }
        }
    }
}
