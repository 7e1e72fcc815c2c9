use aya_ebpf::macros::kprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_common::event::point;

use super::argument;
use super::relay::relay_inside_a_hook;
use crate::kernel::Skb;

#[kprobe]
fn nt_ct_lookup(context: ProbeContext) -> u32 {
    let skb = Skb(argument::<0>(&context));
    relay_inside_a_hook(&context, skb, point::CONNTRACK_LOOKUP, |_| true)
}

#[kprobe]
fn nt_ct_confirm(context: ProbeContext) -> u32 {
    let skb = Skb(argument::<0>(&context));
    relay_inside_a_hook(&context, skb, point::CONNTRACK_CONFIRM, |_| true)
}

#[kprobe]
fn nt_nat(context: ProbeContext) -> u32 {
    let skb = Skb(argument::<0>(&context));
    relay_inside_a_hook(&context, skb, point::NAT, |note| {
        note.code = argument::<2>(&context).0 as u32;
        true
    })
}
