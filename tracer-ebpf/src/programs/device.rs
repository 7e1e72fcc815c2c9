//! Each program comes twice: typed, which loads fields directly, and raw, which any kernel takes.

use aya_ebpf::macros::{btf_tracepoint, raw_tracepoint};
use aya_ebpf::programs::{BtfTracePointContext, RawTracePointContext};
use tracer_common::event::point;

use super::{plain_argument, typed_argument};
use crate::glance::{may_matter_on_arrival, may_matter_on_leaving};
use crate::kernel::{Address, Skb};
use crate::observe::observe;

#[btf_tracepoint]
fn nt_transmit(context: BtfTracePointContext) -> i32 {
    if may_matter_on_leaving(typed_argument(&context, 0)) {
        observe(Skb(plain_argument(&context, 0)), point::TRANSMIT, 0, |_| {});
    }
    0
}

#[raw_tracepoint]
fn nt_raw_transmit(context: RawTracePointContext) -> i32 {
    let skb = Skb(Address(context.arg(0)));
    if may_matter_on_leaving(skb) {
        observe(skb, point::TRANSMIT, 0, |_| {});
    }
    0
}

#[btf_tracepoint]
fn nt_receive(context: BtfTracePointContext) -> i32 {
    if may_matter_on_arrival(typed_argument(&context, 0)) {
        observe(Skb(plain_argument(&context, 0)), point::RECEIVE, 0, |_| {});
    }
    0
}

#[raw_tracepoint]
fn nt_raw_receive(context: RawTracePointContext) -> i32 {
    let skb = Skb(Address(context.arg(0)));
    if may_matter_on_arrival(skb) {
        observe(skb, point::RECEIVE, 0, |_| {});
    }
    0
}
