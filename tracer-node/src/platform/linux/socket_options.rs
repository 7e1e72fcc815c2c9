use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};

use nix::sys::socket::{setsockopt, sockopt};
use socket2::Socket;

const TIMESTAMPS_OPTION_LEN: u32 = 12;
const TCPI_OPT_TIMESTAMPS: u8 = 1;

/// Forcing needs privileges in the first user namespace; without them, this takes what is allowed.
pub fn force_receive_buffer(socket: &impl AsFd, len: usize) -> io::Result<()> {
    let forced = setsockopt(socket, sockopt::RcvBufForce, &len);
    Ok(forced.or_else(|_| setsockopt(socket, sockopt::RcvBuf, &len))?)
}

pub fn force_send_buffer(socket: &impl AsFd, len: usize) -> io::Result<()> {
    let forced = setsockopt(socket, sockopt::SndBufForce, &len);
    Ok(forced.or_else(|_| setsockopt(socket, sockopt::SndBuf, &len))?)
}

pub fn receive_icmp_errors(socket: &Socket, server: IpAddr) -> io::Result<()> {
    Ok(match server {
        IpAddr::V4(_) => setsockopt(socket, sockopt::Ipv4RecvErr, &true),
        IpAddr::V6(_) => setsockopt(socket, sockopt::Ipv6RecvErr, &true),
    }?)
}

/// Makes `connect` hold back its last ACK, which the kernel does for 200 ms, and `close` reset. A
/// connection that is closed by then is never accepted, so no server counts it against its client.
pub fn leave_half_open(socket: &Socket) -> io::Result<()> {
    socket.set_tcp_quickack(false)?;
    socket.set_linger(Some(std::time::Duration::ZERO))
}

pub fn forbid_fragments(socket: &Socket, server: IpAddr) -> io::Result<()> {
    let (level, name, value) = match server {
        IpAddr::V4(_) => (
            libc::IPPROTO_IP,
            libc::IP_MTU_DISCOVER,
            libc::IP_PMTUDISC_DO,
        ),
        IpAddr::V6(_) => (
            libc::IPPROTO_IPV6,
            libc::IPV6_MTU_DISCOVER,
            libc::IPV6_PMTUDISC_DO,
        ),
    };
    let length = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the pointer and length describe `value`, which outlives the call.
    let result = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            name,
            (&raw const value).cast(),
            length,
        )
    };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}

/// The room for options and payload in one segment, as both ends agreed on it.
pub fn segment_room(stream: &impl AsRawFd) -> Option<u32> {
    let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: `tcp_info` is plain integers, and the kernel writes at most `length` bytes of it.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let result = libc::getsockopt(
            stream.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &raw mut length,
        );
        (result == 0).then_some(info)?
    };
    let options = if info.tcpi_options & TCPI_OPT_TIMESTAMPS != 0 {
        TIMESTAMPS_OPTION_LEN
    } else {
        0
    };
    Some(info.tcpi_snd_mss + options)
}

pub fn set_mark(socket: &Socket, mark: u32) -> io::Result<()> {
    socket.set_mark(mark)
}
