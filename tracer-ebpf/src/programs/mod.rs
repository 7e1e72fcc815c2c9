//! The entry points, a file per family. The loader's table says where each attaches.

mod bridge;
mod connection;
mod conntrack;
mod device;
mod drop;
mod function;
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
    register(context, [14, 13, 12, 11, 9][N], N)
}

#[inline(always)]
fn instruction(context: &ProbeContext) -> Address {
    register(context, 16, 32)
}

/// By its place in each architecture's `pt_regs`, so that one object serves both.
#[inline(always)]
fn register(context: &ProbeContext, on_x86_64: usize, on_arm64: usize) -> Address {
    let (registers, is_arm64) = (context.as_ptr().cast::<u64>(), layout!(is_arm64) != 0);
    // SAFETY: the verifier sees only the load that is this machine's, which is within `pt_regs`.
    Address(unsafe {
        if !is_arm64 {
            registers.add(on_x86_64).read_volatile()
        } else {
            // Keeps the two loads apart: the verifier takes no offset that is computed.
            core::hint::black_box(registers.add(on_arm64).read_volatile())
        }
    })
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
