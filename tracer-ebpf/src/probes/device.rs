use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_common::event::point;

use crate::kernel::{Address, Skb};
use crate::observe::observe;

#[raw_tracepoint]
fn nt_transmit(context: RawTracePointContext) -> i32 {
    observe(Skb(Address(context.arg(0))), point::TRANSMIT, 0, |_| {});
    0
}

#[raw_tracepoint]
fn nt_receive(context: RawTracePointContext) -> i32 {
    observe(Skb(Address(context.arg(0))), point::RECEIVE, 0, |_| {});
    0
}
