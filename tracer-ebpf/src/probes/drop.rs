use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_common::event::point;
use tracer_common::layout::ABSENT;

use crate::kernel::{Address, Skb, layout};
use crate::observe::observe;

#[raw_tracepoint]
fn nt_drop(context: RawTracePointContext) -> i32 {
    let location = context.arg(1);
    // Before Linux 5.17 there is no reason, and a program that could read one would not attach.
    let reason = if layout!(drop_reason_argument) == ABSENT {
        0
    } else {
        context.arg(2)
    };
    observe(Skb(Address(context.arg(0))), point::DROP, 0, |event| {
        (event.code, event.detail) = (reason, location);
    });
    0
}
