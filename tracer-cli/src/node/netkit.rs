//! A netkit pair runs programs of its own on what either end sends. Only its primary end knows them.

use netlink_packet_route::link::{InfoNetkit, NetkitPolicy};
use serde::{Deserialize, Serialize};

use crate::platform;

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

impl Netkit {
    /// `None` for the end that is not the primary.
    pub fn from_settings(settings: &[InfoNetkit]) -> Option<Self> {
        let end = |policy| NetkitEnd {
            programs: None,
            drops_by_default: settings.contains(&policy),
        };
        settings.contains(&InfoNetkit::Primary(true)).then(|| Self {
            primary: end(InfoNetkit::Policy(NetkitPolicy::Drop)),
            peer: end(InfoNetkit::PeerPolicy(NetkitPolicy::Drop)),
        })
    }

    pub fn list_programs(&mut self, primary_index: u32) {
        let program = |id| NetkitProgram {
            id,
            name: platform::program_name(id),
        };
        for (end, is_peer) in [(&mut self.primary, false), (&mut self.peer, true)] {
            let ids = platform::netkit_programs(primary_index, is_peer)
                .inspect_err(|error| log::debug!("netkit: {error}"));
            end.programs = ids.ok().map(|ids| ids.into_iter().map(program).collect());
        }
    }
}
