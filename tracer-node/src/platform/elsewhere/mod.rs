//! Linux's calls, on a system that does not have them.

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tracer_model::net::Protocol;
use tracer_model::node;

use super::{PortUser, User};

macro_rules! unsupported {
    ($(fn $name:ident($($parameter:ty),*) -> $result:ty;)+) => {$(
        pub fn $name($(_: $parameter),*) -> io::Result<$result> {
            Err(io::ErrorKind::Unsupported.into())
        }
    )+};
}

unsupported! {
    fn act_as_user(&User) -> ();
    fn cgroup_programs(&File) -> Vec<u32>;
    fn enter_cgroup_namespace(impl AsFd) -> ();
    fn enter_hostname_namespace(impl AsFd) -> ();
    fn enter_network_namespace(impl AsFd) -> ();
    fn enter_new_network_namespace() -> ();
    fn forbid_fragments(&Socket, IpAddr) -> ();
    fn force_receive_buffer(&impl AsFd, usize) -> ();
    fn force_send_buffer(&impl AsFd, usize) -> ();
    fn is_namespace(&File) -> bool;
    fn leave_half_open(&Socket) -> ();
    fn locate_in_root(&File, &Path) -> OwnedFd;
    fn netkit_programs(u32, bool) -> Vec<u32>;
    fn open_netlink(isize) -> NetlinkSocket;
    fn receive_icmp_errors(&Socket, IpAddr) -> ();
    fn port_users(Protocol) -> Vec<PortUser>;
    fn set_mark(&Socket, u32) -> ();
    fn since_boot() -> Duration;
    fn socket_in_cgroup(&File, Option<&User>, (Domain, Type, i32)) -> Socket;
    fn sockets(Protocol) -> Vec<node::Socket>;
    fn tcx_programs(u32, bool) -> Vec<u32>;
}

pub fn program_name(_: u32) -> Option<String> {
    None
}

pub fn segment_room(_: &impl AsRawFd) -> Option<u32> {
    None
}

/// There can be none.
pub enum NetlinkSocket {}

impl NetlinkSocket {
    pub fn send(&self, _: &[u8], _: i32) -> io::Result<usize> {
        match *self {}
    }

    pub fn recv(&self, _: &mut Vec<u8>, _: i32) -> io::Result<usize> {
        match *self {}
    }

    pub fn add_membership(&self, _: u32) -> io::Result<()> {
        match *self {}
    }
}

impl AsFd for NetlinkSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match *self {}
    }
}

impl AsRawFd for NetlinkSocket {
    fn as_raw_fd(&self) -> RawFd {
        match *self {}
    }
}

/// There can be none.
pub enum PinnedMap {}

impl PinnedMap {
    pub fn open(_: &Path) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn shape(&self) -> super::MapShape {
        match *self {}
    }

    pub fn get(&self, _: &[u8]) -> io::Result<Option<Vec<u8>>> {
        match *self {}
    }

    pub fn keys(&self) -> io::Result<Vec<Vec<u8>>> {
        match *self {}
    }
}
