//! The entry points, a file per family. The loader's table says where each attaches.

mod bridge;
mod connection;
mod conntrack;
mod function;
mod device;
mod drop;
mod netfilter;
mod relay;
mod rule;
mod socket;

use aya_ebpf::EbpfContext;
use aya_ebpf::programs::ProbeContext;

use crate::kernel::{Address, Typed, layout};

/// An argument of a typed tracepoint or an fentry program, as the pointer that it is.
#[inline(always)]
fn typed_argument(context: &impl EbpfContext, index: usize) -> Typed {
    // SAFETY: such a context is an array of the arguments.
    Typed(unsafe { context.as_ptr().cast::<*const u8>().add(index).read() })
}

/// The same through the helper, so that the verifier takes it for a number like all the rest.
#[inline(always)]
fn plain_argument(context: &impl EbpfContext, index: u32) -> Address {
    Address(context.as_ptr() as u64).pointer(index * 8)
}

/// The traced function's argument number `N`.
#[inline(always)]
fn argument<const N: usize>(context: &ProbeContext) -> Address {
    Address(Address(context.as_ptr() as u64).load(layout!(registers[N])))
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
