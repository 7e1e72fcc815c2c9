//! Finds the node's pods and names them, with no container runtime or API server.
//!
//! Nodes can share a kernel, so a namespace counts only if it hangs off one of this node's links:
//! by a veth, a macvlan or an ipvlan. The far end of an uplink is a veth too. It is told apart by
//! the routes: a pod's way out leads here or this node has a way to it, and the node's way out does
//! not lead there.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use anyhow::Result;
use netlink_packet_core::{Emitable, Parseable};
use netlink_packet_route::nsid::{NsidAttribute, NsidMessage};
use tracer_model::node::{Link, Namespace, NetnsId, ResolvConf};
use tracer_model::text::{Id, Term};

use crate::host::{Netns, Process, Root, on_a_thread};
use crate::kubernetes::{PodDirectory, Sandboxes, is_a_pods};
use crate::platform;
use crate::platform::{Connection, abi, unless_short};

const NAMED_NAMESPACES: [&str; 4] = [
    "/run/netns",
    "/run/docker/netns",
    "/proc/1/root/run/netns",
    "/proc/1/root/run/docker/netns",
];

/// A namespace that might be a pod's.
pub struct Candidate<'a> {
    pub netns: Netns,
    /// Its name under `/run/netns`.
    file_name: Option<String>,
    processes: Vec<&'a Process>,
}

/// Fails rather than leave one out for want of open files.
pub fn candidates<'a>(
    processes: &'a [Process],
    extra: Option<&Netns>,
) -> Result<BTreeMap<NetnsId, Candidate<'a>>> {
    let mut found = BTreeMap::new();
    let mut add = |netns: Netns, file_name| {
        found.entry(netns.id).or_insert(Candidate {
            netns,
            file_name,
            processes: Vec::new(),
        });
    };
    // OpenShift can keep CRI-O's mounts from PID 1, and no process need be in its pods.
    let runtimes = processes.iter().filter(|process| process.name == "crio");
    let of_runtimes = runtimes.map(|crio| format!("/proc/{}/root/run/netns", crio.pid));
    let usual = NAMED_NAMESPACES.into_iter().map(str::to_owned);
    for directory in usual.chain(of_runtimes) {
        let files = unless_short(fs::read_dir(directory))?;
        for file in files.into_iter().flatten().flatten() {
            if let Some(netns) = unless_short(Netns::open(&file.path()))? {
                add(netns, file.file_name().into_string().ok());
            }
        }
    }
    if let Some(netns) = extra {
        add(netns.clone(), None);
    }
    for process in processes {
        if !found.contains_key(&process.netns)
            && let Some(netns) = unless_short(Netns::open(&PathBuf::from(format!(
                "/proc/{}/ns/net",
                process.pid
            ))))?
        {
            found.insert(
                netns.id,
                Candidate {
                    netns,
                    file_name: None,
                    processes: Vec::new(),
                },
            );
        }
        if let Some(candidate) = found.get_mut(&process.netns) {
            candidate.processes.push(process);
        }
    }
    Ok(found)
}

/// What keeps this process from other processes' namespaces, if anything is seen to.
pub fn obstacle() -> Option<&'static str> {
    match fs::metadata("/proc/1/ns/net") {
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            Some("nettrace may not open other processes' namespaces, which takes CAP_SYS_PTRACE.")
        }
        _ => is_a_pods(&Root::of_process(1)).then_some("In a pod, nettrace needs hostPID."),
    }
}

/// The number by which the connection's namespace knows `netns`, if it does.
pub fn local_number(route: &Connection, netns: &Netns) -> Option<i32> {
    let mut request = NsidMessage::default();
    request
        .attributes
        .push(NsidAttribute::Fd(netns.as_fd().as_raw_fd() as u32));
    let mut bytes = vec![0; request.buffer_len()];
    request.emit(&mut bytes);
    let answer = route.request(abi::RTM_GETNSID, &bytes).ok()?.pop()?;
    NsidMessage::parse(&answer.payload[..])
        .ok()?
        .attributes
        .iter()
        .find_map(|attribute| match *attribute {
            NsidAttribute::Id(number) if number >= 0 => Some(number),
            _ => None,
        })
}

pub fn links_that_may_lead_to_pods(host: &Namespace) -> impl Iterator<Item = &Link> {
    let uplinks = Vec::from_iter(host.uplinks());
    host.links.iter().filter(move |link| {
        matches!(&*link.kind, "veth" | "netkit")
            && link.peer_namespace.is_some()
            && !uplinks.contains(&link.index)
    })
}

