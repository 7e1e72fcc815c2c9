//! The statements that use no registers.

use tracer_model::net::Family;
use tracer_model::netfilter::{Condition, Step, Verdict};

use super::operand::Context;
use super::uapi::{limit, log, queue, reject};
use crate::netfilter::piece::{Piece, flag_names, name_of, name_or_number};
use crate::netfilter::verdict::verdict_from_code;
use crate::netfilter::wire::{Attributes, DATA_VERDICT, VERDICT_CHAIN, VERDICT_CODE};
use crate::netfilter::xtables::nflog_text;

/// The verdict in a data attribute, as text and as a step.
pub fn verdict(data: Attributes) -> Option<(String, Step)> {
    let data = data.nested(DATA_VERDICT);
    let verdict = verdict_from_code(data.number(VERDICT_CODE)? as i32);
    let step = match verdict {
        Verdict::Accept => Step::Accept,
        Verdict::Drop => Step::Drop,
        Verdict::Queue => Step::Queue,
        Verdict::Return => Step::Return,
        Verdict::Continue => Step::Continue,
        Verdict::Jump => Step::Jump(data.string(VERDICT_CHAIN)?.into()),
        Verdict::Goto => Step::Goto(data.string(VERDICT_CHAIN)?.into()),
        Verdict::Reject | Verdict::Stolen => Step::Unknown,
    };
    let text = step
        .target_chain()
        .map_or_else(|| verdict.to_string(), |chain| format!("{verdict} {chain}"));
    Some((text, step))
}

pub fn reject(family: Family, context: Context, data: Attributes) -> Option<Piece> {
    const ICMP: [(u32, &str); 7] = [
        (0, "net-unreachable"),
        (1, "host-unreachable"),
        (2, "prot-unreachable"),
        (3, "port-unreachable"),
        (9, "net-prohibited"),
        (10, "host-prohibited"),
        (13, "admin-prohibited"),
    ];
    const ICMPV6: [(u32, &str); 6] = [
        (0, "no-route"),
        (1, "admin-prohibited"),
        (3, "addr-unreachable"),
        (4, "port-unreachable"),
        (5, "policy-fail"),
        (6, "reject-route"),
    ];
    const ICMPX: [(u32, &str); 4] = [
        (0, "no-route"),
        (1, "port-unreachable"),
        (2, "host-unreachable"),
        (3, "admin-prohibited"),
    ];
    let (protocol, codes) = match (data.number(reject::TYPE)?, context.ip_version) {
        (1, _) => return Some(Piece::new("reject with tcp reset", [Step::Reject])),
        (0, Some(6)) => ("icmpv6", &ICMPV6[..]),
        (0, _) => ("icmp", &ICMP[..]),
        _ => ("icmpx", &ICMPX[..]),
    };
    let code = name_or_number(data.number(reject::CODE)?, codes);
    let is_default = code == "port-unreachable"
        && (protocol == "icmpx" || matches!(family, Family::Ip | Family::Ip6));
    let text = if is_default {
        "reject".into()
    } else {
        format!("reject with {protocol} {code}")
    };
    Some(Piece::new(text, [Step::Reject]))
}

pub fn log(data: Attributes) -> Piece {
    const LEVELS: [&str; 9] = [
        "emerg", "alert", "crit", "err", "warn", "notice", "info", "debug", "audit",
    ];
    let (prefix, group) = (data.string(log::PREFIX), data.number(log::GROUP));
    let level = data
        .number(log::LEVEL)
        .and_then(|level| LEVELS.get(level as usize))
        .filter(|level| **level != "warn");
    let mut words = vec!["log".to_owned()];
    words.extend(prefix.as_ref().map(|prefix| format!("prefix \"{prefix}\"")));
    words.extend(group.map(|group| format!("group {group}")));
    words.extend(level.map(|level| format!("level {level}")));
    Piece {
        iptables: group.map(|group| nflog_text(prefix.as_deref(), group)),
        ..Piece::new(words.join(" "), [])
    }
}

pub fn limit(data: Attributes) -> Option<Piece> {
    const UNITS: [(u32, &str); 5] = [
        (1, "second"),
        (60, "minute"),
        (3_600, "hour"),
        (86_400, "day"),
        (604_800, "week"),
    ];
    let (rate, burst) = (
        data.long(limit::RATE)?,
        data.number(limit::BURST).unwrap_or(0),
    );
    let unit = name_of(data.long(limit::UNIT)?.try_into().ok()?, &UNITS)?;
    let over = if data.number(limit::FLAGS).unwrap_or(0) & 1 != 0 {
        "over "
    } else {
        ""
    };
    if data.number(limit::TYPE) == Some(1) {
        return Some(Piece::condition(
            format!("limit rate {over}{rate} bytes/{unit}"),
            Condition::Unknown,
        ));
    }
    let mut nft = format!("limit rate {over}{rate}/{unit}");
    let mut iptables = format!(
        "-m limit --limit {rate}/{}",
        unit.replace("second", "sec").replace("minute", "min")
    );
    if ![0, 5].contains(&burst) {
        nft += &format!(" burst {burst} packets");
        iptables += &format!(" --limit-burst {burst}");
    }
    Some(Piece {
        iptables: Some(iptables),
        ..Piece::condition(nft, Condition::Unknown)
    })
}

pub fn queue(data: Attributes) -> Piece {
    let flags = match &flag_names(
        data.number(queue::FLAGS).unwrap_or(0),
        &[(1, "bypass"), (2, "fanout")],
    )[..]
    {
        [] => String::new(),
        names => format!(" flags {}", names.join(",")),
    };
    let numbers = match (data.number(queue::NUMBER), data.number(queue::TOTAL)) {
        (Some(first), Some(count @ 2..)) => format!("{first}-{}", first.saturating_add(count - 1)),
        (Some(number), _) => number.to_string(),
        (None, _) => "<value>".into(),
    };
    Piece::new(format!("queue{flags} to {numbers}"), [Step::Queue])
}

/// A reference to a named counter, quota, limit or the like.
pub fn object(data: Attributes) -> Option<Piece> {
    const TYPE: u16 = 1;
    const NAME: u16 = 2;
    let name = data.string(NAME)?;
    Some(match data.number(TYPE)? {
        1 => Piece::new(format!("counter name \"{name}\""), []),
        2 => Piece::condition(format!("quota name \"{name}\""), Condition::Unknown),
        3 => Piece::new(format!("ct helper set \"{name}\""), []),
        4 => Piece::condition(format!("limit name \"{name}\""), Condition::Unknown),
        _ => return None,
    })
}
