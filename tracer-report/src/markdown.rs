//! The report as GitHub-flavoured Markdown, to paste into an issue.
//!
//! Escaping would not stop a forge from linking `@name`, `#12` or a web address. Code is left
//! alone, so every word that is more than letters and digits is set as code.

use anstream::adapter::strip_str;
use tracer_diagnose::diagnose::Finding;
use tracer_diagnose::report::{ExchangeReport, Report, Status};

use super::grid::Grid;
use super::journey_text::journey;
use super::page::Page;
use super::text::method;
use crate::page::printable;

/// With their journeys, about this many findings fit in one comment on GitHub.
const MAX_IN_FULL: usize = 5;

pub fn markdown(report: &Report, verbose: bool) -> String {
    let mark = match report.status {
        Status::Healthy => "✅",
        Status::Broken => "❌",
        Status::Inconclusive => "❓",
    };
    let mut blocks = vec![format!("## {mark} {}", inline(&report.headline))];
    let (in_full, further) = report
        .findings
        .split_at(report.findings.len().min(MAX_IN_FULL));
    for one in in_full {
        blocks.extend(finding(one, report.nodes.is_empty()));
        let exchange = one.exchange.and_then(|index| report.exchanges.get(index));
        blocks.extend(exchange.map(|exchange| trip(exchange, verbose)));
    }
    let example = report.healthy_example().filter(|_| in_full.is_empty());
    blocks.extend(example.map(|exchange| trip(exchange, verbose)));
    blocks.extend(Grid::of(report).iter().flat_map(table));
    let further = further
        .iter()
        .map(|one| format!("{} ({}): {}", one.cause, one.confidence, one.summary));
    let tracing = method(&report.visibility)
        .into_iter()
        .chain(report.visibility.gaps.clone());
    blocks.extend(bullets("Also", further));
    blocks.extend(bullets("Notes", &report.notes));
    blocks.extend(bullets("Tested", &report.tested));
    blocks.extend(bullets("Not tested", &report.not_tested));
    blocks.extend(bullets("Tracing", tracing));
    blocks.push(format!(
        "nettrace {} on {}",
        env!("CARGO_PKG_VERSION"),
        inline(&report.node)
    ));
    blocks.join("\n\n") + "\n"
}

fn finding(finding: &Finding, is_one_node: bool) -> Vec<String> {
    let Finding {
        cause,
        confidence,
        fix,
        ..
    } = finding;
    let place = if is_one_node {
        String::new()
    } else {
        format!(" on {}", inline(&finding.place.node))
    };
    let mut blocks = vec![
        format!("### `{cause}`{place} ({confidence})"),
        inline(&finding.summary),
    ];
    if let Some(rule) = &finding.rule {
        blocks.push(format!("**Rule** ({})", inline(&rule.whereabouts())));
        blocks.push(fenced("text", &printable(&rule.text)));
    }
    blocks.extend(bullets("Evidence", &finding.evidence));
    blocks.push(format!("**Fix:** {}", inline(&fix.text)));
    blocks.extend(
        fix.risk
            .iter()
            .map(|risk| format!("> **Risk:** {}", inline(risk))),
    );
    for (label, commands) in [("Run", &fix.commands), ("Undo", &fix.undo)] {
        let lines: Vec<_> = commands.iter().map(|command| printable(command)).collect();
        blocks.extend(
            (!lines.is_empty())
                .then(|| format!("**{label}**\n\n{}", fenced("sh", &lines.join("\n")))),
        );
    }
    blocks
}

fn trip(exchange: &ExchangeReport, verbose: bool) -> String {
    let mut page = Page::default();
    journey(&mut page, exchange, verbose);
    let text = strip_str(&page.finish()).to_string();
    format!("**Journey**\n\n{}", fenced("text", text.trim_end()))
}

fn table(grid: &Grid) -> Vec<String> {
    // A table is split at its bars before code is looked for.
    let cell = |text: &str| inline(&text.replace('|', "\\u{7c}"));
    let line = |first: &str, middle: Vec<String>, last: &str| {
        format!(
            "| {} |",
            [vec![first.to_owned()], middle, vec![last.to_owned()]]
                .concat()
                .join(" | ")
        )
    };
    let backends = || grid.backends.iter();
    let heading = |address: &_| {
        let owners: String = grid
            .owners(*address)
            .map(|owner| format!(" {owner}"))
            .collect();
        cell(&format!("{address}{owners}"))
    };
    let mut lines = vec![
        line("Clients on", backends().map(heading).collect(), "Verdict"),
        line("---", backends().map(|_| ":-:".to_owned()).collect(), "---"),
    ];
    for row in &grid.rows {
        let counts = row.cells.iter().map(|count| match count {
            None => "–".to_owned(),
            Some(one) if one.answered == one.sent => format!("{} of {}", one.answered, one.sent),
            Some(one) => format!("**{} of {}**", one.answered, one.sent),
        });
        let colon = if row.remark.is_empty() { "" } else { ": " };
        lines.push(line(
            &cell(row.name),
            counts.collect(),
            &format!("{}{colon}{}", row.status, cell(&row.remark)),
        ));
    }
    [format!("**{}**", grid.title()), lines.join("\n")]
        .into_iter()
        .chain(grid.left_out.clone())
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
