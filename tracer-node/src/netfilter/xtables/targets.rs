//! Target extensions. Offsets are those of the structure in each one's `xt_NAME.h`, or `nf_nat.h`.

use std::net::{IpAddr, SocketAddr};

use tracer_model::net::Family;
use tracer_model::netfilter::{Field, Step};

use super::blob::Blob;
use super::syntax::quoted;
use super::{Extension, Options};

/// These let the packet go on, and change nothing that a walk looks at.
const HARMLESS: [&str; 17] = [
    "AUDIT",
    "CHECKSUM",
    "CLASSIFY",
    "CONNSECMARK",
    "DSCP",
    "ECN",
    "HL",
    "IDLETIMER",
    "LED",
    "RATEEST",
    "SECMARK",
    "SET",
    "TCPMSS",
    "TCPOPTSTRIP",
    "TEE",
    "TOS",
    "TTL",
];
const REJECTIONS: [&str; 9] = [
    "icmp-net-unreachable",
    "icmp-host-unreachable",
    "icmp-proto-unreachable",
    "icmp-port-unreachable",
    "echo-reply",
    "icmp-net-prohibited",
    "icmp-host-prohibited",
    "tcp-reset",
    "icmp-admin-prohibited",
];
const REJECTIONS_V6: [&str; 9] = [
    "icmp6-no-route",
    "icmp6-adm-prohibited",
    "icmp6-not-neighbour",
    "icmp6-addr-unreachable",
    "icmp6-port-unreachable",
    "echo-reply",
    "tcp-reset",
    "icmp6-policy-fail",
    "icmp6-reject-route",
];

/// `None` for an unknown target or revision.
pub fn decode(extension: &Extension) -> Option<Options> {
    let data = extension.blob();
    let mut decoded = Options::default();
    let options = &mut decoded;
    match (extension.name, extension.revision) {
        ("DNAT" | "SNAT" | "MASQUERADE" | "REDIRECT", 0..=2) => nat(extension, options)?,
        ("REJECT", 0) => {
            let kinds = if extension.family == Family::Ip6 {
                REJECTIONS_V6
            } else {
                REJECTIONS
            };
            options.say(format!(
                "--reject-with {}",
                kinds.get(data.u32(0)? as usize)?
            ));
            options.steps.push(Step::Reject);
        }
        ("MARK", 2) => {
            let (flip, mask) = (data.u32(0)?, data.u32(4)?);
            options.say(format!("--set-xmark {flip:#x}/{mask:#x}"));
            options.steps.push(Step::SetMark { keep: !mask, flip });
        }
        ("CONNMARK", 1) => connmark(data, data.u8(12)?, options)?,
        ("CONNMARK", 2) => connmark(data, data.u8(14)?, options)?,
        ("NFQUEUE", 1..=3) => queue(extension, options)?,
        ("NOTRACK", 0) => options.steps.push(Step::Untrack),
        ("CT", 0..=2) => conntrack(data, options)?,
        ("LOG", 0) => log(data, options)?,
        ("NFLOG", 0) => nflog(data, options)?,
        ("TPROXY", 0 | 1) => tproxy(extension, options)?,
        ("TRACE", 0) => {}
        (name, _) if HARMLESS.contains(&name) => options.say("<options>"),
        _ => return None,
    }
    Some(decoded)
}

fn nat(extension: &Extension, options: &mut Options) -> Option<()> {
    const HAS_ADDRESS: u32 = 1;
    const HAS_PORT: u32 = 2;
    const SHIFTS_PORT: u32 = 0x20;
    let (data, len) = (extension.blob(), extension.address_len());
    let is_old_layout = extension.family == Family::Ip && extension.revision == 0;
    let [flags, first, last, ports] = if is_old_layout {
        [4, 8, 12, 16]
    } else {
        [0, 4, 20, 36]
    };
    let flags = data.u32(flags)?;
    let addresses = (data.address(first, len)?, data.address(last, len)?);
    let ports = if flags & HAS_PORT == 0 {
        (0, 0)
    } else {
        (data.port(ports)?, data.port(ports + 2)?)
    };

    let port_text = (flags & HAS_PORT != 0).then(|| range_text(ports));
    let address_text = if flags & HAS_ADDRESS == 0 {
        String::new()
    } else {
        range_text(addresses)
    };
    let whole = match (&port_text, addresses.0) {
        (None, _) => address_text,
        (Some(port), IpAddr::V6(_)) if flags & HAS_ADDRESS != 0 => {
            format!("[{address_text}]:{port}")
        }
        (Some(port), _) => format!("{address_text}:{port}"),
    };
    let to_ports = port_text.map(|port| format!("--to-ports {port}"));
    let (words, step) = match extension.name {
        "DNAT" => {
            let is_single = flags & (HAS_ADDRESS | SHIFTS_PORT) == HAS_ADDRESS
                && addresses.0 == addresses.1
                && ports.0 == ports.1;
            let target = is_single.then_some(SocketAddr::new(addresses.0, ports.0));
            (
                Some(format!("--to-destination {whole}")),
                Step::Dnat(target.into_iter().collect()),
            )
        }
        "SNAT" => (Some(format!("--to-source {whole}")), Step::Snat),
        "MASQUERADE" => (to_ports, Step::Snat),
        _ => (to_ports, Step::Redirect),
    };
    words.into_iter().for_each(|words| options.say(words));
    options.say_flags(
        flags,
        &[(4, "--random"), (16, "--random-fully"), (8, "--persistent")],
    );
    options.steps.push(step);
    Some(())
}

