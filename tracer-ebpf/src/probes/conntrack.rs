use aya_ebpf::macros::kprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_common::event::point;

use super::argument;
use crate::kernel::Skb;
use crate::observe::glance_and_observe;

#[kprobe]
fn nt_ct_lookup(context: ProbeContext) -> u32 {
    glance_and_observe(
        Skb(argument::<0>(&context)),
        point::CONNTRACK_LOOKUP,
        |_| {},
    );
    0
}

#[kprobe]
fn nt_ct_confirm(context: ProbeContext) -> u32 {
    glance_and_observe(
        Skb(argument::<0>(&context)),
        point::CONNTRACK_CONFIRM,
        |_| {},
    );
    0
}

#[kprobe]
fn nt_nat(context: ProbeContext) -> u32 {
    let rewritten_end = argument::<2>(&context).0 as u32;
    glance_and_observe(Skb(argument::<0>(&context)), point::NAT, |event| {
        event.code = rewritten_end
    });
    0
}
