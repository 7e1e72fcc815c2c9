//! Small packets pass and full-size ones vanish.

use tracer_model::errno::EMSGSIZE;
use tracer_model::net::ip_header_len;
use tracer_model::node::Link;
use tracer_model::record::{Loss, LossKind, Mishap, Role};
use tracer_model::text::{count, text};

use crate::evidence::Case;
use crate::finding::{Cause, Checks, Finding, Manual, Rank, Section, Subject};
use crate::journey::Exchange;

pub static CAUSE: Cause = Cause {
    id: "mtu-blackhole",
    manual: Manual {
        section: Section::OneNode,
        symptom: "Connections open, then hang on the first large message.",
        evidence: "Small echoes to an endpoint pass, and full-size ones vanish with no ICMP \
            error. The finding gives the largest size that passes. Where ping is blocked, a URL shows it: the \
            connection's short packets arrive, and its long ones do not.",
        fix: "Lower the pods' MTU in the CNI's configuration to that size, or raise the MTU of \
            the link that is too small.",
    },
    rank: Rank::Inference,
    traits: &[],
    explains: &[],
    checks: Checks {
        control: Some((Role::Size, control)),
        stall: Some(stall),
        ..Checks::NONE
    },
};

/// Every link must carry packets of this size, in IPv4 and in IPv6.
const ALWAYS_FITS: [u32; 2] = [576, 1280];

fn stall(case: &Case) -> Option<Finding> {
    let (exchange, stall) = (case.exchange, case.exchange.stall(case.node)?);
    let (server, direction) = (exchange.backend().ip(), stall.direction);
    let full = exchange
        .dialogue()
        .and_then(|it| it.largest_packet)
        .unwrap_or(1500);
    let seen = stall.packet.map(|packet| packet.first().headers.length);
    // With IP's and TCP's headers, the least that the missing bytes would have taken.
    let size = seen
        .unwrap_or(stall.missing_bytes + ip_header_len(server) + 20)
        .min(full);
    let is_long = size > ALWAYS_FITS[usize::from(server.is_ipv6())] && size > stall.largest_passed;
    let mut echoes = case
        .with_role(Role::Size)
        .filter(|echo| echo.server.ip() == server);
    let has_passed_as_an_echo =
        echoes.any(|echo| echo.echo_size() >= Some(size) && case.succeeded(echo));
    // A link that is too narrow is known to drop with no reason, or with this one.
    let is_for_its_size = |loss: &Loss| {
        matches!(
            loss.reason.as_deref(),
            None | Some("NOT_SPECIFIED" | "PKT_TOO_BIG")
        )
    };
    // A watch sees no earlier packet pass, and a peer that has gone loses long ones too.
    let is_too_long_for_its_link = case.loss().is_some()
        && case.link().is_some_and(|link| {
            let mtus = [
                Some(link),
                link.peer
                    .and_then(|peer| case.node.link(link.pod.unwrap_or(case.node.host.id), peer)),
            ];
            mtus.into_iter().flatten().any(|end| end.mtu < size)
        });
    let are_others_heard = matches!(
        exchange.mishap(),
        Some(Mishap::Resent {
            is_peer_heard: true,
            ..
        })
    ) && case.loss().is_none();
    let is_borne_out = !exchange.is_midstream || is_too_long_for_its_link || are_others_heard;
    if !is_long
        || !is_borne_out
        || (has_passed_as_an_echo && stall.largest_passed == 0)
        || !case.loss().is_none_or(is_for_its_size)
    {
        return None;
    }
    let summary = text!(
        "The connection between {} and {server} opens, and packets of {size} bytes in its {direction} \
         vanish, with no ICMP error.",
        case.client_name()
    );
    let passed = match stall.largest_passed {
        0 if exchange.is_midstream => text!("Earlier packets of the connection arrived"),
        0 => text!("Only packets with no data arrived"),
        longest => text!("The longest that arrived had {longest} bytes"),
    };
    let dropped = case
        .link()
        .zip(case.loss())
        .map(|(Link { name, mtu, .. }, loss)| {
            text!("One was dropped on {name}, whose MTU is {mtu} ({loss}).")
        });
    let finding = (case
        .finding(&CAUSE, summary)
        .likely_unless(case.loss().is_some()))
    .about(Subject::Address(server))
    .evidence([text!(
        "{passed}, and {} sent after that never did.",
        count(stall.missing_bytes, "byte")
    )])
    .evidence(dropped);
    Some(finding.fix(
        "Raise the MTU of the narrow link, or lower the CNI's pod MTU and recreate the pods. Letting \
         ICMP's \"packet too big\" through lets senders adapt by themselves.",
    ))
}

