//! A small Kubernetes-shaped cluster made of namespaces, and a judge of what nettrace says about it.
//!
//! The lab knows nettrace only as a program: its arguments, its output and its exit status.
//! `docs/testing.md` is the manual.

pub mod across;
pub mod bpf;
pub mod cgroup;
mod changes;
pub mod cilium;
pub mod cluster;
pub mod conversation;
pub mod dns;
pub mod firewall;
pub mod harness;
pub mod host;
pub mod judge;
pub mod kubelet;
pub mod library;
pub mod machine;
pub mod nettrace;
pub mod plan;
pub mod proxy;
pub mod question;
pub mod report;
pub mod sandbox;
pub mod scan;
pub mod scenario;
pub mod server;
pub mod sidecar;
pub mod state;
pub mod web;
pub mod wiring;
