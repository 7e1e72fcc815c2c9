mod bpf;
mod credentials;
mod pinned_map;
mod programs;
mod sock_diag;
mod socket_options;
mod system;

pub use credentials::{act_as_user, socket_in_cgroup};
pub use netlink_sys::Socket as NetlinkSocket;
pub use pinned_map::PinnedMap;
pub use programs::{cgroup_programs, netkit_programs, program_name, tcx_programs};
pub use sock_diag::{port_users, sockets};
pub use socket_options::{
    forbid_fragments, force_receive_buffer, force_send_buffer, leave_half_open,
    receive_icmp_errors, segment_room, set_mark,
};
pub use system::{
    enter_cgroup_namespace, enter_hostname_namespace, enter_network_namespace,
    enter_new_network_namespace, is_namespace, locate_in_root, open_netlink, since_boot,
};
