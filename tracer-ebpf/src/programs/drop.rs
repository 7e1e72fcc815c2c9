use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_common::event::{PROGRAM_WORDS_LEN, point};
use tracer_common::layout::ABSENT;

use crate::glance::may_matter;
use crate::kernel::{Address, Skb, layout};
use crate::observe::observe;
use crate::watch;

#[raw_tracepoint]
fn nt_drop(context: RawTracePointContext) -> i32 {
    let location = context.arg(1);
    // Before Linux 5.17 there is no reason, and a program that could read one would not attach.
    let reason = if layout!(drop_reason_argument) == ABSENT {
        0
    } else {
        context.arg(2)
    };
    let skb = Skb(Address(context.arg(0)));
    // The glance cannot tell that it is reading past the headers into a page fragment's place.
    if watch::is_on() || may_matter(skb) || skb.0.load::<u32>(layout!(skb_paged_len)) != 0 {
        observe(skb, point::DROP, 0, |event| {
            (event.code, event.detail) = (reason, location);
            Address(location).copy_function_name_to(&mut event.table);
            let words = skb.0.plus(layout!(skb_program_words));
            words.copy_to(&mut event.chain[..PROGRAM_WORDS_LEN]);
        });
    }
    0
}
