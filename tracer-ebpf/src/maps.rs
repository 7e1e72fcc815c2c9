//! The maps shared with user space, which finds them by name.

use core::hint::black_box;
use core::ptr::read_volatile;

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf};
use tracer_common::filter::{
    Endpoint, Flow, MAX_NAMESPACES, MAX_TARGETS, PortFlags, counter, port,
};

/// The loader sets the size.
#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(1 << 20, 0);

/// Indexed by [`counter`].
#[map]
pub static COUNTS: PerCpuArray<u64> = PerCpuArray::with_max_entries(counter::COUNT, 0);

/// One exchange in two to this power is reported.
#[map]
pub static SAMPLING: Array<u32> = Array::with_max_entries(1, 0);

#[map]
pub static NAMESPACES: HashMap<u32, u32> = HashMap::with_max_entries(MAX_NAMESPACES, 0);

/// Flags by [`port::index`]. Plain statics take a third of a map look-up's instructions. User
/// space can only write this one whole, so those that the programs set are kept apart.
#[unsafe(link_section = ".bss.ports")]
static mut GIVEN_PORTS: PortFlags = [0; _];
static mut LEARNT_PORTS: PortFlags = [0; _];

/// Servers whose clients are followed, each with the flags that its flows start with.
#[map]
pub static TARGETS: HashMap<Endpoint, u32> = HashMap::with_max_entries(MAX_TARGETS, 0);

/// The loader makes it larger for a watch of everything.
#[map]
pub static FLOWS: LruHashMap<Endpoint, Flow> = LruHashMap::with_max_entries(1 << 15, 0);

#[inline(always)]
pub fn port_flags(port: u16) -> u8 {
    flags_at(index_of(port))
}

/// `index` is a port as a packet has it.
#[inline(always)]
pub fn flags_at(index: u16) -> u8 {
    let index = usize::from(index);
    // SAFETY: there is a byte for every port, and any value of it is valid.
    unsafe {
        read_volatile(&raw const GIVEN_PORTS[index]) | read_volatile(&raw const LEARNT_PORTS[index])
    }
}

#[inline(always)]
pub fn flag_port(port: u16, flag: u8) {
    // SAFETY: there is a byte for every port. A bit lost to a race is set by the next packet.
    unsafe { LEARNT_PORTS[usize::from(index_of(port))] |= flag };
}

/// The verifier loses a number's bounds in a byte swap, and finds them again in a two-byte load.
#[inline(always)]
fn index_of(port: u16) -> u16 {
    black_box(port::index(port))
}

/// Always `None`, so that a program can end with it.
#[inline(always)]
pub fn count(counter: u32) -> Option<()> {
    // SAFETY: the pointer is to this CPU's own map value.
    unsafe { *COUNTS.get_ptr_mut(counter)? += 1 };
    None
}

#[inline(always)]
pub fn copied<T: Copy>(value: Option<*const T>) -> Option<T> {
    // SAFETY: a map value stays readable until the program returns, even if it is deleted.
    value.map(|value| unsafe { *value })
}
