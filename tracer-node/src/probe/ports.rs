//! A namespace's local ports, once the kernel has none left to hand out.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};

use socket2::Socket;
use tracer_model::net::Protocol;
use tracer_model::record::{PortHolder, PortShortage, Response};

use super::ProbePlan;
use crate::host::Process;
use crate::platform::port_users;

const MAX_HOLDERS: usize = 3;
/// By the kernel's numbers, from 1.
const STATES: [&str; 11] = [
    "ESTAB",
    "SYN-SENT",
    "SYN-RECV",
    "FIN-WAIT-1",
    "FIN-WAIT-2",
    "TIME-WAIT",
    "UNCONN",
    "CLOSE-WAIT",
    "LAST-ACK",
    "LISTEN",
    "CLOSING",
];

/// That of the calling thread's namespace, which holds for IPv6 too.
fn range() -> io::Result<(u16, u16)> {
    let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range")?;
    let mut ends = text.split_whitespace().flat_map(str::parse);
    (ends.next().zip(ends.next())).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// Takes a port that the application would never be given.
pub fn bind_outside_the_range(socket: &Socket, address: IpAddr) -> io::Result<()> {
    let (first, last) = range()?;
    let mut ports: Vec<_> = (512..first)
        .chain((last..u16::MAX).map(|it| it + 1))
        .collect();
    // Any order but the same each time, since conntrack still remembers the last probe's port.
    fastrand::shuffle(&mut ports);
    let bind = |port| socket.bind(&SocketAddr::new(address, port).into()).ok();
    (ports.into_iter().find_map(bind)).ok_or_else(|| io::ErrorKind::AddrInUse.into())
}

pub fn shortage() -> io::Result<Response> {
    Ok(Response::NoPort(Box::new(PortShortage {
        range: range()?,
        holders: Vec::new(),
    })))
}

/// Groups the sockets that stand in the plan's way by their state, peer and program.
pub fn with_holders(mut shortage: PortShortage, plan: &ProbePlan) -> Response {
    let (netns, (first, last)) = (&plan.source.netns, shortage.range);
    let users = netns
        .enter(|| port_users(plan.protocol()))
        .and_then(|it| it);
    let mut processes = Process::all();
    processes.retain(|process| process.netns == netns.id);
    let programs: HashMap<_, _> = (processes.iter())
        .flat_map(|process| process.sockets().map(|inode| (inode, &process.name)))
        .collect();
    let mut groups = HashMap::<_, u32>::new();
    for user in users.unwrap_or_default() {
        let is_in_the_way =
            plan.protocol() != Protocol::Tcp || user.peer.is_none_or(|peer| peer == plan.server);
        if (first..=last).contains(&user.port) && is_in_the_way {
            let key = (user.state, user.peer, programs.get(&user.inode));
            *groups.entry(key).or_default() += 1;
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(key, sockets)| (std::cmp::Reverse(*sockets), *key));
    for ((state, peer, program), sockets) in groups.into_iter().take(MAX_HOLDERS) {
        let state = STATES.get(usize::from(state).wrapping_sub(1));
        shortage.holders.push(PortHolder {
            sockets,
            state: state.copied().unwrap_or("UNKNOWN").into(),
            peer,
            program: program.map(|name| name.as_str().into()),
        });
    }
    Response::NoPort(Box::new(shortage))
}
