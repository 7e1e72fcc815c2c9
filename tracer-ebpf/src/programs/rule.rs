//! Follows nftables rule by rule, through the function that would send a trace message.

use aya_ebpf::macros::kprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_common::event::point;
use tracer_common::layout::ABSENT;

use super::argument;
use super::relay::relay_inside_a_hook;
use crate::kernel::{Address, Skb, layout};

const TRACE_POLICY: u8 = 1;
const HANDLE_BITS: u32 = 42;
const FAMILY_BITS: u32 = 6;

const STOLEN: i32 = 2;
const CONTINUE: i32 = -1;
const RETURN: i32 = -5;

struct Step {
    verdict: Address,
    rule: Address,
    info: Address,
    kind: u8,
}

impl Step {
    #[inline(always)]
    fn from(context: &ProbeContext) -> Self {
        if layout!(trace_pkt) == ABSENT {
            return Self {
                verdict: argument::<1>(context),
                rule: argument::<2>(context),
                info: argument::<3>(context),
                kind: argument::<4>(context).0 as u8,
            };
        }
        let info = argument::<0>(context);
        Self {
            verdict: info.pointer(layout!(trace_verdict)),
            rule: info.pointer(layout!(trace_rule)),
            info,
            kind: argument::<2>(context).0 as u8,
        }
    }
}

#[kprobe]
fn nt_rule(context: ProbeContext) -> u32 {
    let packet = match layout!(trace_pkt) {
        ABSENT => argument::<0>(&context),
        offset => argument::<0>(&context).pointer(offset),
    };
    let skb = Skb(Address(packet.load(layout!(pktinfo_skb))));
    relay_inside_a_hook(&context, skb, point::RULE, |note| {
        let step = Step::from(&context);
        let base_chain = step.info.pointer(layout!(trace_basechain));
        let (verdict, handle) = match step.kind {
            TRACE_POLICY => (base_chain.read::<u8>(layout!(basechain_policy)).into(), 0),
            _ => (
                step.verdict.read::<i32>(0),
                step.rule.bits(layout!(rule_handle_bit), HANDLE_BITS),
            ),
        };
        let table = base_chain.pointer(layout!(basechain_table));
        (note.code, note.detail) = (verdict as u32, handle);
        note.family = table.bits(layout!(table_family_bit), FAMILY_BITS) as u8;
        note.table = table.pointer(layout!(table_name));
        note.chain = base_chain.pointer(layout!(basechain_name));
        // A stolen packet may be freed already, and the other two decide nothing.
        !matches!(verdict, STOLEN | CONTINUE | RETURN)
    })
}
