//! Match extensions. Offsets are those of the structure in each one's `xt_NAME.h`.

use tracer_model::netfilter::{ADDRESS_TYPES, Condition, Field, PacketEnd, Pattern, Step};

use super::blob::Blob;
use super::syntax::{mark_option, pattern_text, quoted};
use super::{Extension, Options, conntrack_match, port_matches};
use crate::netfilter::piece::{Names, name_of};

/// `None` for an unknown match or revision.
pub fn decode(extension: &Extension, names: Names) -> Option<Options> {
    let data = extension.blob();
    let mut decoded = Options::default();
    let options = &mut decoded;
    match (extension.name, extension.revision) {
        ("tcp", 0) => port_matches::tcp(data, options)?,
        ("udp" | "udplite", 0) => port_matches::udp(data, options)?,
        ("sctp", 0) => port_matches::sctp(data, options)?,
        ("multiport", 1) => port_matches::multiport(data, options)?,
        ("icmp", 0) => port_matches::icmp(data, "--icmp-type", options)?,
        ("icmp6", 0) => port_matches::icmp(data, "--icmpv6-type", options)?,
        ("conntrack", 1..=3) => conntrack_match::conntrack(extension, options)?,
        ("state", 0) => conntrack_match::state(data, options)?,
        ("mark", 1) => mark(data, Field::Mark, options)?,
        ("connmark", 1) => mark(data, Field::Unknown, options)?,
        ("comment", 0) => options.say(["--comment ", &quoted(&data.string(0, 256)?)].concat()),
        // iptables-save prints two spaces here.
        ("nfacct", 0 | 1) => {
            options.say(format!("--nfacct-name  {}", quoted(&data.string(0, 32)?)))
        }
        ("addrtype", 0) => addrtype(
            data,
            data.u32(4)?.min(1) | data.u32(8)?.min(1) << 1,
            options,
        )?,
        ("addrtype", 1) => addrtype(data, data.u32(4)?, options)?,
        ("iprange", 1) => iprange(extension, options)?,
        ("statistic", 0) => statistic(data, options)?,
        ("physdev", 0) => physdev(data, options)?,
        ("set", 1..=4) => set(data, names, options)?,
        ("limit", 0) => limit(data, options)?,
        ("recent", 0 | 1) => recent(extension, options)?,
        ("owner", 1) => owner(data, options)?,
        ("rpfilter", 0) => {
            let flags = [
                (1, "--loose"),
                (2, "--validmark"),
                (4, "--accept-local"),
                (8, "--invert"),
            ];
            options.say_flags(data.u8(0)?, &flags);
            options.steps.push(Step::If(Condition::Unknown));
        }
        _ => return None,
    }
    Some(decoded)
}

fn mark(data: Blob, field: Field, options: &mut Options) -> Option<()> {
    let (value, mask) = (data.u32(0)?, data.u32(4)?);
    let condition = Condition::is(field, Pattern::Bits { mask, value });
    options.require(data.u8(8)? != 0, mark_option(value, mask), condition);
    Some(())
}

fn addrtype(data: Blob, flags: u32, options: &mut Options) -> Option<()> {
    let ends = [
        ("--src-type", Field::SourceType),
        ("--dst-type", Field::DestinationType),
    ];
    for (index, (option, field)) in ends.into_iter().enumerate() {
        let bits = data.u16(2 * index)?;
        if bits == 0 {
            continue;
        }
        let types = ADDRESS_TYPES
            .iter()
            .enumerate()
            .filter(|(bit, _)| bits & 1 << bit != 0);
        let types: Vec<_> = types.map(|(_, name)| *name).collect();
        let is_limited_to_interface = flags & 0xc != 0;
        let condition = if is_limited_to_interface {
            Condition::Unknown
        } else {
            Condition::Is(
                field,
                types
                    .iter()
                    .map(|name| Pattern::Keyword((*name).into()))
                    .collect(),
            )
        };
        options.require(
            flags & 1 << index != 0,
            format!("{option} {}", types.join(",").to_uppercase()),
            condition,
        );
    }
    options.say_flags(flags, &[(4, "--limit-iface-in"), (8, "--limit-iface-out")]);
    Some(())
}

fn iprange(extension: &Extension, options: &mut Options) -> Option<()> {
    let (data, len) = (extension.blob(), extension.address_len());
    let flags = data.u8(64)?;
    for (index, (option, field)) in [
        ("--src-range", Field::Source),
        ("--dst-range", Field::Destination),
    ]
    .into_iter()
    .enumerate()
    {
        if flags & 1 << index != 0 {
            let (first, last) = (
                data.address(32 * index, len)?,
                data.address(32 * index + 16, len)?,
            );
            let condition = Condition::is(field, Pattern::Addresses(first, last));
            options.require(
                flags & 0x10 << index != 0,
                format!("{option} {first}-{last}"),
                condition,
            );
        }
    }
    Some(())
}

