//! nettrace's eBPF programs.
//!
//! A packet's buffer is cloned, copied and reused, so its address makes a poor name. The programs
//! follow flows instead: a packet is reported if one of its ends is a followed client, and user
//! space tells the packets of a flow apart by their headers.

#![cfg_attr(target_arch = "bpf", no_std)]

mod conntrack;
mod filter;
mod giving_up;
mod glance;
mod headers;
mod kernel;
mod maps;
mod observe;
mod programs;
mod recent;
mod watch;

#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
