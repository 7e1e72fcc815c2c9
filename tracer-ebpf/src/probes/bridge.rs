use aya_ebpf::macros::kprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_common::event::point;

use super::argument;
use crate::kernel::Skb;
use crate::observe::glance_and_observe;

#[kprobe]
fn nt_br_forward(context: ProbeContext) -> u32 {
    glance_and_observe(Skb(argument::<1>(&context)), point::BRIDGE_FORWARD, |_| {});
    0
}

#[kprobe]
fn nt_br_flood(context: ProbeContext) -> u32 {
    glance_and_observe(Skb(argument::<1>(&context)), point::BRIDGE_FLOOD, |_| {});
    0
}
