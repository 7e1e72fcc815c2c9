use aya_ebpf::macros::{fexit, kprobe};
use aya_ebpf::programs::{FExitContext, ProbeContext};
use tracer_common::event::point;

use super::{argument, argument_at};
use crate::kernel::{Address, Skb, layout, netns_id};
use crate::observe::observe;

#[kprobe]
fn nt_hook_enter(context: ProbeContext) -> u32 {
    observe_at_hook(
        Skb(argument::<0>(&context)),
        argument::<1>(&context),
        point::HOOK_ENTERED,
    );
    0
}

/// After any verdict but accept the packet is gone, and the drop or queue probe has reported it.
#[fexit]
fn nt_hook_exit(context: FExitContext) -> i32 {
    let arguments = Address(aya_ebpf::EbpfContext::as_ptr(&context) as u64);
    if context.arg::<i32>(4) == 1 {
        // Read through the helper, so that the verifier takes them for numbers like all the rest.
        observe_at_hook(
            Skb(arguments.pointer(0)),
            arguments.pointer(8),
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
    let name =
        argument_at(&context, layout!(legacy_table_argument)).plus(layout!(legacy_table_name));
    observe(skb, point::LEGACY_TABLE, 0, |event| {
        name.copy_string_to(&mut event.table)
    });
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
