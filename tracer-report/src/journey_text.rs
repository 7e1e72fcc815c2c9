//! One exchange, hop by hop.

use textwrap::core::display_width;
use tracer_diagnose::report::{ExchangeReport, Hop, PacketReport};
use tracer_model::net::Direction;

use super::page::{BAD, BOLD, DIM, PLAIN, Page, cell, shortened};

const MAX_OWNER_WIDTH: usize = 28;
const MAX_CHAIN_WIDTH: usize = 17;

pub fn journey(page: &mut Page, exchange: &ExchangeReport, verbose: bool) {
    let packets: Vec<_> = exchange
        .packets
        .iter()
        .filter(|packet| verbose || !packet.minor)
        .collect();
    let shown = |packet: &'_ PacketReport| {
        packet
            .hops
            .iter()
            .filter(move |hop| verbose || !hop.minor)
            .cloned()
            .collect::<Vec<_>>()
    };
    let all_hops: Vec<_> = packets.iter().flat_map(|packet| shown(packet)).collect();
    let widest = |text_of: fn(&Hop) -> String| {
        all_hops
            .iter()
            .map(|hop| display_width(&text_of(hop)))
            .max()
            .unwrap_or(0)
    };
    let widths = (widest(Hop::owner).min(MAX_OWNER_WIDTH), widest(Hop::spot));

    page.gap();
    let is_repeat = |one: &&PacketReport, next: &&PacketReport| {
        !verbose && one.label == next.label && one.direction == next.direction
    };
    for repeats in packets.chunk_by(is_repeat) {
        let packet = repeats
            .iter()
            .find(|packet| packet.decisive)
            .unwrap_or(&repeats[0]);
        let times = if repeats.len() > 1 {
            format!("  (×{})", repeats.len())
        } else {
            String::new()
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
        shown(packet)
            .iter()
            .for_each(|hop| line(page, hop, widths, verbose));
    }
    if exchange.packets.is_empty() {
        let what = exchange
            .question
            .clone()
            .unwrap_or_else(|| exchange.protocol.to_string());
        let response = exchange.response.as_deref().unwrap_or("no answer");
        page.paragraph(
            "  request  ",
            BOLD,
            &format!(
                "{what}  {} → {}: {response}",
                exchange.source, exchange.server
            ),
            PLAIN,
        );
    }
}

fn line(page: &mut Page, hop: &Hop, (owner_width, spot_width): (usize, usize), verbose: bool) {
    let time = hop.time();
    let margin = format!(
        "  {time:>8}  {}  {}  ",
        cell(&hop.owner(), owner_width),
        cell(&hop.spot(), spot_width)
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
    page.paragraph(&margin, DIM, &text, if hop.fault { BAD } else { PLAIN });
}
