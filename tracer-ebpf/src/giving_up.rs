//! Logs why a packet that may be a followed one goes unreported.

use aya_ebpf::helpers::generated::bpf_ktime_get_ns;
use aya_log_ebpf::debug;
use aya_log_ebpf::macro_support::{Level, level_enabled};
use tracer_common::event::point;
use tracer_common::giving_up::{LOG_TARGET, reason};

/// A power of two, so that the verifier sees the bounds of a remainder.
const KINDS: usize = 16;
const _: () = assert!((reason::LAST as usize) < KINDS && (point::FUNCTION as usize) < KINDS);
/// Two to this power nanoseconds are about a second.
const TICK_BITS: u32 = 30;

/// The tick in which each reason was last logged at each point.
static mut LOGGED_IN: [[u32; KINDS]; KINDS] = [[0; _]; _];

/// A constant to the verifier, which neither checks nor keeps what depends on it when it is false.
#[inline(always)]
pub fn is_logging() -> bool {
    level_enabled(Level::Debug)
}

/// Always `None`, so that a program can end with it.
#[inline(always)]
pub fn give_up<T>(reason: u8, point: u8) -> Option<T> {
    if is_logging() {
        log(reason, point);
    }
    None
}

/// Once a tick at most, so that no traffic can flood the log.
#[inline(never)]
fn log(reason: u8, point: u8) {
    // SAFETY: the helper has no preconditions, and a race for the slot only repeats a line.
    let is_a_repeat = unsafe {
        let tick = (bpf_ktime_get_ns() >> TICK_BITS) as u32;
        let slot = &raw mut LOGGED_IN[usize::from(reason) % KINDS][usize::from(point) % KINDS];
        slot.replace(tick) == tick
    };
    if !is_a_repeat {
        debug!(&(), target: LOG_TARGET, "{} {}", reason, point);
    }
}
