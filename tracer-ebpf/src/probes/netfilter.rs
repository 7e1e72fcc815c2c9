use aya_ebpf::macros::{fentry, fexit, kprobe};
use aya_ebpf::programs::{FEntryContext, FExitContext, ProbeContext};
use tracer_common::event::point;

use super::{argument, argument_at, plain_argument, typed_argument};
use crate::glance::may_matter;
use crate::kernel::{Address, Skb, layout, netns_id};
use crate::observe::observe;

#[fentry]
fn nt_hook_enter(context: FEntryContext) -> i32 {
    if may_matter(typed_argument(&context, 0)) {
        observe_at_hook(
            Skb(plain_argument(&context, 0)),
            plain_argument(&context, 1),
            point::HOOK_ENTERED,
        );
    }
    0
}

/// For kernels without fentry, where it costs several times as much.
#[kprobe]
fn nt_hook_kprobe(context: ProbeContext) -> u32 {
    let skb = Skb(argument::<0>(&context));
    if may_matter(skb) {
        observe_at_hook(skb, argument::<1>(&context), point::HOOK_ENTERED);
    }
    0
}

/// After any verdict but accept the packet is gone, and the drop or queue probe has reported it.
#[fexit]
fn nt_hook_exit(context: FExitContext) -> i32 {
    if context.arg::<i32>(4) == 1 && may_matter(typed_argument(&context, 0)) {
        observe_at_hook(
            Skb(plain_argument(&context, 0)),
            plain_argument(&context, 1),
            point::HOOK_ACCEPTED,
        );
    }
    0
}

#[kprobe]
fn nt_queue(context: ProbeContext) -> u32 {
    observe_at_hook(
        Skb(argument::<0>(&context)),
        argument::<1>(&context),
        point::QUEUE,
    );
    0
}

#[kprobe]
fn nt_legacy_table(context: ProbeContext) -> u32 {
    let skb = Skb(argument_at(&context, layout!(legacy_skb_argument)));
    if may_matter(skb) {
        let table = argument_at(&context, layout!(legacy_table_argument));
        let name = table.plus(layout!(legacy_table_name));
        observe(skb, point::LEGACY_TABLE, 0, |event| {
            name.copy_string_to(&mut event.table)
        });
    }
    0
}

#[inline(always)]
fn observe_at_hook(skb: Skb, state: Address, point: u8) {
    observe(
        skb,
        point,
        netns_id(state.pointer(layout!(state_net))),
        |event| {
            event.hook = state.read::<u8>(layout!(state_hook)).into();
            event.family = state.read(layout!(state_family));
        },
    );
}