fn statistic(data: Blob, options: &mut Options) -> Option<()> {
    let amount = f64::from(data.u32(4)?);
    let (mode, words) = match data.u16(0)? {
        0 => (
            "random",
            format!("--probability {:.11}", amount / f64::from(1u32 << 31)),
        ),
        _ => (
            "nth",
            format!("--every {} --packet {}", amount + 1.0, data.u32(8)?),
        ),
    };
    options.say(format!("--mode {mode}"));
    options.require(data.u16(2)? & 1 != 0, words, Condition::Unknown);
    Some(())
}

fn physdev(data: Blob, options: &mut Options) -> Option<()> {
    let (inverted, given) = (data.u8(64)?, data.u8(65)?);
    let mut require = |flag: u32, words: String, condition| {
        if given & flag != 0 {
            options.require(inverted & flag != 0, words, condition);
        }
    };
    for (index, (way, field)) in [("in", Field::BridgeInput), ("out", Field::BridgeOutput)]
        .into_iter()
        .enumerate()
    {
        let is_none = Condition::is(field, Pattern::Name("".into()));
        require(
            8 << index,
            format!("--physdev-is-{way}"),
            is_none.negated_if(true),
        );
        let port = data.interface(32 * index, 32 * index + 16)?;
        require(
            1 << index,
            format!("--physdev-{way} {}", pattern_text(&port)?),
            Condition::is(field, port),
        );
    }
    require(4, "--physdev-is-bridged".into(), Condition::Bridged);
    Some(())
}

fn set(data: Blob, names: Names, options: &mut Options) -> Option<()> {
    const RETURN_NOMATCH: u32 = 1 << 7;
    let (index, flags) = (data.u16(0)? as u16, data.u8(3)?);
    let name = (names.ipset)(index).unwrap_or_else(|| format!("<set {index}>"));
    let dimensions = 1..=data.u8(2)?.min(6);
    let (words, ends): (Vec<_>, Vec<_>) = dimensions
        .map(|bit| match flags & 1 << bit {
            0 => ("dst", PacketEnd::Destination),
            _ => ("src", PacketEnd::Source),
        })
        .unzip();
    // Later revisions can also compare a member's counters.
    let tests_counters = (8..40).any(|at| data.u8(at).is_some_and(|byte| byte != 0));
    let condition = match tests_counters || flags & RETURN_NOMATCH != 0 {
        true => Condition::Unknown,
        false => Condition::InIpset(ends, name.as_str().into()),
    };
    options.require(
        flags & 1 != 0,
        format!("--match-set {name} {}", words.join(",")),
        condition,
    );
    Some(())
}

fn limit(data: Blob, options: &mut Options) -> Option<()> {
    const SECOND: u32 = 10_000;
    let (period, burst) = (data.u32(0).filter(|period| *period != 0)?, data.u32(4)?);
    let units = [
        (86_400 * SECOND, "day"),
        (3_600 * SECOND, "hour"),
        (60 * SECOND, "min"),
        (SECOND, "sec"),
    ];
    // The smallest unit that gives a nearly whole rate.
    let fitting = units
        .iter()
        .take_while(|(unit, _)| period <= *unit && unit / period >= unit % period);
    let (unit, name) = fitting.last().unwrap_or(&units[0]);
    options.require(
        false,
        format!("--limit {}/{name}", unit / period),
        Condition::Unknown,
    );
    if burst != 5 {
        options.say(format!("--limit-burst {burst}"));
    }
    Some(())
}

fn recent(extension: &Extension, options: &mut Options) -> Option<()> {
    let data = extension.blob();
    let (flags, negated) = (data.u8(8)?, data.u8(9)? != 0);
    match name_of(
        flags & 0xf,
        &[
            (1, "--rcheck"),
            (2, "--set"),
            (4, "--update"),
            (8, "--remove"),
        ],
    )? {
        "--set" if !negated => options.say("--set"),
        command => options.require(negated, command, Condition::Unknown),
    }
    if let seconds @ 1.. = data.u32(0)? {
        options.say(format!("--seconds {seconds}"));
    }
    options.say_flags(flags, &[(32, "--reap")]);
    if let hits @ 1.. = data.u32(4)? {
        options.say(format!("--hitcount {hits}"));
    }
    options.say_flags(flags, &[(16, "--rttl")]);
    options.say(format!("--name {}", data.string(10, 200)?));
    if extension.revision == 1 {
        options.say(format!(
            "--mask {}",
            data.address(212, extension.address_len())?
        ));
    }
    options.say(if data.u8(210)? == 0 {
        "--rsource"
    } else {
        "--rdest"
    });
    Some(())
}

fn owner(data: Blob, options: &mut Options) -> Option<()> {
    let (given, inverted) = (data.u8(16)?, data.u8(17)?);
    let ids = |offset| {
        Some(
            pattern_text(&Pattern::numbers(data.u32(offset)?, data.u32(offset + 4)?))?
                .replace(':', "-"),
        )
    };
    let parts = [
        (4, "--socket-exists".into()),
        (1, format!("--uid-owner {}", ids(0)?)),
        (2, format!("--gid-owner {}", ids(8)?)),
    ];
    for (flag, words) in parts.into_iter().filter(|(flag, _)| given & flag != 0) {
        options.require(inverted & flag != 0, words, Condition::Unknown);
    }
    options.say_flags(given, &[(8, "--suppl-groups")]);
    Some(())
}
