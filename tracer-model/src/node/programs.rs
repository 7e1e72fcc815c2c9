//! The eBPF programs that other software has attached to a device.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub attachment: Attachment,
    /// `None` for classic BPF.
    pub id: Option<u32>,
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Attachment {
    Xdp,
    TcIngress,
    TcEgress,
}
