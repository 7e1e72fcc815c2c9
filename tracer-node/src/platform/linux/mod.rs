mod programs;
mod sock_diag;
mod socket_options;
mod system;

pub use netlink_sys::Socket as NetlinkSocket;
pub use programs::{netkit_programs, program_name, tcx_programs};
pub use sock_diag::sockets;
pub use socket_options::{
    forbid_fragments, force_receive_buffer, force_send_buffer, leave_half_open,
    receive_icmp_errors, segment_room,
};
pub use system::{
    enter_hostname_namespace, enter_network_namespace, enter_new_network_namespace, is_namespace,
    locate_in_root, open_netlink, since_boot,
};
