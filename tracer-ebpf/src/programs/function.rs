//! For `--functions`: a program for each place that the packet can have among the arguments.

use aya_ebpf::macros::kprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_common::event::point;

use super::relay::relay;
use super::{argument, instruction};
use crate::kernel::Skb;

#[kprobe]
fn nt_function_0(context: ProbeContext) -> u32 {
    called::<0>(&context)
}

#[kprobe]
fn nt_function_1(context: ProbeContext) -> u32 {
    called::<1>(&context)
}

#[kprobe]
fn nt_function_2(context: ProbeContext) -> u32 {
    called::<2>(&context)
}

#[kprobe]
fn nt_function_3(context: ProbeContext) -> u32 {
    called::<3>(&context)
}

#[kprobe]
fn nt_function_4(context: ProbeContext) -> u32 {
    called::<4>(&context)
}

#[inline(always)]
fn called<const N: usize>(context: &ProbeContext) -> u32 {
    relay(
        context,
        Skb(argument::<N>(context)),
        point::FUNCTION,
        |note| {
            note.detail = instruction(context).0;
            true
        },
    )
}
