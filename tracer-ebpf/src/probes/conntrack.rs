use aya_ebpf::macros::kprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_common::event::point;

use super::argument;
use crate::kernel::Skb;
use crate::observe::observe;

#[kprobe]
fn nt_ct_lookup(context: ProbeContext) -> u32 {
    observe(
        Skb(argument::<0>(&context)),
        point::CONNTRACK_LOOKUP,
        0,
        |_| {},
    );
    0
}

#[kprobe]
fn nt_ct_confirm(context: ProbeContext) -> u32 {
    observe(
        Skb(argument::<0>(&context)),
        point::CONNTRACK_CONFIRM,
        0,
        |_| {},
    );
    0
}

#[kprobe]
fn nt_nat(context: ProbeContext) -> u32 {
    let rewritten_end = argument::<2>(&context).0 as u32;
    observe(Skb(argument::<0>(&context)), point::NAT, 0, |event| {
        event.code = rewritten_end
    });
    0
}
