//! The eBPF programs that other software has attached to a device.

use crate::text::{ProgramName, Redact};

#[derive(Clone, Debug, Redact)]
pub struct Program {
    pub attachment: Attachment,
    /// `None` for classic BPF.
    pub id: Option<u32>,
    pub name: Option<ProgramName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Redact)]
pub enum Attachment {
    Xdp,
    TcIngress,
    TcEgress,
}
