//! The report as GitHub-flavoured Markdown, to paste into an issue.
//!
//! Escaping would not stop a forge from linking `@name`, `#12` or a web address. Code is left
//! alone, so every word that is more than letters and digits is set as code.

use tracer_diagnose::report::Report;

use crate::page::printable;
use crate::text::plain_journey;
use crate::view::{
    Body, Column, Destinations, FindingView, Grid, HEADINGS, Journey, Limits, Part, Status,
    TableLine, View,
};

/// With their journeys, about this many findings fit in one comment on GitHub.
const MAX_IN_FULL: usize = 5;

pub fn markdown(report: &Report, verbose: bool) -> String {
    let view = View::of(report, verbose);
    let mark = match view.status {
        Status::Healthy => "✅",
        Status::Broken => "❌",
        Status::Inconclusive => "❓",
    };
    let mut blocks = vec![format!("## {mark} {}", inline(&view.headline))];
    let steps = view.steps.iter().map(|step| {
        let time = Some(&step.time).filter(|time| !time.is_empty());
        let time = time.map(|time| format!(" ({time})")).unwrap_or_default();
        format!("{} {}: {}{time}", step.mark, step.name, step.text)
    });
    blocks.extend(bullets("Steps", steps));
    blocks.extend(checks(&view.table));
    blocks.extend(destinations(&view.destinations));
    let (mut in_full, mut further) = (0, Vec::new());
    for one in &view.findings {
        if one.is_prominent && in_full < MAX_IN_FULL {
            in_full += 1;
            blocks.extend(finding(one));
            blocks.extend(view.journey_of(one).map(|its| journey(its, verbose)));
        } else if !view.has_a_table() {
            further.push(&one.line);
        }
    }
    blocks.extend(
        view.healthy_example()
            .map(|example| journey(example, verbose)),
    );
    blocks.extend(
        view.grid
            .with_verdicts(Limits::DOCUMENT)
            .iter()
            .filter(|_| !view.has_a_table())
            .flat_map(table),
    );
    blocks.extend(bullets("Also", further));
    let absences = view
        .nodes
        .iter()
        .filter(|_| view.has_a_table())
        .flat_map(|it| &it.absences);
    blocks.extend(bullets("No report", absences));
    for (label, lines) in view.context.sections() {
        blocks.extend(bullets(label, lines));
    }
    blocks.push(format!(
        "nettrace {} on {}",
        env!("CARGO_PKG_VERSION"),
        inline(&view.node)
    ));
    blocks.join("\n\n") + "\n"
}

fn finding(finding: &FindingView) -> Vec<String> {
    let FindingView {
        cause, confidence, ..
    } = finding;
    let node = finding
        .node
        .as_ref()
        .map(|node| format!(" on {}", inline(node)));
    let mut blocks = vec![
        format!("### `{cause}`{} ({confidence})", node.unwrap_or_default()),
        inline(&finding.summary),
    ];
    blocks.extend(finding.parts.iter().filter_map(part));
    blocks
}

fn part(Part { label, body, .. }: &Part) -> Option<String> {
    Some(match body {
        Body::Sentence(text) => format!("**{label}:** {}", inline(text)),
        Body::Caution(text) => format!("> **{label}:** {}", inline(text)),
        Body::Lines { lines, .. } => bullets(label, lines)?,
        Body::Code { text, origin } => {
            let code = fenced("text", &printable(text));
            format!("**{label}** ({})\n\n{code}", inline(origin))
        }
        Body::Commands(commands) | Body::CommandsForLater(commands) => {
            let lines: Vec<_> = commands.iter().map(|command| printable(command)).collect();
            format!("**{label}**\n\n{}", fenced("sh", &lines.join("\n")))
        }
    })
}

fn journey(journey: &Journey, verbose: bool) -> String {
    let text = plain_journey(journey, verbose);
    format!("**Journey**\n\n{}", fenced("text", text.trim_end()))
}

fn checks(lines: &[TableLine]) -> Option<String> {
    let rows = lines.iter().map(|line| {
        let [what, verdict, why] = [&line.what, &line.verdict, &line.why].map(|text| cell(text));
        format!("\n| {} | {what} | {verdict} | {why} |", line.mark())
    });
    let heading = "| | What | Verdict | Why |\n| --- | --- | --- | --- |";
    (!lines.is_empty()).then(|| heading.to_owned() + &rows.collect::<String>())
}

