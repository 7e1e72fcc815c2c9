//! The one boundary around what only Linux has.
//!
//! `replay` and the `fleet` client also run on macOS. So that no other module needs a `cfg`, all
//! of them compile everywhere, and `elsewhere` answers each Linux call with "unsupported". It also
//! stands in for the whole of `kernel`. `cargo xtask macos` checks that the two sides agree.

pub mod abi;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "elsewhere/mod.rs")]
mod here;
mod netlink;
mod resources;

pub use here::{
    NetlinkSocket, PinnedMap, act_as_user, cgroup_programs, enter_cgroup_namespace,
    enter_hostname_namespace, enter_network_namespace, enter_new_network_namespace,
    forbid_fragments, force_receive_buffer, force_send_buffer, is_namespace, leave_half_open,
    locate_in_root, netkit_programs, open_netlink, port_users, program_name, receive_icmp_errors,
    segment_room, set_mark, since_boot, socket_in_cgroup, sockets, tcx_programs,
};
#[cfg(feature = "fuzzing")]
pub use netlink::split as split_datagram;
pub use netlink::{Connection, Message, attribute, attributes, c_str, c_string, frame};
pub use resources::{raise_to_the_hard_limit, require_spare_files, shortage, unless_short};

/// Whose a socket or an open file is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// A socket in any state, as far as it bears on the port that it has.
pub struct PortUser {
    pub port: u16,
    pub peer: Option<std::net::SocketAddr>,
    /// TCP's, by the kernel's numbers.
    pub state: u8,
    pub inode: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MapShape {
    pub kind: MapKind,
    pub key: usize,
    pub value: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapKind {
    Hash,
    PerCpuHash,
    PrefixTrie,
}