/// Whether `far`, at the other end of `link`, depends on it as a pod does.
pub fn is_pod(far: &Namespace, host: &Namespace, link: &Link) -> bool {
    let Some(end) = link.peer.and_then(|index| far.link(index)) else {
        return false;
    };
    let ways_out: Vec<_> = far.uplinks().collect();
    // A second interface may have taken its default route.
    let is_wired_as_one = || match host.bridge_of(link.index) {
        Some(bridge) => !host.uplinks().any(|uplink| uplink == bridge.index),
        None => host.main_routes().any(|route| {
            route.devices == [link.index]
                && (end.addresses.iter()).any(|own| route.destination == own.addr().into())
        }),
    };
    ways_out.contains(&end.index)
        || (end.master.is_none() && (ways_out.is_empty() || is_wired_as_one()))
}

/// Marks the links of `far`, the calling thread's namespace, that hang off one of the node's.
pub fn find_parents(far: &mut Namespace, route: &Connection, node: &Netns) {
    let is_stacked = |link: &&mut Link| {
        matches!(&*link.kind, "macvlan" | "ipvlan") && link.peer_namespace.is_some()
    };
    for link in far.links.iter_mut().filter(is_stacked) {
        link.parent = link
            .peer
            .filter(|_| link.peer_namespace == local_number(route, node));
    }
}

impl Candidate<'_> {
    /// Returns the text of its resolv.conf.
    pub fn describe(
        &self,
        pod: &mut Namespace,
        directories: &HashMap<&Id, &PodDirectory>,
        sandboxes: &Sandboxes,
        node_name: &str,
    ) -> Option<String> {
        // The sandbox's own process may have no files but itself.
        let mut processes = self.processes.clone();
        processes.sort_by_key(|process| process.is_sandbox());
        let of_ip_netns = || {
            Root::at("/")
                .read(
                    Path::new("/etc/netns")
                        .join(self.file_name.as_ref()?)
                        .join("resolv.conf"),
                )
                .ok()
        };
        let of_process = || {
            processes
                .iter()
                .find_map(|process| process.root().read("/etc/resolv.conf").ok())
        };
        let vacant = self.file_name.as_ref().filter(|_| processes.is_empty());
        let vacant = vacant.and_then(|file_name| sandboxes.named(file_name));
        let resolv_conf = of_ip_netns()
            .or_else(of_process)
            .or_else(|| sandboxes.resolv_conf(vacant?));
        pod.resolv_conf = resolv_conf.as_deref().map(ResolvConf::parse);
        pod.pod_uid = processes
            .iter()
            .find_map(|process| process.pod_uid())
            .or_else(|| Some(vacant?.pod_uid.clone()));
        pod.sandbox = self.sandbox(pod).map(Term::from);

        let directory = pod.pod_uid.as_ref().and_then(|uid| directories.get(uid));
        let by_hostname = || {
            let hostname =
                hostname_of(processes.first()?).filter(|hostname| hostname != node_name)?;
            let namespace = pod.resolv_conf.as_ref().and_then(ResolvConf::pod_namespace);
            Some(namespace.map_or(hostname.clone(), |namespace| {
                format!("{namespace}/{hostname}")
            }))
        };
        pod.name = directory
            .map(|directory| format!("{}/{}", directory.namespace, directory.name))
            .or_else(by_hostname)
            .or_else(|| self.file_name.clone())
            .unwrap_or_else(|| format!("netns {}", pod.id))
            .into();
        resolv_conf
    }

    fn sandbox(&self, pod: &Namespace) -> Option<&'static str> {
        let runs = |prefixes: &[&str]| {
            self.processes.iter().any(|process| {
                prefixes
                    .iter()
                    .any(|prefix| process.name.starts_with(prefix))
            })
        };
        // Both Kata and KubeVirt hand the pod's link to a virtual machine through a tap device.
        let has_tap = pod
            .links
            .iter()
            .any(|link| link.kind == "tun" && link.name.starts_with("tap"));
        let is_gvisor = |process: &&Process| {
            process
                .arguments()
                .first()
                .is_some_and(|name| name.starts_with("runsc"))
        };
        if has_tap || runs(&["qemu-", "cloud-hyperviso", "firecracker"]) {
            Some("a virtual machine (Kata or KubeVirt)")
        } else if runs(&["runsc"])
            || self
                .processes
                .iter()
                .filter(|one| one.name == "exe")
                .any(is_gvisor)
        {
            Some("gVisor")
        } else {
            None
        }
    }
}

fn hostname_of(process: &Process) -> Option<String> {
    let read = || {
        platform::enter_hostname_namespace(File::open(format!("/proc/{}/ns/uts", process.pid))?)?;
        Ok(nix::unistd::gethostname()?)
    };
    on_a_thread(read).ok()?.into_string().ok()
}
