//! The matches on transport headers. Offsets are those of the structures in `xt_tcpudp.h`,
//! `xt_sctp.h` and `xt_multiport.h`.

use tracer_model::netfilter::{Condition, Field, Pattern};

use super::Options;
use super::blob::Blob;
use super::syntax::{pattern_text, tcp_flags_option};

const SOURCE: u32 = 1;
const DESTINATION: u32 = 2;

pub fn tcp(data: Blob, options: &mut Options) -> Option<()> {
    let inverted = data.u8(11)?;
    ports(data, [0, 4], inverted, options)?;
    let (option, mask, value) = (data.u8(8)?, data.u8(9)?, data.u8(10)?);
    if option != 0 {
        options.require(
            inverted & 8 != 0,
            format!("--tcp-option {option}"),
            Condition::Unknown,
        );
    }
    if mask != 0 || inverted & 4 != 0 {
        let condition = Condition::is(Field::TcpFlags, Pattern::Bits { mask, value });
        options.require(inverted & 4 != 0, tcp_flags_option(mask, value), condition);
    }
    Some(())
}

pub fn udp(data: Blob, options: &mut Options) -> Option<()> {
    ports(data, [0, 4], data.u8(8)?, options)
}

pub fn sctp(data: Blob, options: &mut Options) -> Option<()> {
    let (given, inverted) = (data.u32(284)?, data.u32(288)?);
    for (flag, offset) in [(SOURCE, 4), (DESTINATION, 0)] {
        if given & flag != 0 {
            port_range(data, flag, offset, inverted, options)?;
        }
    }
    if given & 4 != 0 {
        options.require(inverted & 4 != 0, "<chunk-types>", Condition::Unknown);
    }
    Some(())
}

fn ports(
    data: Blob,
    [source, destination]: [usize; 2],
    inverted: u32,
    options: &mut Options,
) -> Option<()> {
    port_range(data, SOURCE, source, inverted, options)?;
    port_range(data, DESTINATION, destination, inverted, options)
}

fn port_range(
    data: Blob,
    end: u32,
    offset: usize,
    inverted: u32,
    options: &mut Options,
) -> Option<()> {
    let (option, field) = match end {
        SOURCE => ("--sport", Field::SourcePort),
        _ => ("--dport", Field::DestinationPort),
    };
    let range = Pattern::numbers(data.u16(offset)?, data.u16(offset + 2)?);
    let negated = inverted & end != 0;
    if negated || range != Pattern::Numbers(0, 0xffff) {
        let words = format!("{option} {}", pattern_text(&range)?);
        options.require(negated, words, Condition::is(field, range));
    }
    Some(())
}

pub fn multiport(data: Blob, options: &mut Options) -> Option<()> {
    let mut patterns = Vec::new();
    let mut slots = 0..data.u8(1)?.min(15) as usize;
    while let Some(first) = slots.next() {
        let starts_range = data.u8(32 + first)? != 0;
        let last = if starts_range { slots.next()? } else { first };
        patterns.push(Pattern::numbers(
            data.u16(2 + 2 * first)?,
            data.u16(2 + 2 * last)?,
        ));
    }
    let list: Vec<_> = patterns.iter().filter_map(pattern_text).collect();
    let on = |field| Condition::Is(field, patterns.clone());
    let (option, condition) = match data.u8(0)? {
        0 => ("--sports", on(Field::SourcePort)),
        1 => ("--dports", on(Field::DestinationPort)),
        _ => (
            "--ports",
            Condition::Any(vec![on(Field::SourcePort), on(Field::DestinationPort)]),
        ),
    };
    options.require(
        data.u8(47)? != 0,
        format!("{option} {}", list.join(",")),
        condition,
    );
    Some(())
}

pub fn icmp(data: Blob, option: &str, options: &mut Options) -> Option<()> {
    let kind = match (data.u8(0)?, data.u8(1)?, data.u8(2)?) {
        (0xff, ..) if option == "--icmp-type" => "any".into(),
        (kind, 0, 0xff) => kind.to_string(),
        (kind, code, _) => format!("{kind}/{code}"),
    };
    options.require(
        data.u8(3)? & 1 != 0,
        format!("{option} {kind}"),
        Condition::Unknown,
    );
    Some(())
}
