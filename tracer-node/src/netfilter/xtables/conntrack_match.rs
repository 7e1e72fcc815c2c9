//! The `conntrack` and `state` matches, laid out as in `xt_conntrack.h` and `xt_state.h`.

use tracer_model::netfilter::{Condition, Field, Pattern};

use super::blob::Blob;
use super::syntax::pattern_text;
use super::{Extension, Options};
use crate::netfilter::piece::flag_names;

const SNAT: u32 = 0x40;
const DNAT: u32 = 0x80;
const UNTRACKED: u32 = 0x100;
/// The bit that all but the `conntrack` match use.
const COMMON_UNTRACKED: u32 = 0x40;
const STATE_NAMES: [(u32, &str); 7] = [
    (1, "INVALID"),
    (8, "NEW"),
    (4, "RELATED"),
    (2, "ESTABLISHED"),
    (UNTRACKED, "UNTRACKED"),
    (SNAT, "SNAT"),
    (DNAT, "DNAT"),
];
const STATUS_NAMES: [(u32, &str); 4] = [
    (1, "EXPECTED"),
    (2, "SEEN_REPLY"),
    (4, "ASSURED"),
    (8, "CONFIRMED"),
];
const ENDS: [&str; 4] = ["origsrc", "origdst", "replsrc", "repldst"];
/// Set when the rule was written with `-m state`.
const STATE_ALIAS: u32 = 0x2000;

pub fn state(data: Blob, options: &mut Options) -> Option<()> {
    let bits = data.u32(0)?;
    let untracked = if bits & COMMON_UNTRACKED != 0 {
        UNTRACKED
    } else {
        0
    };
    require_states("--state", bits & 0xf | untracked, false, options);
    Some(())
}

pub fn conntrack(extension: &Extension, options: &mut Options) -> Option<()> {
    let data = extension.blob();
    let (given, inverted) = (data.u16(146)?, data.u16(148)?);
    let (states, status) = match extension.revision {
        1 => (data.u8(150)?, data.u8(151)?),
        _ => (data.u16(150)?, data.u16(152)?),
    };
    if given & 1 != 0 {
        let is_alias = given & STATE_ALIAS != 0;
        options.alias = is_alias.then_some("state");
        require_states(
            if is_alias { "--state" } else { "--ctstate" },
            states,
            inverted & 1 != 0,
            options,
        );
    }
    let mut undecidable = |flag: u32, words: String| {
        if given & flag != 0 {
            options.require(inverted & flag != 0, words, Condition::Unknown);
        }
    };
    undecidable(2, format!("--ctproto {}", data.u16(136)?));
    let len = extension.address_len();
    for (index, end) in ENDS.iter().enumerate() {
        let address = match Pattern::masked(
            data.bytes(32 * index, len)?,
            data.bytes(32 * index + 16, len)?,
        ) {
            Pattern::Network(host) if host.prefix_len() == host.max_prefix_len() => {
                host.addr().to_string()
            }
            other => pattern_text(&other)?,
        };
        undecidable(4 << index, format!("--ct{end} {address}"));
    }
    for (index, end) in ENDS.iter().enumerate() {
        let ports = match extension.revision {
            3 => Pattern::numbers(data.u16(138 + 2 * index)?, data.u16(154 + 2 * index)?),
            _ => Pattern::Number(data.port(138 + 2 * index)?.into()),
        };
        undecidable(
            0x100 << index,
            format!("--ct{end}port {}", pattern_text(&ports)?),
        );
    }
    undecidable(
        0x40,
        format!("--ctstatus {}", flag_names(status, &STATUS_NAMES).join(",")),
    );
    undecidable(0x80, "<ctexpire>".into());
    if given & 0x1000 != 0 {
        let direction = if inverted & 0x1000 == 0 {
            "ORIGINAL"
        } else {
            "REPLY"
        };
        options.require(false, format!("--ctdir {direction}"), Condition::Unknown);
    }
    Some(())
}

fn require_states(option: &str, bits: u32, negated: bool, options: &mut Options) {
    let states = Pattern::states(|bit| {
        bits & if bit == COMMON_UNTRACKED {
            UNTRACKED
        } else {
            bit
        } != 0
    });
    let mut condition = Condition::Is(Field::State, states);
    if bits & (SNAT | DNAT) != 0 {
        let mut any = vec![condition];
        any.extend((bits & DNAT != 0).then_some(Condition::Translated));
        any.extend((bits & SNAT != 0).then_some(Condition::Unknown));
        condition = Condition::Any(any);
    }
    options.require(
        negated,
        format!("{option} {}", flag_names(bits, &STATE_NAMES).join(",")),
        condition,
    );
}
