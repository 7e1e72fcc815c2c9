//! Reads kernel memory. An address that cannot be read gives zero, never a fault.

use core::mem::{MaybeUninit, transmute};

use aya_ebpf::helpers::generated::{
    bpf_probe_read_kernel, bpf_probe_read_kernel_str, bpf_snprintf,
};
use tracer_common::layout::{ABSENT, CAST_PLACEHOLDER, Layout};

/// Filled in by the loader. It is read-only, so the verifier treats each field as a constant.
#[unsafe(no_mangle)]
pub static LAYOUT: MaybeUninit<Layout> = MaybeUninit::zeroed();

/// One field of [`LAYOUT`].
macro_rules! layout {
    ($($field:tt)+) => {{
        let layout = $crate::kernel::LAYOUT.as_ptr();
        // SAFETY: the static is initialised; the volatile read stops the compiler assuming zero.
        unsafe { core::ptr::read_volatile(&raw const (*layout).$($field)+) }
    }};
}
pub(crate) use layout;

/// Types for which any bytes are a valid value.
pub trait Plain: Copy {}
impl Plain for u8 {}
impl Plain for u16 {}
impl Plain for u32 {}
impl Plain for i32 {}
impl Plain for u64 {}
impl<T: Plain, const N: usize> Plain for [T; N] {}
impl Plain for network_types::ip::Ipv4Hdr {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(pub u64);

impl Address {
    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn plus(self, offset: u32) -> Self {
        Self(self.0.wrapping_add(u64::from(offset)))
    }

    #[inline(always)]
    pub fn read<T: Plain>(self, offset: u32) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills the whole of `value`, with zeroes if the read fails.
        unsafe {
            let source = self.plus(offset).0 as *const _;
            bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, source);
            value.assume_init()
        }
    }

    /// The 64 bytes here, to load with no helper call. Linux can do that from 6.2.
    #[inline(always)]
    pub fn cast(self) -> Option<Typed> {
        let bytes_type = layout!(bytes_type);
        // SAFETY: the loader sets the type only where it has put the kernel's function, which has
        // this signature, in the placeholder's stead. Elsewhere the verifier removes the call.
        (bytes_type != 0).then(|| unsafe {
            let cast: extern "C" fn(u64, u32) -> *const u8 = transmute(CAST_PLACEHOLDER as usize);
            Typed(cast(self.0, bytes_type))
        })
    }

    /// Cheaper to run than [`Self::read`], and dearer to verify: for what every packet pays for.
    #[inline(always)]
    pub fn load<T: Plain>(self, offset: u32) -> T {
        match self.plus(offset).cast() {
            Some(typed) => typed.field(0),
            None => self.read(offset),
        }
    }

    /// Reads `N` eight-byte blocks for `pick`. Unlike [`Self::read`], it copies nothing again.
    #[inline(always)]
    pub fn with_copy<const N: usize, T>(self, pick: impl FnOnce(Copied<N>) -> T) -> T {
        let mut blocks = MaybeUninit::<[u64; N]>::uninit();
        // SAFETY: the helper fills the whole of `blocks`, with zeroes if the read fails.
        pick(Copied(unsafe {
            bpf_probe_read_kernel(blocks.as_mut_ptr().cast(), (N * 8) as u32, self.0 as _);
            blocks.assume_init_ref()
        }))
    }

    #[inline(always)]
    pub fn pointer(self, offset: u32) -> Self {
        Self(self.read(offset))
    }

    /// A bit field of a little-endian struct.
    #[inline(always)]
    pub fn bits(self, bit_offset: u32, width: u32) -> u64 {
        (self.read::<u64>(bit_offset / 8) >> (bit_offset % 8)) & ((1 << width) - 1)
    }

    #[inline(always)]
    pub fn copy_to(self, buffer: &mut [u8]) {
        // SAFETY: the helper writes exactly the buffer's length.
        unsafe {
            bpf_probe_read_kernel(buffer.as_mut_ptr().cast(), buffer.len() as u32, self.0 as _)
        };
    }

    /// The name of the function that it lies in, or nothing if this kernel cannot say.
    #[inline(always)]
    pub fn copy_function_name_to(self, buffer: &mut [u8]) {
        static FORMAT: [u8; 4] = *b"%ps\0";
        buffer[0] = 0;
        if layout!(names_functions) != 0 {
            let (mut arguments, length) = ([self.0], buffer.len() as u32);
            // SAFETY: the helper writes at most the buffer's length, and reads one argument.
            unsafe {
                bpf_snprintf(
                    buffer.as_mut_ptr().cast(),
                    length,
                    FORMAT.as_ptr().cast(),
                    arguments.as_mut_ptr(),
                    8,
                )
            };
        }
    }

    #[inline(always)]
    pub fn copy_string_to(self, buffer: &mut [u8]) {
        let length = buffer.len() as u32;
        // SAFETY: the helper writes at most the buffer's length.
        unsafe { bpf_probe_read_kernel_str(buffer.as_mut_ptr().cast(), length, self.0 as _) };
    }
}

