//! All that crosses the kernel boundary. Every struct is `repr(C)` and has no padding.

#![no_std]

pub mod event;
pub mod filter;
pub mod giving_up;
pub mod layout;
pub mod watch;
