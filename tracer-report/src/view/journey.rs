//! One exchange, packet by packet and hop by hop.

use tracer_diagnose::report::{ExchangeReport, Hop, HopKind, PacketReport};
use tracer_model::net::Direction;
use tracer_model::record::Tracking;

use super::{optional, strings};

pub struct Journey {
    /// Who asked what of whom.
    pub title: String,
    pub response: Option<String>,
    /// The request and its response in one line, if none of its packets was seen.
    pub unseen: Option<String>,
    pub outcome: String,
    pub is_success: bool,
    /// It only repeats another that went as well.
    pub is_routine: bool,
    /// Why nettrace sent it; `None` for real traffic.
    pub role: Option<String>,
    pub client: String,
    /// As dialled.
    pub server: String,
    pub backend: String,
    pub backend_ip: String,
    pub backend_owner: Option<String>,
    pub packets: Vec<PacketView>,
}

pub struct PacketView {
    pub direction: Direction,
    pub label: String,
    pub source: String,
    pub destination: String,
    is_decisive: bool,
    pub is_minor: bool,
    pub hops: Vec<HopView>,
}

pub struct HopView {
    pub kind: HopKind,
    pub time: String,
    pub node: String,
    pub pod: Option<String>,
    /// Its pod, or else its node.
    pub owner: String,
    /// Its interface or hook.
    pub spot: String,
    pub text: String,
    pub chains: Vec<String>,
    pub rules: Vec<String>,
    pub source: String,
    pub destination: String,
    pub tunnel: Option<String>,
    pub conntrack: Option<ConntrackEntry>,
    pub is_minor: bool,
    pub is_fault: bool,
    /// The packet enters or leaves the node here.
    pub is_edge: bool,
}

pub struct ConntrackEntry {
    pub state: String,
    /// The original tuple and the reply's, if it translates.
    pub tuples: Option<(String, String)>,
}

/// Packets in a row that say the same, such as a SYN and its retransmissions.
pub struct Repeats<'a> {
    pub packets: Vec<&'a PacketView>,
    /// The index of the one that stands for them all.
    pub shown: usize,
}

impl Journey {
    pub(super) fn of(exchange: &ExchangeReport) -> Self {
        Self {
            title: exchange.title().to_string(),
            response: optional(&exchange.response),
            unseen: exchange.packets.is_empty().then(|| unseen(exchange)),
            outcome: exchange.outcome.to_string(),
            is_success: exchange.outcome.is_success(),
            is_routine: exchange.is_routine,
            role: optional(&exchange.role),
            client: exchange.client.to_string(),
            server: exchange.server.to_string(),
            backend: exchange.backend.to_string(),
            backend_ip: exchange.backend.ip().to_string(),
            backend_owner: optional(&exchange.backend_owner),
            packets: exchange.packets.iter().map(PacketView::of).collect(),
        }
    }

    /// Every packet, for a reader who can unfold them.
    pub fn folded(&self) -> Vec<Repeats<'_>> {
        fold(self.packets.iter())
    }

    /// The packets worth telling. With `verbose` that is each one, unfolded.
    pub fn outline(&self, verbose: bool) -> Vec<Repeats<'_>> {
        let packets = self.packets.iter();
        if verbose {
            return packets.map(|packet| Repeats::of(&[packet])).collect();
        }
        fold(packets.filter(|packet| !packet.is_minor))
    }
}

fn fold<'a>(packets: impl Iterator<Item = &'a PacketView>) -> Vec<Repeats<'a>> {
    let packets: Vec<_> = packets.collect();
    packets
        .chunk_by(|one, next| one.label == next.label && one.direction == next.direction)
        .map(Repeats::of)
        .collect()
}

impl<'a> Repeats<'a> {
    fn of(packets: &[&'a PacketView]) -> Self {
        Self {
            packets: packets.to_vec(),
            shown: packets.iter().position(|one| one.is_decisive).unwrap_or(0),
        }
    }
}

fn unseen(exchange: &ExchangeReport) -> String {
    let what = optional(&exchange.question).unwrap_or_else(|| exchange.protocol.to_string());
    let response = optional(&exchange.response).unwrap_or_else(|| "no answer".to_owned());
    format!(
        "{what}  {} → {}: {response}",
        exchange.source, exchange.server
    )
}

impl PacketView {
    fn of(packet: &PacketReport) -> Self {
        Self {
            direction: packet.direction,
            label: packet.label.to_string(),
            source: packet.source.to_string(),
            destination: packet.destination.to_string(),
            is_decisive: packet.decisive,
            is_minor: packet.minor,
            hops: packet.hops.iter().map(HopView::of).collect(),
        }
    }

    pub fn outline(&self, verbose: bool) -> impl Iterator<Item = &HopView> {
        self.hops.iter().filter(move |hop| verbose || !hop.is_minor)
    }
}

impl HopView {
    fn of(hop: &Hop) -> Self {
        Self {
            kind: hop.kind,
            time: hop.time().to_string(),
            node: hop.node.to_string(),
            pod: optional(&hop.pod),
            owner: hop.owner().to_string(),
            spot: hop.spot().to_string(),
            text: hop.text.to_string(),
            chains: strings(&hop.chains),
            rules: strings(&hop.rules),
            source: hop.source.to_string(),
            destination: hop.destination.to_string(),
            tunnel: optional(&hop.tunnel),
            conntrack: hop.conntrack.as_ref().map(ConntrackEntry::of),
            is_minor: hop.minor,
            is_fault: hop.fault,
            is_edge: hop.edge,
        }
    }
}

impl ConntrackEntry {
    fn of(entry: &Tracking) -> Self {
        let pending = if entry.confirmed {
            ""
        } else {
            ", not confirmed yet"
        };
        Self {
            state: format!("{}{pending}", entry.state),
            tuples: optional(&entry.original).zip(optional(&entry.reply)),
        }
    }
}
