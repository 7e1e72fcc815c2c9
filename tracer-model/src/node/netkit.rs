//! A netkit pair runs programs of its own on what either end sends. Only its primary end knows them.

use crate::text::{ProgramName, Redact};

#[derive(Clone, Debug, Default, Redact)]
pub struct Netkit {
    pub primary: NetkitEnd,
    pub peer: NetkitEnd,
}

#[derive(Clone, Debug, Default, Redact)]
pub struct NetkitEnd {
    /// `None` if they could not be listed.
    pub programs: Option<Vec<NetkitProgram>>,
    /// The policy for when it has no program.
    pub drops_by_default: bool,
}

#[derive(Clone, Debug, Redact)]
pub struct NetkitProgram {
    pub id: u32,
    pub name: Option<ProgramName>,
    pub owner: Option<super::ProgramOwner>,
}
