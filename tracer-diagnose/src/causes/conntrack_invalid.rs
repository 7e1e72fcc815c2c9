//! Conntrack let a segment of an open connection pass untranslated, and a reset followed.

use tracer_model::record::{Content, Point};
use tracer_model::text::text;

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject};
use crate::journey::Packet;

pub static CAUSE: Cause = Cause {
    id: "conntrack-invalid",
    manual: Manual {
        section: Section::OneNode,
        symptom: "Open connections through a Service are reset now and then.",
        evidence: "A segment in mid-flow had no conntrack state and was left untranslated, and a \
            reset followed. Only a watch can see this.",
        fix: "If entries expire or are flushed, use TCP keep-alives and find what flushes them. \
            If segments fall outside the TCP window, set nf_conntrack_tcp_be_liberal to 1.",
    },
    rank: Rank::Signature,
    traits: &[],
    explains: &[],
    checks: Checks {
        open_connection: Some(open_connection),
        ..Checks::NONE
    },
};

const LIBERAL: &str = "net/netfilter/nf_conntrack_tcp_be_liberal";

fn open_connection(case: &Case) -> Option<Finding> {
    let (node, packets) = (case.node, &case.exchange.packets);
    let has_escaped = |packet: &Packet| {
        let mut sent = packet.seen_at(&Point::Transmit, node.host.id);
        // Every segment of an open connection acknowledges; a scanner's FIN does not.
        packet.content().has_flag(Content::ACK)
            && !packet.is_refusal()
            && sent.any(|sent| sent.conntrack.is_none() && sent.tunnel.is_none())
    };
    let mut escaped = (packets.iter().enumerate()).filter(|(_, packet)| has_escaped(packet));
    let (segment, reset) = escaped.find_map(|(index, segment)| {
        let reset = packets[index + 1..].iter().find(|packet| {
            packet.content().has_flag(Content::RST)
                && packet.direction() != segment.direction()
                && packet.first().far_end() == segment.last().far_end()
        })?;
        Some((segment, reset))
    })?;
    let summary = text!(
        "Conntrack took a segment of an open connection ({}) for invalid and left it untranslated, and a reset followed.",
        segment.last().headers.tuple
    );
    // The packet does not show which of the two it was, so neither remedy is offered as a command.
    let outside_the_window = match node.host.sysctls.get(LIBERAL) {
        Some(0) => {
            "It also happens to a segment outside the TCP window, which \
            `sysctl -w net.netfilter.nf_conntrack_tcp_be_liberal=1` cures; keep that with \
            conntrack.tcpBeLiberal in kube-proxy's configuration."
        }
        _ => "Conntrack is liberal about TCP windows already.",
    };
    let finding = case
        .finding(&CAUSE, summary)
        .about(Subject::WholeNode)
        .in_pod(None)
        .going(segment.direction())
        .evidence([text!("The reset was {}.", reset.first().headers.tuple)]);
    Some(finding.fix(text!(
        "This happens once the connection's entry has expired or been flushed: use TCP keep-alives, \
         and find what flushes the table. {outside_the_window}"
    )))
}

#[cfg(test)]
mod tests {
    use super::CAUSE;
    use crate::testing::*;

    #[test]
    fn a_reset_after_an_untracked_segment_proves_it() {
        let mut node = TestNode::a().watching(API_SERVICE);
        node.send_segment(CLIENT, API_SERVICE).untracked().reset();
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::WholeNode);
    }

    #[test]
    fn a_reset_after_a_translated_segment_is_the_servers_own() {
        let mut node = TestNode::a().watching(API_SERVICE);
        node.send_segment(CLIENT, API_SERVICE)
            .translated_to(API)
            .reset();
        node.verdict().assert_causes(&[]);
    }
}
