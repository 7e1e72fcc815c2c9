//! The maps shared with user space, which finds them by name.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf};
use tracer_common::filter::{Endpoint, Flow, counter};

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
pub static NAMESPACES: HashMap<u32, u32> = HashMap::with_max_entries(4096, 0);

#[map]
pub static PORTS: Array<u32> = Array::with_max_entries(1 << 16, 0);

/// Servers whose clients are followed, each with the flags that its flows start with.
#[map]
pub static TARGETS: HashMap<Endpoint, u32> = HashMap::with_max_entries(2048, 0);

#[map]
pub static FLOWS: LruHashMap<Endpoint, Flow> = LruHashMap::with_max_entries(1 << 15, 0);

#[inline(always)]
pub fn port_flags(port: u16) -> u32 {
    PORTS.get(u32::from(port)).copied().unwrap_or(0)
}

/// Always `None`, so that a probe can end with it.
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
