//! The socket options through which the kernel gives out legacy tables and ipset names.

use std::io;
use std::os::fd::AsRawFd;

use socket2::{Domain, Socket, Type};
use tracer_model::net::Family;

use super::blob::Blob;

const GET_INFO: i32 = 64;
const GET_ENTRIES: i32 = 65;
const NAME_LEN: usize = 32;
/// The size of `struct ipt_getinfo`, whose last member is the size of the entries.
pub const INFO_LEN: usize = 84;
const ENTRIES_HEADER_LEN: usize = 40;
const ATTEMPTS: usize = 5;

pub fn table_names(family: Family) -> io::Result<Vec<String>> {
    match std::fs::read_to_string(format!("/proc/thread-self/net/{family}_tables_names")) {
        Ok(names) => Ok(names.lines().map(String::from).collect()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// The table's `ipt_getinfo`, followed by its entries.
pub fn read_table(family: Family, name: &str) -> io::Result<Vec<u8>> {
    let (domain, level) = match family {
        Family::Ip6 => (Domain::IPV6, libc::IPPROTO_IPV6),
        _ => (Domain::IPV4, libc::IPPROTO_IP),
    };
    let socket = Socket::new(domain, Type::DGRAM, None)?;
    let mut name = name.as_bytes().to_vec();
    name.resize(NAME_LEN, 0);
    let read_info = || {
        let mut info = [0; INFO_LEN];
        info[..NAME_LEN].copy_from_slice(&name);
        exchange(&socket, level, GET_INFO, &mut info).map(|()| info)
    };
    for _ in 0..ATTEMPTS {
        let info = read_info()?;
        let size = Blob(&info).u32(INFO_LEN - 4).unwrap_or_default();
        // The entries can run to tens of megabytes, so they are read straight to their place.
        let mut table = vec![0; INFO_LEN + size as usize];
        let request = &mut table[INFO_LEN - ENTRIES_HEADER_LEN..];
        request[..NAME_LEN].copy_from_slice(&name);
        request[NAME_LEN..][..4].copy_from_slice(&size.to_ne_bytes());
        // The kernel notices a replaced table only if its size changed, so compare the rest.
        match exchange(&socket, level, GET_ENTRIES, request) {
            Ok(()) if read_info()? == info => {
                table[..INFO_LEN].copy_from_slice(&info);
                return Ok(table);
            }
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
    }
    Err(io::Error::other("it kept changing while being read"))
}

pub fn ipset_name(index: u16) -> Option<String> {
    const SO_IP_SET: i32 = 83;
    const GET_BY_INDEX: u32 = 7;
    /// The oldest version, which every kernel accepts.
    const PROTOCOL: u32 = 6;
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None).ok()?;
    let mut request = [
        &GET_BY_INDEX.to_ne_bytes()[..],
        &PROTOCOL.to_ne_bytes(),
        &index.to_ne_bytes(),
    ]
    .concat();
    request.resize(8 + NAME_LEN, 0);
    exchange(&socket, libc::IPPROTO_IP, SO_IP_SET, &mut request).ok()?;
    Blob(&request)
        .string(8, NAME_LEN)
        .filter(|name| !name.is_empty())
}

/// These options read their question from the buffer that they then fill.
fn exchange(socket: &Socket, level: i32, option: i32, buffer: &mut [u8]) -> io::Result<()> {
    let mut len = libc::socklen_t::try_from(buffer.len()).map_err(io::Error::other)?;
    // SAFETY: the kernel writes at most `len` bytes, which is the buffer's length.
    let result = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            level,
            option,
            buffer.as_mut_ptr().cast(),
            &mut len,
        )
    };
    if result == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}
