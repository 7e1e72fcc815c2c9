//! Conntrack itself lost the packet.

use tracer_model::net::{Hook, Protocol};
use tracer_model::netfilter::ConntrackState;
use tracer_model::node::Node;
use tracer_model::record::{Content, Point};

use crate::diagnose::case::Case;
use crate::diagnose::shell::Change;
use crate::diagnose::{Cause, Finding};
use crate::journey::Packet;

const LIMIT: &str = "net/netfilter/nf_conntrack_max";
const LIBERAL: &str = "net/netfilter/nf_conntrack_tcp_be_liberal";

fn was_dropped_by_no_rule(case: &Case) -> bool {
    case.is_on_the_node()
        && case
            .decision()
            .is_some_and(|decision| decision.has_no_rule())
}

pub fn full(case: &Case) -> Option<Finding> {
    let (now, before) = (
        case.node.conntrack.as_ref()?,
        case.baseline.conntrack.as_ref()?,
    );
    let has_no_entry = was_dropped_by_no_rule(case) && case.last()?.conntrack.is_none();
    let is_at_the_limit = now.max > 0 && now.count.max(before.count) >= now.max - now.max / 10;
    (has_no_entry && is_at_the_limit).then(|| {
        let summary = format!(
            "The conntrack table is full ({} of {} entries), so new connections are dropped.",
            now.count, now.max
        );
        let finding = case
            .finding(Cause::ConntrackFull, summary)
            .likely_unless(now.dropped > before.dropped);
        with_more_room(finding.about(""), now.max)
    })
}

pub fn full_on(node: &Node) -> Option<Finding> {
    let table = node
        .conntrack
        .as_ref()
        .filter(|table| table.max > 0 && table.count >= table.max - table.max / 100)?;
    let summary = format!(
        "The conntrack table is full ({} of {} entries).",
        table.count, table.max
    );
    Some(with_more_room(
        Finding::on_node(node, Cause::ConntrackFull, summary),
        table.max,
    ))
}

fn with_more_room(finding: Finding, max: u64) -> Finding {
    let max = i64::try_from(max).unwrap_or(i64::MAX);
    finding
        .fix("Raise the limit. kube-proxy sets it when it starts, so also raise conntrack.maxPerCore in its configuration. `conntrack -L` shows who holds the entries.")
        .changes([Change::sysctl(LIMIT, max.saturating_mul(2).max(131_072), max)])
        .risk(Some("The limit is the whole kernel's, and each entry takes about 300 bytes.".to_owned()))
}

pub fn insert_failed(case: &Case) -> Option<Finding> {
    let (now, before) = (
        case.node.conntrack.as_ref()?,
        case.baseline.conntrack.as_ref()?,
    );
    let entry = case.last()?.conntrack.as_ref()?;
    let visit = case.fate.packet?.last_visit();
    let was_confirming = visit
        .iter()
        .nth_back(1)
        .is_some_and(|event| event.point == Point::ConntrackConfirm);
    let has_counted = now.insert_failed > before.insert_failed;
    let is_too_early = case
        .decision()?
        .hook
        .is_some_and(|hook| !matches!(hook, Hook::Input | Hook::Postrouting));
    if !was_dropped_by_no_rule(case)
        || entry.state != ConntrackState::New
        || is_too_early
        || !(was_confirming || has_counted)
    {
        return None;
    }
    let is_masqueraded = entry
        .original
        .zip(entry.reply)
        .is_some_and(|(original, reply)| original.source != reply.destination);
    let (why, fix) = match (is_masqueraded, case.exchange.protocol) {
        (true, _) => (
            "its masqueraded address and port were taken",
            "Give SNAT more to choose from: more ports or addresses, and `--random-fully` on the rule.",
        ),
        (false, Protocol::Udp) => (
            "another packet from the same socket got there first",
            "This is the race behind five-second DNS delays. Use NodeLocal DNSCache, or `single-request-reopen` in the pod's dnsConfig options.",
        ),
        (false, _) => (
            "one with the same addresses exists",
            "Find the clashing entry with `conntrack -L`.",
        ),
    };
    let summary = format!(
        "Conntrack dropped the {} because it could not insert its entry: {why}.",
        case.direction()
    );
    let counted = has_counted.then(|| {
        format!(
            "insert_failed rose by {} during the run.",
            now.insert_failed - before.insert_failed
        )
    });
    Some(
        case.finding(Cause::ConntrackInsertFailed, summary)
            .likely_unless(was_confirming)
            .about("")
            .evidence(counted)
            .fix(fix),
    )
}

pub fn invalid(case: &Case) -> Option<Finding> {
    let (node, packets) = (case.node, &case.exchange.packets);
    let has_escaped = |packet: &Packet| {
        // Every segment of an open connection acknowledges; a scanner's FIN does not.
        packet.content().has_flag(Content::ACK)
            && !packet.is_refusal()
            && packet
                .seen_at(&Point::Transmit, node.host.id)
                .any(|sent| sent.conntrack.is_none() && sent.tunnel.is_none())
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
    let summary = format!(
        "Conntrack took a segment of an open connection ({}) for invalid and left it untranslated, and a reset followed.",
        segment.last().headers.tuple
    );
    let mut finding = case
        .finding(Cause::ConntrackInvalid, summary)
        .about("")
        .outside_pods();
    finding.place.direction = Some(segment.direction());
    // The packet does not show which of the two it was, so neither remedy is offered as a command.
    let outside_the_window = match node.host.sysctls.get(LIBERAL) {
        Some(0) => {
            "It also happens to a segment outside the TCP window, which \
            `sysctl -w net.netfilter.nf_conntrack_tcp_be_liberal=1` cures; keep that with \
            conntrack.tcpBeLiberal in kube-proxy's configuration."
        }
        _ => "Conntrack is liberal about TCP windows already.",
    };
    let finding = finding.evidence([format!("The reset was {}.", reset.first().headers.tuple)]);
    Some(finding.fix(format!(
        "This happens once the connection's entry has expired or been flushed: use TCP keep-alives, \
         and find what flushes the table. {outside_the_window}"
    )))
}
