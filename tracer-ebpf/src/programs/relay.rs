//! Every kprobe hands a packet that may matter to one program, so that the verifier has the long
//! path to check once and not for each. No kprobe's program can interrupt another's, so one note
//! for each CPU carries what the first program knew.

use aya_ebpf::macros::{kprobe, map};
use aya_ebpf::maps::{PerCpuArray, ProgramArray};
use aya_ebpf::programs::ProbeContext;
use tracer_common::event::point;

use crate::glance::may_matter;
use crate::kernel::{Address, Skb};
use crate::observe::observe_like;
use crate::recent;

/// The loader puts [`nt_relay`] here.
#[map]
static RELAY: ProgramArray = ProgramArray::with_max_entries(1, 0);

#[map]
static NOTE: PerCpuArray<Note> = PerCpuArray::with_max_entries(1, 0);

/// The fields mean what an event's do, but the two names are still in the kernel.
#[derive(Clone, Copy)]
pub struct Note {
    skb: Skb,
    point: u8,
    pub netns: u32,
    pub code: u32,
    pub detail: u64,
    pub hook: u8,
    pub family: u8,
    pub table: Address,
    pub chain: Address,
}

/// For a function that runs only inside a netfilter hook, whose entry has had a glance already.
#[inline(always)]
pub fn relay_inside_a_hook(
    context: &ProbeContext,
    skb: Skb,
    point: u8,
    describe: impl FnOnce(&mut Note) -> bool,
) -> u32 {
    if !recent::has(skb) {
    } else if may_matter(skb) {
        pass_on(context, skb, point, describe);
    } else {
        recent::remove(skb);
    }
    0
}

/// Reports `skb` at `point` if it is followed, unless `describe` says no.
#[inline(always)]
pub fn relay(
    context: &ProbeContext,
    skb: Skb,
    point: u8,
    describe: impl FnOnce(&mut Note) -> bool,
) -> u32 {
    if may_matter(skb) {
        pass_on(context, skb, point, describe);
    }
    0
}

#[inline(always)]
fn pass_on(context: &ProbeContext, skb: Skb, point: u8, describe: impl FnOnce(&mut Note) -> bool) {
    if let Some(note) = NOTE.get_ptr_mut(0) {
        // Word by word, since a program that calls `memset` may not tail-call on every kernel.
        // SAFETY: the pointer is to this CPU's own map value, and zeroes are a valid note.
        let note = unsafe {
            for word in 0..size_of::<Note>() / 8 {
                note.cast::<u64>().add(word).write_volatile(0);
            }
            &mut *note
        };
        (note.skb, note.point) = (skb, point);
        if describe(note) {
            // SAFETY: the program there is a kprobe's too, and nothing is left to do here.
            unsafe { RELAY.tail_call(context, 0) };
        }
    }
}

#[kprobe]
fn nt_relay(_: ProbeContext) -> u32 {
    if let Some(note) = NOTE.get(0) {
        // No kprobe is at a device or a drop, the only points that `observe` tells from the rest.
        observe_like(point::RULE, note.skb, note.point, note.netns, |event| {
            (event.code, event.detail) = (note.code, note.detail);
            (event.hook, event.family) = (note.hook.into(), note.family);
            note.table.copy_string_to(&mut event.table);
            note.chain.copy_string_to(&mut event.chain);
            if note.point == point::FUNCTION {
                Address(note.detail).copy_function_name_to(&mut event.table);
            }
        });
    }
    0
}
