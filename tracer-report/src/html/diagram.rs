//! An exchange, drawn with a lane for each pod and node and a row for each hop.

use maud::{Markup, html};

use super::route::{Expected, Lane, expected_reply, lanes};
use super::track::{Marker, Onward, Track};
use crate::page::printable;
use crate::view::{FindingView, HopKind, HopView, Journey, PacketView, Repeats};

struct Diagram {
    lanes: Vec<Lane>,
    /// Red is for what a finding stands behind. Any other end of a track is only where sight was lost.
    fault_class: &'static str,
}

pub fn diagram(journey: &Journey, finding: Option<&FindingView>) -> Markup {
    let expected = expected_reply(journey);
    let is_blamed = finding.is_some_and(|finding| finding.is_decisive);
    let diagram = Diagram {
        lanes: lanes(journey, &expected),
        fault_class: if is_blamed {
            "fault broken"
        } else {
            "fault inconclusive"
        },
    };
    html! {
        .journey {
            p {
                (printable(&journey.title))
                @if let Some(response) = &journey.response { ": " b { (printable(response)) } }
            }
            @if diagram.lanes.is_empty() {
                p.dim { "None of its packets was seen." }
            } @else {
                .scroll { .diagram style={ "--lanes:" (diagram.lanes.len()) } {
                    .lanes { @for lane in &diagram.lanes { (heading(lane)) } }
                    @for Repeats { packets, shown } in journey.folded() {
                        @for (index, packet) in packets.iter().enumerate() {
                            (diagram.packet(packet, (index == shown).then_some(packets.len())))
                        }
                    }
                    (diagram.expected(journey, &expected))
                } }
                p.legend.dim {
                    label { input type="checkbox"; " Show every hop and packet" }
                    span { "Click a hop for its rules and conntrack entry." }
                }
            }
        }
    }
}

fn heading(lane: &Lane) -> Markup {
    let (class, kind, name) = match lane {
        Lane::Pod { name, .. } => match name.split_once('/') {
            Some((namespace, name)) => ("pod", format!("pod in {namespace}"), name),
            None => ("pod", "pod".to_owned(), &**name),
        },
        Lane::Node(name) => ("node", "node".to_owned(), &**name),
        Lane::Network => ("unseen", "not observed".to_owned(), "network"),
        Lane::Address(address) => ("unseen", "destination".to_owned(), &**address),
    };
    html! { .lane.(class) { small { (printable(&kind)) } b { (printable(name)) } } }
}

impl Diagram {
    fn index(&self, lane: &Lane) -> usize {
        self.lanes.iter().position(|one| one == lane).unwrap_or(0)
    }

    /// `times` is how many packets it stands for, and `None` if another stands for it.
    fn packet(&self, packet: &PacketView, times: Option<usize>) -> Markup {
        let hops = &packet.hops;
        let crosses = |hop: &&HopView, kind| hop.is_edge && hop.kind == kind;
        let came_in = hops.first().filter(|hop| crosses(hop, HopKind::Receive));
        let went_out = hops.last().filter(|hop| crosses(hop, HopKind::Transmit));
        let (network, lane_of) = (self.index(&Lane::Network), |hop| self.index(&Lane::of(hop)));
        let from = |index| {
            hops[..index]
                .last()
                .map(lane_of)
                .or(came_in.map(|_| network))
        };
        // The line would break without the rows at which it turns.
        let is_shown = |index: usize| {
            !hops[index].is_minor
                || hops[index].is_fault
                || from(index) != Some(lane_of(&hops[index]))
        };
        html! {
            .packet.(packet.direction).minor[packet.is_minor || times.is_none()] {
                .row.title { .words {
                    b { (packet.direction) } " " (printable(&packet.label))
                    @if let Some(times @ 2..) = times { span.dim.folded { " ×" (times) } }
                    " " code.dim { (packet.source) " → " (packet.destination) }
                } }
                @if came_in.is_some() {
                    @let track = Track { from: None, lane: network, onward: Onward::GoesOn, marker: Marker::Point };
                    (remark("dim", &track, "comes from the network"))
                }
                @for (index, hop) in hops.iter().enumerate() {
                    @let is_fault = hop.is_fault && (index + 1 < hops.len() || went_out.is_none());
                    @let onward = match (index + 1..hops.len()).any(is_shown) || went_out.is_some() {
                        true => Onward::GoesOn,
                        false if index + 1 < hops.len() => Onward::ToMinorRows,
                        false => Onward::Ends,
                    };
                    @let track = Track { from: from(index), lane: lane_of(hop), onward, marker: marker(hop, is_fault) };
                    (self.hop(hop, is_fault, is_shown(index), &track))
                }
                @if let Some(last) = went_out {
                    @let marker = if last.is_fault { Marker::Fault } else { Marker::Point };
                    @let track = Track { from: Some(lane_of(last)), lane: network, onward: Onward::Ends, marker };
                    @if last.is_fault { (remark(self.fault_class, &track, "not seen after this")) }
                    @else { (remark("dim", &track, "goes out to the network")) }
                }
            }
        }
    }

