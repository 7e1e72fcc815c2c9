//! Passes the programs' log on, with words for why one gave up on a packet.

use log::{Log, Metadata, Record};
use tracer_common::event::point;
use tracer_common::giving_up::{LOG_TARGET, reason};

pub struct ProgramLog;

impl Log for ProgramLog {
    fn enabled(&self, metadata: &Metadata) -> bool {
        log::logger().enabled(metadata)
    }

    fn log(&self, record: &Record) {
        let numbers = (record.target() == LOG_TARGET).then(|| record.args().to_string());
        match numbers.as_deref().and_then(in_words) {
            Some(sentence) => log::debug!("{sentence}"),
            None => log::logger().log(record),
        }
    }

    fn flush(&self) {
        log::logger().flush();
    }
}

fn in_words(numbers: &str) -> Option<String> {
    let (reason, point) = numbers.split_once(' ')?;
    let (why, place) = (why(reason.parse().ok()?)?, place(point.parse().ok()?)?);
    Some(format!("gave up on a packet at {place}: {why}"))
}

fn why(reason: u8) -> Option<&'static str> {
    Some(match reason {
        reason::NO_IP_HEADER => "its IP header is cut short or lies in a page fragment",
        reason::OUT_OF_REACH => "its headers are cut short or lie in a page fragment",
        reason::TOO_MANY_EXTENSION_HEADERS => "it has too many IPv6 extension headers",
        reason::TOO_MANY_LAYERS => "it has too many tunnels or ICMP errors inside one another",
        reason::LATER_FRAGMENT => "it is a later fragment, which has no ports",
        reason::UNKNOWN_IN_TUNNEL => "its tunnel carries a protocol that is not followed",
        reason::UNKNOWN_NAMESPACE => "its network namespace is not known to be this node's",
        reason::NO_NAMESPACE => "nothing says which network namespace it is in",
        reason::BULK_OF_TCP => "it neither opens nor resets its TCP connection",
        reason::OUTSIDE_THE_SAMPLE => "its exchange is outside the sample",
        reason::NO_ROOM_FOR_FLOW => "the table of flows has no room",
        reason::RING_FULL => "the ring buffer is full",
        _ => return None,
    })
}

fn place(point: u8) -> Option<&'static str> {
    Some(match point {
        point::TRANSMIT => "transmit",
        point::RECEIVE => "receive",
        point::DROP => "a drop",
        point::SOCKET => "a socket",
        point::HOOK_ENTERED => "a hook's entry",

        point::RULE => "a rule",
        point::LEGACY_TABLE => "a legacy table",
        point::CONNTRACK_LOOKUP => "conntrack's look-up",
        point::CONNTRACK_CONFIRM => "conntrack's confirmation",
        point::NAT => "NAT",

        point::BRIDGE_FLOOD => "a bridge's flooding",
        point::QUEUE => "a netfilter queue",
        point::FUNCTION => "a chosen function",
        _ => return None,
    })
}

#[test]
fn every_reason_has_words_at_every_point() {
    for reason in 1..=reason::LAST {
        for point in point::TRANSMIT..=point::FUNCTION {
            assert!(in_words(&format!("{reason} {point}")).is_some());
        }
    }
    assert_eq!(in_words("0 1"), None);
}
