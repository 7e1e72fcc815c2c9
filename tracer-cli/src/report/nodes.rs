//! Who suffers from what: a line for each cause, and the table of client nodes against backends.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use textwrap::core::display_width;

use super::page::{BAD, DIM, PLAIN, Page, UNSURE, WIDTH, cell};
use super::{BackendCount, NodeReport, Report, Status};
use crate::diagnose::{Cause, count, list};

const MAX_ROWS: usize = 12;
const MAX_NAME_WIDTH: usize = 40;
const MAX_REASONS: usize = 8;
const GAP: usize = 2;
const MARGIN: &str = "  ";

pub fn nodes(page: &mut Page, report: &Report, verbose: bool) {
    if report.nodes.is_empty() {
        return;
    }
    page.gap();
    table(page, report, verbose);
    page.gap();
    page.field("Nodes", [tally(report)], PLAIN);
    let mut absent = BTreeMap::<_, Vec<_>>::new();
    for row in &report.nodes {
        if let Some(why) = &row.absence {
            absent.entry(why).or_default().push(&row.name);
        }
    }
    let mut lines: Vec<_> = (absent.iter())
        .map(|(why, names)| format!("{}: {why}", list(names)))
        .collect();
    if lines.len() > MAX_REASONS && !verbose {
        let more = lines.split_off(MAX_REASONS).len();
        lines.push(format!("and {more} more, which -v shows"));
    }
    page.field("No report", lines, UNSURE);
}

/// "47 nodes healthy; worker-3 and worker-9: bridge-netfilter-off"
fn tally(report: &Report) -> String {
    let rows = &report.nodes;
    let mut by_verdict = Vec::<(String, Vec<_>)>::new();
    for row in rows.iter().filter(|row| row.status != Status::Healthy) {
        let mut verdicts: Vec<_> = row
            .causes
            .iter()
            .map(|cause| placed(*cause, row, report))
            .collect();
        if verdicts.is_empty() {
            let verdict = row.absence.as_ref().map_or("inconclusive", |_| "no report");
            verdicts.push(verdict.to_owned());
        }
        for verdict in verdicts {
            match by_verdict.iter_mut().find(|(known, _)| *known == verdict) {
                Some((_, names)) => names.push(&row.name),
                None => by_verdict.push((verdict, vec![&row.name])),
            }
        }
    }
    let healthy = rows.iter().filter(|row| row.status == Status::Healthy);
    let healthy = Some(healthy.count()).filter(|nodes| *nodes > 0);
    let healthy = healthy.map(|nodes| format!("{} healthy", count(nodes, "node")));
    let others = by_verdict.iter();
    let others = others.map(|(verdict, names)| format!("{}: {verdict}", list(names)));
    let parts: Vec<_> = healthy.into_iter().chain(others).collect();
    parts.join("; ")
}

/// Says where the fault is, if that is not among the nodes whose clients meet it.
fn placed(cause: Cause, row: &NodeReport, report: &Report) -> String {
    let met = report.findings.iter();
    let met = met.filter(|one| one.cause == cause && one.clients_on.contains(&row.name));
    let elsewhere = met.filter(|one| !one.clients_on.contains(&one.place.node));
    match elsewhere
        .map(|one| &one.place.node)
        .collect::<BTreeSet<_>>()
    {
        places if places.is_empty() => cause.to_string(),
        places => format!("{cause} (found on {})", list(places)),
    }
}

