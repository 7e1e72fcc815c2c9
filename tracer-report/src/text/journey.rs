//! One exchange, hop by hop.

use textwrap::core::display_width;
use tracer_model::net::Direction;

use crate::page::{BAD, BOLD, DIM, PLAIN, Page, cell, shortened};
use crate::view::{HopView, Journey, Repeats};

const MAX_OWNER_WIDTH: usize = 28;
const MAX_CHAIN_WIDTH: usize = 17;

pub fn journey(page: &mut Page, journey: &Journey, verbose: bool) {
    let outline = journey.outline(verbose);
    let widest = |text_of: fn(&HopView) -> &str| {
        let packets = outline.iter().flat_map(|repeats| &repeats.packets);
        let hops = packets.flat_map(|packet| packet.outline(verbose));
        hops.map(|hop| display_width(text_of(hop)))
            .max()
            .unwrap_or(0)
    };
    let widths = (
        widest(|hop| &hop.owner).min(MAX_OWNER_WIDTH),
        widest(|hop| &hop.spot),
    );

    page.gap();
    for Repeats { packets, shown } in &outline {
        let packet = packets[*shown];
        let times = match packets.len() {
            1 => String::new(),
            times => format!("  (×{times})"),
        };
        let margin = if packet.direction == Direction::Request {
            "  request  "
        } else {
            "  reply    "
        };
        page.paragraph(
            margin,
            BOLD,
            &format!(
                "{}  {} → {}{times}",
                packet.label, packet.source, packet.destination
            ),
            PLAIN,
        );
        for hop in packet.outline(verbose) {
            line(page, hop, widths, verbose);
        }
    }
    if let Some(unseen) = &journey.unseen {
        page.paragraph("  request  ", BOLD, unseen, PLAIN);
    }
}

fn line(page: &mut Page, hop: &HopView, (owner_width, spot_width): (usize, usize), verbose: bool) {
    let margin = format!(
        "  {:>8}  {}  {}  ",
        hop.time,
        cell(&hop.owner, owner_width),
        cell(&hop.spot, spot_width)
    );
    let text = match (&hop.chains[..], verbose) {
        ([], _) => hop.text.clone(),
        (chains, true) => format!("{} ({})", chains.join(" › "), hop.text),
        ([base], false) => base.clone(),
        ([_, rest @ ..], false) => rest
            .iter()
            .map(|chain| shortened(chain, MAX_CHAIN_WIDTH))
            .collect::<Vec<_>>()
            .join(" › "),
    };
    page.paragraph(&margin, DIM, &text, if hop.is_fault { BAD } else { PLAIN });
}