/// Makes the verifier forget what it knows of `value`, so that the many ways of arriving at it
/// count as one from here on. It checks what follows once for each way that it can tell apart.
#[inline(always)]
pub fn blur<T: Copy>(value: &mut T) {
    let place = core::ptr::from_mut(value).cast();
    // SAFETY: the helper copies the value onto itself.
    unsafe { bpf_probe_read_kernel(place, size_of::<T>() as u32, place) };
}

/// The inode number of a `struct net`.
#[inline(always)]
pub fn netns_id(net: Address) -> u32 {
    net.read(layout!(net_inum))
}

#[inline(always)]
pub fn netns_of_socket(socket: Address) -> u32 {
    netns_id(socket.pointer(layout!(sk_net)))
}

/// A struct whose fields can be read at the offsets in [`LAYOUT`].
pub trait Fields: Copy {
    fn field<T: Plain>(self, offset: u32) -> T;
}

/// A pointer whose type the verifier knows, so that its fields load with no helper call.
#[derive(Clone, Copy)]
pub struct Typed(pub *const u8);

impl Fields for Typed {
    #[inline(always)]
    fn field<T: Plain>(self, offset: u32) -> T {
        // SAFETY: the verifier checks the offset against the type, and makes the load fault-proof.
        unsafe { self.0.add(offset as usize).cast::<T>().read_volatile() }
    }
}

/// Bytes on the stack, where the verifier insists that a field is aligned.
#[derive(Clone, Copy)]
pub struct Copied<'a, const N: usize>(&'a [u64; N]);

impl<const N: usize> Fields for Copied<'_, N> {
    #[inline(always)]
    fn field<T: Plain>(self, offset: u32) -> T {
        Typed(self.0.as_ptr().cast()).field(offset)
    }
}

#[derive(Clone, Copy)]
pub struct Skb(pub Address);

impl Fields for Skb {
    #[inline(always)]
    fn field<T: Plain>(self, offset: u32) -> T {
        self.0.load(offset)
    }
}

impl Skb {
    #[inline(always)]
    pub fn data(self) -> Address {
        self.0.pointer(layout!(skb_data))
    }

    /// The network header, and the end of the bytes that follow it in one piece.
    #[inline(always)]
    pub fn linear_part(self) -> (Address, Address) {
        let head = self.0.pointer(layout!(skb_head));
        let network_header: u16 = self.0.read(layout!(skb_network_header));
        (
            head.plus(network_header.into()),
            head.plus(self.0.read(layout!(skb_tail))),
        )
    }

    #[inline(always)]
    fn dev(self) -> Address {
        self.0.pointer(layout!(skb_dev))
    }

    /// Zero in a socket's queue, where the field is cleared or reused.
    #[inline(always)]
    pub fn netns_of_device(self) -> u32 {
        netns_id(self.dev().pointer(layout!(dev_net)))
    }

    #[inline(always)]
    pub fn netns_of_owner(self) -> u32 {
        netns_of_socket(self.0.pointer(layout!(skb_sk)))
    }

    #[inline(always)]
    pub fn device(self) -> u32 {
        self.dev().read(layout!(dev_ifindex))
    }

    #[inline(always)]
    pub fn route_device(self) -> u32 {
        // The lowest bit says that the route is not reference-counted.
        let route = Address(self.0.read::<u64>(layout!(skb_dst)) & !1);
        route.pointer(layout!(dst_dev)).read(layout!(dev_ifindex))
    }

    /// The conntrack entry's address, with the packet's state in the lowest three bits.
    #[inline(always)]
    pub fn nfct(self) -> u64 {
        match layout!(skb_nfct) {
            ABSENT => 0,
            offset => self.0.read(offset),
        }
    }
}
