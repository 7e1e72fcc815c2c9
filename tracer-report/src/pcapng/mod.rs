//! The report's packets for Wireshark: an interface for each place, and a frame for each hop.

mod frame;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption,
};
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use pcap_file::pcapng::blocks::section_header::{SectionHeaderBlock, SectionHeaderOption};
use tracer_diagnose::report::{Hop, PacketReport, Report};

use super::page::shortened;
use crate::page::printable;

const CAVEAT: &str = "Rebuilt from the fields that nettrace keeps. TTLs, checksums, DNS flags and record \
    counts, and TCP's acknowledgement numbers, windows and options are placeholders.";
/// Well within the 16 bits of an option's length.
const MAX_TEXT_WIDTH: usize = 2000;

pub fn pcapng(report: &Report) -> Result<Vec<u8>> {
    let comment =
        |said: &str| SectionHeaderOption::Common(CommonOption::Comment(text(said).into()));
    let application = concat!("nettrace ", env!("CARGO_PKG_VERSION"));
    let section = SectionHeaderBlock {
        options: vec![
            comment(&format!("{}. {CAVEAT}", report.headline)),
            SectionHeaderOption::UserApplication(application.into()),
        ],
        ..SectionHeaderBlock::default()
    };
    let mut writer = PcapNgWriter::with_section_header(Vec::new(), section)?;
    let mut interfaces = HashMap::new();
    let hops = in_time_order(report);
    // Readers refuse a file with no interface.
    if hops.is_empty() {
        let node = report.node.to_string();
        writer.write_pcapng_block(interface(&node, &node))?;
    }
    for (time_us, packet, hop) in hops {
        let name = format!("{} {}", hop.owner(), hop.spot());
        let next = interfaces.len() as u32;
        let interface_id = *interfaces.entry((&hop.node, name.clone())).or_insert(next);
        if interface_id == next {
            writer.write_pcapng_block(interface(name.trim_end(), &hop.node))?;
        }
        let (data, original_len) = frame::rebuild(hop, packet.direction)?;
        let comment = CommonOption::Comment(text(&story(packet, hop)).into());
        writer.write_pcapng_block(EnhancedPacketBlock {
            interface_id,
            timestamp: Duration::from_micros(time_us),
            original_len,
            data: data.into(),
            options: vec![EnhancedPacketOption::Common(comment)],
        })?;
    }
    Ok(writer.into_inner())
}

/// A hop that has no time of its own takes that of the one before.
fn in_time_order(report: &Report) -> Vec<(u64, &PacketReport, &Hop)> {
    let mut hops = Vec::new();
    for exchange in &report.exchanges {
        for packet in &exchange.packets {
            let mut offset = packet.hops.iter().find_map(|hop| hop.time_us).unwrap_or(0);
            for hop in &packet.hops {
                offset = offset.max(hop.time_us.unwrap_or(0));
                hops.push((
                    exchange.started_unix_us.unwrap_or(0).saturating_add(offset),
                    packet,
                    hop,
                ));
            }
        }
    }
    hops.sort_by_key(|(time, ..)| *time);
    hops
}

fn interface(name: &str, node: &str) -> InterfaceDescriptionBlock<'static> {
    InterfaceDescriptionBlock {
        linktype: DataLink::RAW,
        snaplen: 0,
        options: vec![
            InterfaceDescriptionOption::IfName(text(name).into()),
            InterfaceDescriptionOption::IfDescription(text(&format!("{name}, on {node}")).into()),
        ],
    }
}

fn story(packet: &PacketReport, hop: &Hop) -> String {
    let mut story = format!("{} at {}: {}", packet.direction, hop.owner(), hop.text);
    if !hop.chains.is_empty() {
        story += &format!(" ({})", hop.chains.join(" › "));
    }
    if let Some(outer) = hop.tunnel {
        story += &format!(", inside {outer}");
    }
    if hop.fault {
        format!("FAULT: {story}")
    } else {
        story
    }
}

fn text(text: &str) -> String {
    shortened(
        &printable(&text.chars().take(MAX_TEXT_WIDTH + 1).collect::<String>()),
        MAX_TEXT_WIDTH,
    )
}
