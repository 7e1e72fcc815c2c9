use aya_ebpf::macros::kprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_common::event::point;

use super::argument;
use super::relay::relay;
use crate::kernel::Skb;

#[kprobe]
fn nt_br_flood(context: ProbeContext) -> u32 {
    let skb = Skb(argument::<1>(&context));
    relay(&context, skb, point::BRIDGE_FLOOD, |_| true)
}
