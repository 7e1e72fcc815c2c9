//! A finding: its fix beside its evidence.

use maud::{Markup, html};
use tracer_diagnose::diagnose::Finding;
use tracer_model::text::{count, list};

use super::prose;
use crate::page::printable;

pub fn finding(finding: &Finding) -> Markup {
    let Finding { fix, place, .. } = finding;
    let whereabouts = [
        place.pod.clone(),
        Some(place.node.clone()),
        place.interface.clone(),
        place.hook.map(|hook| format!("{hook} hook")),
        place.direction.map(|direction| format!("the {direction}")),
        (finding.count > 1).then(|| count(finding.count, "time")),
    ];
    let whereabouts: Vec<_> = whereabouts.into_iter().flatten().collect();
    html! {
        p.cause {
            b { (finding.cause) }
            span.chip.(if finding.is_decisive() { "broken" } else { "inconclusive" }) { (finding.confidence) }
            span.dim { (printable(&whereabouts.join(" · "))) }
        }
        .columns {
            .fix {
                h2 { "Fix" }
                p { (prose(&fix.text)) }
                @if let Some(risk) = &fix.risk { p.caution { b { "Risk: " } (prose(risk)) } }
                (commands(&format!("Run on {}", place.node), &fix.commands))
                (commands("Undo", &fix.undo))
            }
            div {
                @if let Some(rule) = &finding.rule {
                    h2 { "Deciding rule" }
                    pre.deciding { (printable(&rule.text)) }
                    p.dim { (printable(&rule.whereabouts())) }
                }
                @if !finding.evidence.is_empty() || !finding.clients_on.is_empty() {
                    h2 { "Evidence" }
                    ul {
                        @for line in &finding.evidence { li { (prose(line)) } }
                        @if !finding.clients_on.is_empty() { li { "Met by clients on " (printable(&list(&finding.clients_on))) "." } }
                    }
                }
            }
        }
    }
}

fn commands(label: &str, commands: &[String]) -> Markup {
    let lines: Vec<_> = commands.iter().map(|command| printable(command)).collect();
    html! {
        @if !lines.is_empty() {
            h3 { (printable(label)) }
            pre.commands { (lines.join("\n")) }
        }
    }
}
