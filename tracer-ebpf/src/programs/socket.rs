use aya_ebpf::macros::{kprobe, raw_tracepoint};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};
use tracer_common::event::point;

use super::argument;
use super::relay::relay;
use crate::glance::may_matter;
use crate::kernel::{Address, Skb, netns_of_socket};
use crate::observe::observe;

/// For functions that take a socket and then the packet that it receives.
#[kprobe]
fn nt_socket(context: ProbeContext) -> u32 {
    let skb = Skb(argument::<1>(&context));
    relay(&context, skb, point::SOCKET, |note| {
        note.netns = netns_of_socket(argument::<0>(&context));
        true
    })
}

/// Without function probes: a packet that is freed after giving up its device was in a socket.
#[raw_tracepoint]
fn nt_consume(context: RawTracePointContext) -> i32 {
    let skb = Skb(Address(context.arg(0)));
    if may_matter(skb) && skb.netns_of_device() == 0 {
        observe(skb, point::SOCKET, 0, |_| {});
    }
    0
}
