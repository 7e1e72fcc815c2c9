//! The entry points, a file per family. The loader's table says where each attaches.

mod bridge;
mod conntrack;
mod device;
mod drop;
mod netfilter;
mod rule;
mod socket;

use aya_ebpf::EbpfContext;
use aya_ebpf::programs::ProbeContext;

use crate::kernel::{Address, layout};

/// The probed function's argument number `N`.
#[inline(always)]
fn argument<const N: usize>(context: &ProbeContext) -> Address {
    Address(context.as_ptr() as u64).pointer(layout!(registers[N]))
}

/// One of the first three arguments, where kernels differ in their order.
#[inline(always)]
fn argument_at(context: &ProbeContext, index: u32) -> Address {
    match index {
        0 => argument::<0>(context),
        1 => argument::<1>(context),
        _ => argument::<2>(context),
    }
}
