//! What is read of a running Kubernetes component.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{SysconfVar, sysconf};

use super::flags::Flags;
use crate::node::files::Root;
use crate::node::process::Process;

#[derive(Clone)]
pub struct Program {
    pub flags: Flags,
    pub root: Root,
    /// Its working directory.
    pub directory: Option<PathBuf>,
    pub uptime: Option<Duration>,
    pub pod_uid: Option<String>,
}

impl Program {
    /// None if the process has ended.
    pub fn of(process: &Process) -> Option<Self> {
        let arguments = process.arguments();
        (!arguments.is_empty()).then(|| Self {
            flags: Flags::new(arguments),
            root: process.root(),
            directory: fs::read_link(format!("/proc/{}/cwd", process.pid)).ok(),
            uptime: uptime(process.pid),
            pod_uid: process.pod_uid(),
        })
    }

    /// The absolute path that a flag names.
    pub fn path_flag(&self, name: &str) -> Option<PathBuf> {
        let path = self.flags.get(name).filter(|path| !path.is_empty())?;
        let directory = self.directory.as_deref().unwrap_or(Path::new("/"));
        Some(directory.join(path))
    }
}

fn uptime(pid: u32) -> Option<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The name can hold spaces, so count from its end: `starttime` is the twentieth field after.
    let ticks = stat.rsplit_once(") ")?.1.split(' ').nth(19)?;
    let per_second = u32::try_from(sysconf(SysconfVar::CLK_TCK).ok()??).ok()?;
    let started = Duration::from_secs(ticks.parse().ok()?).checked_div(per_second)?;
    Some(crate::platform::since_boot().ok()?.saturating_sub(started))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_is_younger_than_its_parent() {
        let parent = std::os::unix::process::parent_id();
        let own = uptime(std::process::id()).unwrap();
        assert!(own <= uptime(parent).unwrap());
    }
}