/// `case` is an echo. It counts if a smaller one passed, and none as large did.
fn control(case: &Case) -> Option<Finding> {
    let (exchange, size) = (case.exchange, case.exchange.echo_size()?);
    let is_same_path =
        |echo: &&Exchange| (echo.origin, echo.server) == (exchange.origin, exchange.server);
    let echoes = || case.with_role(Role::Size).filter(is_same_path);
    let passes = echoes()
        .filter(|echo| case.succeeded(echo))
        .filter_map(Exchange::echo_size)
        .max()?;
    // Told "too big", a sender adapts: that is path MTU discovery working.
    let was_told = echoes().any(|echo| case.of(echo).errno() == Some(EMSGSIZE));
    let was_repeated = echoes()
        .filter(|echo| echo.echo_size() == Some(size))
        .count()
        > 1;
    let is_the_largest = echoes().all(|echo| echo.echo_size() <= Some(size));
    // A rule about pings says nothing about other large packets.
    let met_a_rule = case.lost_to(LossKind::Netfilter);
    if passes >= size || was_told || !was_repeated || met_a_rule || !is_the_largest {
        return None;
    }
    let (server, direction) = (exchange.server.ip(), case.direction());
    let summary = text!(
        "Packets between {} and {server} pass up to {passes} bytes and vanish at full size ({size}), with no ICMP error.",
        case.client_name()
    );
    let place = case.link().map(|Link { name, mtu, .. }| match case.loss() {
        Some(loss) => {
            text!("The large {direction} was dropped on {name}, whose MTU is {mtu} ({loss}).")
        }
        None => text!("The large {direction} was last seen on {name}."),
    });
    let finding = case
        .finding(&CAUSE, summary)
        .likely_unless(case.loss().is_some())
        .about(Subject::Address(server))
        .evidence(place);
    Some(finding.fix(text!(
        "Connections open and then stall. Raise the MTU of the narrow link, or set the CNI's pod MTU to \
         {passes} or less and recreate the pods."
    )))
}

#[cfg(test)]
mod tests {
    use tracer_model::errno::EMSGSIZE;

    use super::CAUSE;
    use crate::testing::*;

    fn passing_small_packets() -> TestNode {
        let mut node = TestNode::a();
        node.connect(CLIENT, API).answered();
        node.ping(CLIENT, API, 1400).answered();
        node
    }

    #[test]
    fn full_size_packets_that_are_dropped_twice_prove_it() {
        let mut node = passing_small_packets();
        node.ping(CLIENT, API, 1500).dropped("PKT_TOO_BIG");
        node.ping(CLIENT, API, 1500).dropped("PKT_TOO_BIG");
        node.verdict()
            .assert_cause(&CAUSE, Proven)
            .about(Subject::Address(API.ip()));
    }

    #[test]
    fn full_size_packets_that_vanish_beyond_the_node_make_it_likely() {
        let mut node = passing_small_packets();
        node.ping(CLIENT, API, 1500).leaves();
        node.ping(CLIENT, API, 1500).leaves();
        node.verdict().assert_cause(&CAUSE, Likely);
    }

    #[test]
    fn a_sender_that_is_told_of_the_limit_adapts() {
        let mut node = passing_small_packets();
        node.ping(CLIENT, API, 1500).leaves();
        node.ping(CLIENT, API, 1500).fails_with(EMSGSIZE);
        node.verdict().assert_healthy();
    }

    #[test]
    fn one_lost_packet_may_be_chance() {
        let mut node = passing_small_packets();
        node.ping(CLIENT, API, 1500).leaves();
        node.verdict().assert_healthy();
    }
}
