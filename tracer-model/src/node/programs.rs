//! The eBPF programs that other software has attached to a device.

use crate::text::{ProgramName, Redact};

#[derive(Clone, Debug, Redact)]
pub struct Program {
    pub attachment: Attachment,
    /// `None` for classic BPF.
    pub id: Option<u32>,
    pub name: Option<ProgramName>,
    pub owner: Option<ProgramOwner>,
    /// Attached through tcx, and not as a filter.
    pub is_tcx: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Redact)]
pub enum ProgramOwner {
    Cilium,
    Calico,
    AwsPolicyAgent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Redact)]
pub enum Attachment {
    Xdp,
    TcIngress,
    TcEgress,
}
