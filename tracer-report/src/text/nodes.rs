//! How each node fared, in a report of several.

use super::at_most;
use super::grid::grid;
use crate::page::{PLAIN, Page, UNSURE};
use crate::view::View;

const MAX_REASONS: usize = 8;

pub fn nodes(page: &mut Page, view: &View) {
    let Some(nodes) = &view.nodes else { return };
    page.gap();
    grid(page, view);
    page.gap();
    page.field("Nodes", &nodes.tally, PLAIN);
    let limit = if view.is_verbose {
        usize::MAX
    } else {
        MAX_REASONS
    };
    page.field("No report", at_most(limit, nodes.absences.clone()), UNSURE);
}

#[cfg(test)]
mod tests {
    use tracer_model::text::text;

    use super::*;
    use crate::fixture::Sample;
    use crate::page::WIDTH;

    fn fleet_of_49_with_20_backends() -> Sample {
        Sample::default().on_nodes(49, 20, &[3, 9])
    }

    fn text(sample: &Sample, verbose: bool) -> String {
        let mut page = Page::default();
        nodes(&mut page, &View::of(&sample.0, verbose));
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
        assert!(lines.len() < 20 && lines.iter().all(|line| line.chars().count() <= WIDTH));
    }

    #[test]
    fn verbose_shows_every_cell() {
        let text = text(&fleet_of_49_with_20_backends(), true);
        assert_eq!(text.matches("/4").count(), 49 * 20);
    }

    #[test]
    fn an_agents_words_stay_text() {
        let sample = fleet_of_49_with_20_backends()
            .with(|report| report.nodes[0].absence = Some(text!("\u{1b}[2Jgone")));
        assert!(text(&sample, false).contains("\\u{1b}[2Jgone"));
    }
}
