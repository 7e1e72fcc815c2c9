//! Attaches a tc filter by netlink, because `tc` cannot give it the name that Cilium does.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use nix::net::if_::if_nametoindex;
use socket2::{Domain, Socket, Type};

use super::policy::Direction;
use crate::bpf::Program;

const CLSACT: u32 = 0xffff_fff1;
const INGRESS: u32 = 0xffff_fff2;
const EGRESS: u32 = 0xffff_fff3;
const KIND: u16 = 1;
const OPTIONS: u16 = 2;
const DESCRIPTOR: u16 = 6;
const NAME: u16 = 7;
const FLAGS: u16 = 8;
const DIRECT_ACTION: u32 = 1;

/// The device is in the calling thread's namespace, and has no filters yet.
pub fn attach(program: &Program, name: &str, device: &str, direction: Direction) -> Result<()> {
    let index = if_nametoindex(device)?;
    let qdisc = [0, index, 0xffff_0000, CLSACT, 0];
    create(libc::RTM_NEWQDISC, qdisc, &attribute(KIND, b"clsact\0")).context("adding clsact")?;
    let options = [
        attribute(DESCRIPTOR, &program.as_raw_fd().to_ne_bytes()),
        attribute(NAME, format!("{name}\0").as_bytes()),
        attribute(FLAGS, &DIRECT_ACTION.to_ne_bytes()),
    ];
    let attributes = [
        attribute(KIND, b"bpf\0"),
        attribute(OPTIONS, &options.concat()),
    ];
    let parent = if direction == Direction::Ingress {
        INGRESS
    } else {
        EGRESS
    };
    let first_for_any_protocol = 1 << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
    let filter = [0, index, 1, parent, first_for_any_protocol];
    create(libc::RTM_NEWTFILTER, filter, &attributes.concat()).context("adding a filter")
}

/// `header` is the kernel's `struct tcmsg`.
fn create(kind: u16, header: [u32; 5], attributes: &[u8]) -> io::Result<()> {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
    let body = [&header.map(u32::to_ne_bytes).concat(), attributes].concat();
    let length = (16 + body.len() as u32).to_ne_bytes();
    let mut socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, None)?;
    socket.write_all(
        &[
            &length[..],
            &kind.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &[0; 8],
            &body,
        ]
        .concat(),
    )?;
    let mut reply = [0; 20];
    socket.read_exact(&mut reply)?;
    let [.., a, b, c, d] = reply;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [
        &(4 + value.len() as u16).to_ne_bytes(),
        &kind.to_ne_bytes(),
        value,
    ]
    .concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