/// What failed comes first, so that it is what fits. With `verbose` nothing is left out.
fn table(page: &mut Page, report: &Report, verbose: bool) {
    let mut rows: Vec<_> = report.nodes.iter().collect();
    rows.retain(|row| !row.backends.is_empty());
    rows.sort_by_key(|row| row.status == Status::Healthy);
    let hidden_rows = rows
        .len()
        .saturating_sub(if verbose { usize::MAX } else { MAX_ROWS });
    rows.truncate(rows.len() - hidden_rows);
    let names = rows.iter().map(|row| display_width(&row.name));
    let corner = "answered/sent";
    let Some(name_width) = names.max() else {
        return;
    };
    let name_width = name_width.clamp(corner.len(), MAX_NAME_WIDTH) + GAP;

    let mut backends: Vec<_> = report.backends.iter().collect();
    backends.sort_by_key(|backend| !has_failures(backend));
    let headings = backends.iter().map(|one| heading(report, one.address));
    let columns: Vec<_> = backends
        .iter()
        .map(|one| one.address)
        .zip(headings)
        .collect();
    let widest = columns.iter().map(|(_, [address, ..])| address.len()).max();
    let room = WIDTH - MARGIN.len() - name_width;
    let narrowest = widest.unwrap_or_default() + GAP;
    let titles = columns.iter().flat_map(|(_, heading)| heading);
    let wanted = titles.map(|title| display_width(title) + GAP).max();
    let width = wanted
        .unwrap_or(1)
        .min((room / columns.len().max(1)).max(narrowest));
    let at_once = (room / width).max(1);

    for block in columns
        .chunks(at_once)
        .take(if verbose { usize::MAX } else { 1 })
    {
        page.gap();
        for (line, first) in [corner, "", ""].into_iter().enumerate() {
            let titles = block.iter().map(|(_, heading)| heading[line].as_str());
            if titles.clone().any(|title| !title.is_empty()) {
                let titles = titles.map(|title| (cell(title, width - GAP), DIM));
                page.row(
                    MARGIN,
                    [(cell(first, name_width - GAP), DIM)]
                        .into_iter()
                        .chain(titles),
                );
            }
        }
        for row in &rows {
            let counts = block.iter().map(|(address, _)| {
                match row.backends.iter().find(|one| one.address == *address) {
                    None => (cell("-", width - GAP), DIM),
                    Some(one) => {
                        let (mark, style) = if has_failures(one) {
                            ("✗", BAD)
                        } else {
                            ("✓", PLAIN)
                        };
                        (
                            cell(
                                &format!("{mark} {}/{}", one.answered, one.sent),
                                width - GAP,
                            ),
                            style,
                        )
                    }
                }
            });
            page.row(
                MARGIN,
                [(cell(&row.name, name_width - GAP), PLAIN)]
                    .into_iter()
                    .chain(counts),
            );
        }
    }
    let hidden = [
        (hidden_rows, "more node"),
        (columns.len().saturating_sub(at_once), "more backend"),
    ];
    let hidden = hidden
        .into_iter()
        .filter(|(number, _)| *number > 0 && !verbose);
    let hidden: Vec<_> = hidden.map(|(number, noun)| count(number, noun)).collect();
    if !hidden.is_empty() {
        page.paragraph(MARGIN, PLAIN, &format!("-v shows {}", list(hidden)), DIM);
    }
}

fn has_failures(backend: &BackendCount) -> bool {
    backend.answered < backend.sent
}

/// Its address, its pod and its node.
fn heading(report: &Report, address: SocketAddr) -> [String; 3] {
    let known = report.endpoints.iter().find(|one| one.address == address);
    let pod = known.and_then(|one| one.pod.as_deref()?.rsplit('/').next());
    let node = known.and_then(|one| Some(format!("on {}", one.node.as_ref()?)));
    [
        address.to_string(),
        pod.unwrap_or_default().to_owned(),
        node.unwrap_or_default(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fleet_of_49_with_20_backends() -> Report {
        let mut report = Report::default();
        for number in 1..=49 {
            let is_broken = [3, 9].contains(&number);
            let backend = |host| BackendCount {
                address: SocketAddr::from(([10, 244, 0, host], 53)),
                sent: 4,
                answered: if is_broken && host == 20 { 0 } else { 4 },
            };
            (1..=20).for_each(|host| report.add_to_backend(backend(host)));
            report.nodes.push(NodeReport {
                name: format!("worker-{number}"),
                status: if is_broken {
                    Status::Broken
                } else {
                    Status::Healthy
                },
                causes: Vec::from_iter(is_broken.then_some(Cause::BridgeNetfilterOff)),
                backends: (1..=20).map(backend).collect(),
                absence: None,
            });
        }
        report
    }

    fn text(report: &Report, verbose: bool) -> String {
        let mut page = Page::default();
        nodes(&mut page, report, verbose);
        anstream::adapter::strip_str(&page.finish()).to_string()
    }

    #[test]
    fn a_large_fleet_fits_a_screen_with_its_failures_first() {
        let text = text(&fleet_of_49_with_20_backends(), false);
        let lines: Vec<_> = text.lines().collect();
        assert!(
            lines[0].starts_with("  answered/sent  10.244.0.20:53"),
            "{text}"
        );
        assert!(lines[1].starts_with("  worker-3       ✗ 0/4"), "{text}");
        assert!(
            text.contains("-v shows 37 more nodes and 15 more backends"),
            "{text}"
        );
        assert!(text.contains("47 nodes healthy; worker-3 and worker-9: bridge-netfilter-off"));
        assert!(lines.len() < 20 && lines.iter().all(|line| display_width(line) <= WIDTH));
    }

    #[test]
    fn verbose_shows_every_cell() {
        let text = text(&fleet_of_49_with_20_backends(), true);
        assert_eq!(text.matches("/4").count(), 49 * 20);
    }

    #[test]
    fn an_agents_words_stay_text() {
        let mut report = fleet_of_49_with_20_backends();
        report.nodes[0].absence = Some("\u{1b}[2Jgone".to_owned());
        assert!(text(&report, false).contains("\\u{1b}[2Jgone"));
    }
}