fn destinations(table: &Destinations) -> Vec<String> {
    let rows = table.rows.iter().map(|row| {
        format!(
            "\n| {} | {} |",
            cell(&row.cells[0]),
            row.cells[1..].join(" | ")
        )
    });
    let heading = format!(
        "| {} |\n| --- |{}",
        HEADINGS.join(" | "),
        " --: |".repeat(HEADINGS.len() - 1)
    );
    let whole = (!table.rows.is_empty()).then(|| heading + &rows.collect::<String>());
    whole.into_iter().chain(table.left_out.clone()).collect()
}

/// A table is split at its bars before code is looked for.
fn cell(text: &str) -> String {
    inline(&text.replace('|', "\\u{7c}"))
}

fn table(grid: &Grid) -> Vec<String> {
    let line = |first: &str, middle: Vec<String>, last: &str| {
        format!(
            "| {} |",
            [vec![first.to_owned()], middle, vec![last.to_owned()]]
                .concat()
                .join(" | ")
        )
    };
    let backends = || grid.columns.iter();
    let heading = |column: &Column| {
        let owners: String = column.owners().map(|owner| format!(" {owner}")).collect();
        cell(&format!("{}{owners}", column.address))
    };
    let mut lines = vec![
        line("Clients on", backends().map(heading).collect(), "Verdict"),
        line("---", backends().map(|_| ":-:".to_owned()).collect(), "---"),
    ];
    for row in &grid.rows {
        let counts = backends().map(|column| match row.score(column) {
            None => "–".to_owned(),
            Some(one) if one.answered == one.sent => format!("{} of {}", one.answered, one.sent),
            Some(one) => format!("**{} of {}**", one.answered, one.sent),
        });
        let colon = if row.remark.is_empty() { "" } else { ": " };
        lines.push(line(
            &cell(&row.name),
            counts.collect(),
            &format!("{}{colon}{}", row.status, cell(&row.remark)),
        ));
    }
    [format!("**{}**", grid.title()), lines.join("\n")]
        .into_iter()
        .chain(grid.left_to_json())
        .collect()
}

fn bullets(label: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let items: String = lines
        .into_iter()
        .map(|line| format!("\n- {}", inline(line.as_ref())))
        .collect();
    (!items.is_empty()).then(|| format!("**{label}**\n{items}"))
}

fn fenced(language: &str, text: &str) -> String {
    let fence = backticks_beyond(text, 3);
    format!("{fence}{language}\n{text}\n{fence}")
}

/// A run of backticks that nothing in `text` can close.
fn backticks_beyond(text: &str, at_least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(at_least.max(longest + 1))
}

fn inline(text: &str) -> String {
    let text = printable(text);
    // What a sentence quotes in backticks stays in one piece.
    let (is_balanced, mut is_quoted) = (text.matches('`').count().is_multiple_of(2), false);
    let words = text.split(|c| {
        is_quoted ^= is_balanced && c == '`';
        c == ' ' && !is_quoted
    });
    let words: Vec<_> = words
        .filter(|word| !word.is_empty())
        .enumerate()
        .map(|(index, text)| word(text, index == 0))
        .collect();
    words.join(" ")
}

fn word(text: &str, is_first: bool) -> String {
    let opened = text.trim_start_matches('(');
    let core = opened.trim_end_matches(['.', ',', ';', ':', ')']);
    let could_start_a_list =
        is_first && core.starts_with(|c: char| c.is_ascii_digit()) && core != text;
    let is_inert = |c: char| c.is_ascii_alphanumeric() || !c.is_ascii();
    let is_plain =
        core.starts_with(is_inert) && core.chars().all(|c| is_inert(c) || "-'".contains(c));
    if core.is_empty() || (is_plain && !could_start_a_list) {
        return text.to_owned();
    }
    let quoted = core
        .strip_prefix('`')
        .and_then(|rest| rest.strip_suffix('`'));
    let code = quoted.filter(|inner| !inner.is_empty()).unwrap_or(core);
    let (fence, padding) = (
        backticks_beyond(code, 1),
        if code.contains('`') { " " } else { "" },
    );
    let (before, after) = (&text[..text.len() - opened.len()], &opened[core.len()..]);
    format!("{before}{fence}{padding}{code}{padding}{fence}{after}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_words_stay_outside_code() {
        for (text, wanted) in [
            (
                "The pod's (default/web) died.",
                "The pod's (`default/web`) died.",
            ),
            (
                "Run `kubectl get pods`, @admin #1",
                "Run `kubectl get pods`, `@admin` `#1`",
            ),
            ("1. <b>`x www.a.test", "`1`. `` <b>`x `` `www.a.test`"),
            ("    - a\n# b", "`-` `a\\n#` b"),
        ] {
            assert_eq!(inline(text), wanted);
        }
    }

    #[test]
    fn a_block_cannot_be_closed_from_inside() {
        assert_eq!(fenced("text", "````"), "`````text\n````\n`````");
    }
}