    fn hop(&self, hop: &HopView, is_fault: bool, is_shown: bool, track: &Track) -> Markup {
        html! {
            .row.hop.(if is_fault { self.fault_class } else { "" }).minor[!is_shown].nat[hop.kind == HopKind::Nat] {
                time { (hop.time) }
                (track.draw())
                details.words {
                    summary {
                        code.spot { (printable(&hop.spot)) }
                        span {
                            (printable(&hop.text))
                            @if !hop.chains.is_empty() { " " code.chains { (printable(&hop.chains.join(" › "))) } }
                        }
                    }
                    (particulars(hop))
                }
            }
        }
    }

    fn expected(&self, journey: &Journey, steps: &[Expected]) -> Markup {
        html! {
            @if !steps.is_empty() {
                .packet.expected {
                    .row.title { .words {
                        b { "expected" } " path of the reply "
                        code.dim { (journey.server) " → " (journey.client) }
                    } }
                    @for (index, step) in steps.iter().enumerate() {
                        @let track = Track {
                            from: steps[..index].last().map(|above| self.index(&above.lane)),
                            lane: self.index(&step.lane),
                            onward: if index + 1 < steps.len() { Onward::GoesOn } else { Onward::Ends },
                            marker: if step.translates { Marker::Translation } else { Marker::Point },
                        };
                        (remark("dim", &track, &step.text))
                    }
                }
            }
        }
    }
}

fn marker(hop: &HopView, is_fault: bool) -> Marker {
    match hop.kind {
        HopKind::Drop if is_fault => Marker::Loss,
        _ if is_fault => Marker::Fault,
        HopKind::Nat => Marker::Translation,
        HopKind::Rule => Marker::Rule,
        _ => Marker::Point,
    }
}

/// A row with no event behind it.
fn remark(class: &str, track: &Track, text: &str) -> Markup {
    html! { .row.(class) { (track.draw()) .words.remark { (text) } } }
}

fn particulars(hop: &HopView) -> Markup {
    html! {
        dl.facts {
            dt { "Packet" }
            dd { code { (hop.source) " → " (hop.destination) } }
            @if let Some(outer) = &hop.tunnel { dt { "Tunnel" } dd { code { (outer) } } }
            @if let Some(entry) = &hop.conntrack {
                dt { "Conntrack" }
                dd {
                    (entry.state)
                    @if let Some((original, reply)) = &entry.tuples {
                        pre { "original " (original) "\nreply    " (reply) }
                    }
                }
            }
            @if !hop.rules.is_empty() {
                dt { "Rules" }
                dd { @for rule in &hop.rules { pre { (printable(rule)) } } }
            }
        }
    }
}
