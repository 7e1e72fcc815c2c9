//! Loads the programs, and attaches them where Cilium does and under its names.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::Result;
use nix::net::if_::if_nametoindex;
use socket2::{Domain, Socket, Type};

use super::classic_tc;
use super::compiler::{Object, Setting};
use super::map::{Map, kernel_name};
use super::model::Model;
use super::options::{Balancer, Options, Release};
use super::pins::Pins;
use super::policy::Direction;
use super::wiring::HOST_DEVICE;
use crate::bpf::{Kind, Program};
use crate::plan::Family;
use crate::wiring::UPLINK;

/// Each call's name, its section, and its attach types for IPv4 and IPv6. The names are those of
/// pkg/socketlb/socketlb.go@02e1863d.
const SOCKET_CALLS: [(&str, &str, u32, u32); 4] = [
    ("connect", "to_backend", 10, 11),
    ("sendmsg", "to_backend", 14, 15),
    ("recvmsg", "to_service", 19, 20),
    ("getpeername", "to_service", 29, 30),
];

/// The programs stay attached until this is dropped.
pub struct Datapath {
    options: Options,
    links: Vec<OwnedFd>,
}

impl Datapath {
    /// Call it inside the node.
    pub fn attach(model: &Model, pins: &Pins, family: Family, cgroup: &File) -> Result<Self> {
        let mut datapath = Self {
            options: model.options,
            links: Vec::new(),
        };
        let shared = shared_settings(model.options, pins, family)?;
        for (endpoint, policy) in model.endpoints.iter().zip(&pins.policies) {
            let mut mac = [0; 8];
            mac[..6].copy_from_slice(&endpoint.host_side_mac);
            let own = [
                ("ENDPOINT_ID", endpoint.id.into()),
                ("IDENTITY", endpoint.identity().into()),
                ("IFINDEX", endpoint.ifindex.into()),
                ("HOST_SIDE_MAC", u64::from_ne_bytes(mac)),
                ("POLICY", policy.descriptor() as u64),
            ];
            let object = Object::compile("endpoint.c", &[&shared[..], &own].concat())?;
            let callee = Program::load(Kind::TC, "handle_policy", &object.code("policy")?)?;
            let (index, descriptor) = (u32::from(endpoint.id), callee.as_raw_fd());
            (pins.policy_calls).insert(&index.to_ne_bytes(), &descriptor.to_ne_bytes())?;
            datapath.on_device(
                &object,
                "from_container",
                &endpoint.pod.veth,
                Direction::Ingress,
            )?;
        }
        let host = Object::compile("host.c", &shared)?;
        datapath.on_device(&host, "from_host", HOST_DEVICE, Direction::Egress)?;
        datapath.on_device(&host, "from_netdev", UPLINK, Direction::Ingress)?;
        datapath.on_sockets(&Object::compile("socket.c", &shared)?, family, cgroup)?;
        Ok(datapath)
    }

    fn on_device(
        &mut self,
        object: &Object,
        section: &str,
        device: &str,
        direction: Direction,
    ) -> Result<()> {
        let (name, filter) = match (self.options.release, section) {
            (Release::Oldest, "from_container") => {
                ("handle_xgress".into(), "bpf_lxc.o:[from-container]".into())
            }
            (Release::Oldest, _) => (
                section.into(),
                format!("bpf_host.o:[{}]", section.replace('_', "-")),
            ),
            _ => (format!("cil_{section}"), format!("cil_{section}-{device}")),
        };
        let program = Program::load(Kind::TC, kernel_name(&name), &object.code(section)?)?;
        let program = program.for_hook(match direction {
            Direction::Ingress => Kind::TCX_INGRESS,
            Direction::Egress => Kind::TCX_EGRESS,
        });
        let tries_tcx = self.options.release >= Release::Current && !self.options.classic_tc;
        match tries_tcx.then(|| program.attach_to_device(device)) {
            Some(Ok(link)) => self.links.push(link),
            Some(Err(error)) if !is_unsupported(&error) => return Err(error),
            _ => classic_tc::attach(&program, &filter, device, direction)?,
        }
        Ok(())
    }

    fn on_sockets(&mut self, object: &Object, family: Family, cgroup: &File) -> Result<()> {
        let prefix = if self.options.release == Release::Oldest {
            ""
        } else {
            "cil_"
        };
        for (call, section, v4, v6) in SOCKET_CALLS {
            let name = format!("{prefix}sock{}_{call}", family.pick(4, 6));
            let kind = Kind::socket_address(family.pick(v4, v6));
            let program = Program::load(kind, kernel_name(&name), &object.code(section)?)?;
            self.links.push(program.attach_to_cgroup(cgroup)?);
        }
        Ok(())
    }
}

fn shared_settings(options: Options, pins: &Pins, family: Family) -> Result<Vec<Setting>> {
    let (is_oldest, is_recent) = (
        options.release == Release::Oldest,
        options.release >= Release::Current,
    );
    let switches = [
        ("IPV6", family == Family::V6),
        ("KEYS_HAVE_PROTOCOL", is_recent),
        ("METRICS_HAVE_LINES", is_recent),
        ("SETS_ERRNO", is_recent),
        ("IGNORES_EMPTY_SERVICES", is_oldest),
        ("POLICY_IS_HASHED", is_oldest),
        ("CODES_ARE_NEGATIVE", is_oldest),
        ("SERVICE_VALUE_IS_SHIFTED", options.unknown_layout.is_some()),
        ("SOCKETS_IN_PODS", options.balancer == Balancer::Sockets),
        ("REJECTS_BY_ICMP", options.balancer == Balancer::TcRejecting),
        ("HOST_ROUTING", options.host_routing),
        ("NOTIFIES_OF_DROPS", !options.without_drop_notifications),
    ];
    let maps: [(_, &Map); 10] = [
        ("SERVICES", &pins.services),
        ("BACKENDS", &pins.backends),
        ("REVERSE_NAT", &pins.reverse_nat),
        ("REVERSE_SOCKETS", &pins.reverse_sockets),
        ("ENDPOINTS", &pins.endpoints),
        ("IPCACHE", &pins.ipcache),
        ("POLICY_CALLS", &pins.policy_calls),
        ("TCP_CONNECTIONS", &pins.tcp_connections),
        ("OTHER_CONNECTIONS", &pins.other_connections),
        ("METRICS", &pins.metrics),
    ];
    let mut settings = vec![
        ("UPLINK", if_nametoindex(UPLINK)?.into()),
        ("HOST_COOKIE", network_cookie()?),
    ];
    settings.extend(switches.map(|(name, is_on)| (name, is_on.into())));
    settings.extend(maps.map(|(name, map)| (name, map.descriptor() as u64)));
    Ok(settings)
}

/// What a kernel before 6.6 says to tcx.
fn is_unsupported(error: &anyhow::Error) -> bool {
    (error.downcast_ref::<io::Error>())
        .is_some_and(|error| error.kind() == io::ErrorKind::InvalidInput)
}

/// The number by which programs know the calling thread's network namespace.
fn network_cookie() -> io::Result<u64> {
    const SO_NETNS_COOKIE: i32 = 71;
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    let (mut cookie, mut size) = (0u64, 8);
    let place = (&raw mut cookie).cast();
    // SAFETY: the kernel writes at most `size` bytes, which is what `cookie` holds.
    match unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            SO_NETNS_COOKIE,
            place,
            &mut size,
        )
    } {
        0 => Ok(cookie),
        _ => Err(io::Error::last_os_error()),
    }
}
