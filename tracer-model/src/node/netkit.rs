//! A netkit pair runs programs of its own on what either end sends. Only its primary end knows them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Netkit {
    pub primary: NetkitEnd,
    pub peer: NetkitEnd,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NetkitEnd {
    /// `None` if they could not be listed.
    pub programs: Option<Vec<NetkitProgram>>,
    /// The policy for when it has no program.
    pub drops_by_default: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NetkitProgram {
    pub id: u32,
    pub name: Option<String>,
}
