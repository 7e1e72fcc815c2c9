use aya_ebpf::macros::kprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_common::event::point;

use super::argument;
use crate::kernel::Skb;
use crate::observe::observe;

#[kprobe]
fn nt_br_forward(context: ProbeContext) -> u32 {
    observe(
        Skb(argument::<1>(&context)),
        point::BRIDGE_FORWARD,
        0,
        |_| {},
    );
    0
}

#[kprobe]
fn nt_br_flood(context: ProbeContext) -> u32 {
    observe(Skb(argument::<1>(&context)), point::BRIDGE_FLOOD, 0, |_| {});
    0
}
