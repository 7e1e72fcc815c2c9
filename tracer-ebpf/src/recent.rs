//! The buffers that have lately been followed, so that a probe inside a netfilter hook can turn
//! the others away without reading them.
//!
//! A buffer's address is only a hint. One that has been reused costs a glance, and is forgotten.

use core::hint::black_box;

use crate::kernel::Skb;

const LEN: usize = 4096;

static mut RECENT: [u64; LEN] = [0; _];

#[inline(always)]
fn slot(skb: Skb) -> &'static mut u64 {
    let recent = &raw mut RECENT;
    // SAFETY: the index is in bounds, and any value there is valid.
    unsafe { &mut (*recent)[black_box(skb.0.0 as usize / 256) % LEN] }
}

#[inline(always)]
pub fn add(skb: Skb) {
    *slot(skb) = skb.0.0;
}

#[inline(always)]
pub fn has(skb: Skb) -> bool {
    *slot(skb) == skb.0.0
}

#[inline(always)]
pub fn remove(skb: Skb) {
    *slot(skb) = 0;
}
