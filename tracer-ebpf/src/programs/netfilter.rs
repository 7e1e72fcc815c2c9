//! A hook's exit is not probed. That would cost as much again, and the next sighting shows it.

use aya_ebpf::macros::{fentry, kprobe};
use aya_ebpf::programs::{FEntryContext, ProbeContext};
use tracer_common::event::point;

use super::relay::{relay, relay_inside_a_hook};
use super::{argument, argument_at, plain_argument, typed_argument};
use crate::glance::may_matter;
use crate::kernel::{Address, Skb, layout, netns_id};
use crate::observe::observe;

#[fentry]
fn nt_hook_enter(context: FEntryContext) -> i32 {
    if may_matter(typed_argument(&context, 0)) {
        let (skb, state) = (
            Skb(plain_argument(&context, 0)),
            plain_argument(&context, 1),
        );
        observe(skb, point::HOOK_ENTERED, netns_of(state), |event| {
            event.hook = state.read::<u8>(layout!(state_hook)).into();
            event.family = state.read(layout!(state_family));
        });
    }
    0
}

/// For kernels without fentry, where it costs several times as much.
#[kprobe]
fn nt_hook_kprobe(context: ProbeContext) -> u32 {
    relay_at_hook(&context, point::HOOK_ENTERED)
}

#[kprobe]
fn nt_queue(context: ProbeContext) -> u32 {
    relay_at_hook(&context, point::QUEUE)
}

#[kprobe]
fn nt_legacy_table(context: ProbeContext) -> u32 {
    let skb = Skb(argument_at(&context, layout!(legacy_skb_argument)));
    relay_inside_a_hook(&context, skb, point::LEGACY_TABLE, |note| {
        let table = argument_at(&context, layout!(legacy_table_argument));
        note.table = table.plus(layout!(legacy_table_name));
        true
    })
}

#[inline(always)]
fn relay_at_hook(context: &ProbeContext, point: u8) -> u32 {
    relay(context, Skb(argument::<0>(context)), point, |note| {
        let state = argument::<1>(context);
        note.netns = netns_of(state);
        note.hook = state.read(layout!(state_hook));
        note.family = state.read(layout!(state_family));
        true
    })
}

#[inline(always)]
fn netns_of(state: Address) -> u32 {
    netns_id(state.pointer(layout!(state_net)))
}
