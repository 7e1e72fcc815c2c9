//! All that touches a machine: eBPF programs, readers of its state, and the probes that are sent.

#![cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, unused_imports, reason = "only `kernel` uses some of it")
)]

pub mod application;
pub mod cilium;
pub mod host;
#[cfg_attr(not(target_os = "linux"), path = "platform/elsewhere/kernel.rs")]
pub mod kernel;
pub mod kubernetes;
pub mod netfilter;
pub mod platform;
pub mod probe;
pub mod survey;