fn range_text<T: PartialEq + std::fmt::Display>((first, last): (T, T)) -> String {
    if first == last {
        first.to_string()
    } else {
        format!("{first}-{last}")
    }
}

fn connmark(data: Blob, mode: u32, options: &mut Options) -> Option<()> {
    let (value, connection_mask, packet_mask) = (data.u32(0)?, data.u32(4)?, data.u32(8)?);
    let masks = format!("--nfmask {packet_mask:#x} --ctmask {connection_mask:#x}");
    match mode {
        0 => options.say(format!("--set-xmark {value:#x}/{connection_mask:#x}")),
        1 => options.say(format!("--save-mark {masks}")),
        _ => {
            options.say(format!("--restore-mark {masks}"));
            options.steps.push(Step::Overwrite(Field::Mark));
        }
    }
    Some(())
}

fn queue(extension: &Extension, options: &mut Options) -> Option<()> {
    let data = extension.blob();
    options.say(match (data.u16(0)?, data.u16(2)?) {
        (first, count @ 2..) => format!("--queue-balance {first}:{}", first + count - 1),
        (number, _) => format!("--queue-num {number}"),
    });
    if extension.revision >= 2 {
        options.say_flags(
            data.u16(4)?,
            &[(1, "--queue-bypass"), (2, "--queue-cpu-fanout")],
        );
    }
    options.steps.push(Step::Queue);
    Some(())
}

fn conntrack(data: Blob, options: &mut Options) -> Option<()> {
    const NOTRACK: u32 = 1;
    const NOTRACK_ALIAS: u32 = 2;
    let flags = data.u16(0)?;
    if flags & NOTRACK_ALIAS != 0 {
        options.alias = Some("NOTRACK");
    } else {
        options.say_flags(flags, &[(NOTRACK, "--notrack")]);
    }
    options
        .steps
        .extend((flags & (NOTRACK | NOTRACK_ALIAS) != 0).then_some(Step::Untrack));
    if let Some(helper) = data.string(12, 16).filter(|helper| !helper.is_empty()) {
        options.say(format!("--helper {helper}"));
    }
    if let zone @ 1.. = data.u16(2)? {
        options.say(format!("--zone {zone}"));
    }
    Some(())
}

fn log(data: Blob, options: &mut Options) -> Option<()> {
    const WARNING: u32 = 4;
    if let Some(prefix) = data.string(2, 30).filter(|prefix| !prefix.is_empty()) {
        options.say(format!("--log-prefix {}", quoted(&prefix)));
    }
    if let Some(level) = data.u8(0).filter(|level| *level != WARNING) {
        options.say(format!("--log-level {level}"));
    }
    let flags = [
        (1, "--log-tcp-sequence"),
        (2, "--log-tcp-options"),
        (4, "--log-ip-options"),
        (8, "--log-uid"),
    ];
    options.say_flags(data.u8(1)?, &flags);
    Some(())
}

fn nflog(data: Blob, options: &mut Options) -> Option<()> {
    if let Some(prefix) = data.string(12, 64).filter(|prefix| !prefix.is_empty()) {
        options.say(format!("--nflog-prefix {}", quoted(&prefix)));
    }
    if let group @ 1.. = data.u16(4)? {
        options.say(format!("--nflog-group {group}"));
    }
    if data.u16(8)? & 1 != 0 {
        options.say(format!("--nflog-size {}", data.u32(0)?));
    }
    Some(())
}

fn tproxy(extension: &Extension, options: &mut Options) -> Option<()> {
    let data = extension.blob();
    let (mask, flip) = (data.u32(0)?, data.u32(4)?);
    let address = data.address(8, extension.address_len())?;
    let port = data.port(if extension.revision == 0 { 12 } else { 24 })?;
    options.say(format!(
        "--on-port {port} --on-ip {address} --tproxy-mark {flip:#x}/{mask:#x}"
    ));
    options.steps.extend([
        Step::Tproxy,
        Step::SetMark { keep: !mask, flip },
        Step::Accept,
    ]);
    Some(())
}
