//! Reads a netkit pair's policies and programs from its primary end.

use netlink_packet_route::link::{InfoNetkit, NetkitPolicy};
use tracer_model::node::{Netkit, NetkitEnd, NetkitProgram};
use tracer_model::text::ProgramName;

use crate::platform;

/// `None` for the end that is not the primary.
pub fn netkit_from(settings: &[InfoNetkit]) -> Option<Netkit> {
    let end = |policy| NetkitEnd {
        programs: None,
        drops_by_default: settings.contains(&policy),
    };
    settings
        .contains(&InfoNetkit::Primary(true))
        .then(|| Netkit {
            primary: end(InfoNetkit::Policy(NetkitPolicy::Drop)),
            peer: end(InfoNetkit::PeerPolicy(NetkitPolicy::Drop)),
        })
}

pub fn list_programs(pair: &mut Netkit, primary_index: u32) {
    let program = |id| {
        let name = platform::program_name(id);
        NetkitProgram {
            id,
            owner: name.as_deref().and_then(super::programs::owner_of),
            name: name.map(ProgramName::from),
        }
    };
    for (end, is_peer) in [(&mut pair.primary, false), (&mut pair.peer, true)] {
        let ids = platform::netkit_programs(primary_index, is_peer)
            .inspect_err(|error| log::debug!("netkit: {error}"));
        end.programs = ids.ok().map(|ids| ids.into_iter().map(program).collect());
    }
}
