//! Finds a process's cgroup, for when a socket in nettrace's own would fare differently.
//!
//! Joining one takes a process, which counts against the pod's limits for that instant. So it is
//! done only where a rule or a program makes it matter.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use socket2::{Domain, Type};

use crate::host::{Process, Root, on_a_thread};
use crate::platform;

const MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

pub fn if_it_matters(process: &Process, rules_tell_cgroups: bool) -> io::Result<Option<File>> {
    let own_pid = std::process::id();
    if path_of(process.pid) == path_of(own_pid) {
        return Ok(None);
    }
    // In a pod, only the node's first process sees the whole tree.
    on_a_thread(|| {
        let found = locate(&Root::at("/"), process.pid).or_else(|| {
            platform::enter_cgroup_namespace(File::open("/proc/1/ns/cgroup").ok()?).ok()?;
            locate(&Root::of_process(1), process.pid)
        });
        let Some((root, path)) = found else {
            return match rules_tell_cgroups {
                true => Err(io::Error::from_raw_os_error(libc::ENOENT)),
                false => Ok(None),
            };
        };
        let programs = |path: &Path| platform::cgroup_programs(&root.directory(path).ok()?).ok();
        let own = locate(&root, own_pid).and_then(|(_, own)| programs(&own));
        if !rules_tell_cgroups && programs(&path).unwrap_or_default() == own.unwrap_or_default() {
            return Ok(None);
        }
        // A process born into a frozen one would never end.
        if root.read(path.join("cgroup.events"))?.contains("frozen 1") {
            return Err(io::Error::from_raw_os_error(libc::EBUSY));
        }
        let cgroup = root.directory(&path)?;
        platform::socket_in_cgroup(&cgroup, None, (Domain::IPV4, Type::DGRAM, 0))?;
        Ok(Some(cgroup))
    })
}

/// In the second version's tree, as the calling thread's namespace names it.
fn path_of(pid: u32) -> Option<String> {
    let lines = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    let path = lines.lines().find_map(|line| line.strip_prefix("0::"))?;
    Some(path.to_owned())
}

/// The mount may show only a branch of the tree, so each ending of the path is tried, and the one
/// that lists the process is taken.
fn locate(root: &Root, pid: u32) -> Option<(Root, PathBuf)> {
    let path = path_of(pid)?;
    let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    let endings = (0..=parts.len()).map(|start| parts[start..].join("/"));
    let mut places = endings.flat_map(|ending| MOUNTS.map(|mount| Path::new(mount).join(&ending)));
    let place = places.find(|place| {
        let members = root.read(place.join("cgroup.procs")).unwrap_or_default();
        members.lines().any(|member| member.parse() == Ok(pid))
    })?;
    Some((root.clone(), place))
}
