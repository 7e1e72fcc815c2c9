//! The processes that nettrace can see. Their environments are never read.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use nix::unistd::{SysconfVar, sysconf};
use tracer_model::node::NetnsId;
use tracer_model::text::Id;

use super::files::{Root, read_at_most};
use crate::platform::User;

/// A process decides how long its command line and its lists of mappings and mounts are.
const MAX_FILE_LEN: u64 = 32 << 20;

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: u32,
    /// The kernel's name for it: at most 15 bytes.
    pub name: String,
    pub netns: NetnsId,
}

impl Process {
    /// Every visible process, by ascending id.
    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let mut processes: Vec<_> = pids.filter_map(Self::with_pid).collect();
        processes.sort_by_key(|process| process.pid);
        processes
    }

    pub fn with_pid(pid: u32) -> Option<Self> {
        let netns = fs::metadata(format!("/proc/{pid}/ns/net")).ok()?.ino() as NetnsId;
        let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
        Some(Self {
            pid,
            name: String::from_utf8_lossy(&name).trim_end().to_owned(),
            netns,
        })
    }

    pub fn root(&self) -> Root {
        Root::of_process(self.pid)
    }

    /// One of its files in `/proc`. The names in them can be any bytes.
    pub fn read(&self, file: &str) -> Option<String> {
        let file = fs::File::open(format!("/proc/{}/{file}", self.pid)).ok()?;
        Some(String::from_utf8_lossy(&read_at_most(file, MAX_FILE_LEN).ok()?).into_owned())
    }

    /// The command line. It can hold secrets: take single flags from it, and never store it.
    pub fn arguments(&self) -> Vec<String> {
        let line = self.read("cmdline").unwrap_or_default();
        line.split_terminator('\0').map(str::to_owned).collect()
    }

    /// Whether it only holds a pod's namespaces, and runs none of its programs.
    pub fn is_sandbox(&self) -> bool {
        // OpenShift's is `/usr/bin/pod`, a name that an application might have too.
        self.name == "pause" || (self.name == "pod" && self.arguments() == ["/usr/bin/pod"])
    }

    /// With whether it may read any file, whoever it is.
    pub fn user(&self) -> Option<(User, bool)> {
        user_in(&self.read("status")?)
    }

    /// The inode numbers of its open sockets.
    pub fn sockets(&self) -> impl Iterator<Item = u32> + use<> {
        let files = fs::read_dir(format!("/proc/{}/fd", self.pid));
        files.into_iter().flatten().flatten().filter_map(|file| {
            let target = fs::read_link(file.path()).ok()?;
            let number = target.to_str()?.strip_prefix("socket:[")?;
            number.strip_suffix(']')?.parse().ok()
        })
    }

    pub fn uptime(&self) -> Option<Duration> {
        let stat = self.read("stat")?;
        let per_second = u32::try_from(sysconf(SysconfVar::CLK_TCK).ok()??).ok()?;
        let started = Duration::from_secs(start_in(&stat)?).checked_div(per_second)?;
        Some(crate::platform::since_boot().ok()?.saturating_sub(started))
    }

    /// The UID of the pod that it runs in, from the directories that kubelet made for it.
    pub fn pod_uid(&self) -> Option<Id> {
        let from_mounts = || self.read("mountinfo")?.lines().find_map(uid_in_hosts_mount);
        self.read("cgroup")
            .and_then(|cgroups| uid_in_cgroups(&cgroups))
            .or_else(from_mounts)
            .map(Id::from)
    }
}

/// In clock ticks since boot.
pub(super) fn start_in(stat: &str) -> Option<u64> {
    // The name can hold spaces, so count from its end: `starttime` is the twentieth field after.
    stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()
}

pub(super) fn user_in(status: &str) -> Option<(User, bool)> {
    /// CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH.
    const READS_ANYTHING: u64 = 0b110;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
    let ids = |name| Some(field(name)?.split_whitespace().flat_map(str::parse::<u32>));
    // The last of the four is the filesystem's, which is what a socket gets.
    let user = User {
        uid: ids("Uid:")?.next_back()?,
        gid: ids("Gid:")?.next_back()?,
        groups: ids("Groups:")?.collect(),
    };
    let capabilities = u64::from_str_radix(field("CapEff:")?.trim(), 16).ok()?;
    Some((user, capabilities & READS_ANYTHING != 0))
}

/// The cgroupfs driver writes `pod<uid>`; the systemd driver writes the dashes as underscores.
pub(super) fn uid_in_cgroups(cgroups: &str) -> Option<String> {
    // CRI-O's monitor is charged to the pod, but has the node's files, network and user.
    if cgroups.contains("/crio-conmon-") {
        return None;
    }
    cgroups.rsplit("pod").find_map(|rest| {
        let uid = rest
            .split(|c: char| !c.is_ascii_hexdigit() && c != '-' && c != '_')
            .next()?;
        // A static pod's UID is a bare 32-digit hash.
        matches!(uid.len(), 32 | 36).then(|| uid.replace('_', "-"))
    })
}

pub(super) fn uid_in_hosts_mount(line: &str) -> Option<String> {
    let mut fields = line.split(' ').skip(3);
    let directory = fields.next()?.strip_suffix("/etc-hosts")?;
    (fields.next()? == "/etc/hosts").then(|| directory.rsplit('/').next().map(str::to_owned))?
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0b9f7c1e-52aa-4d0c-9a55-3c1f0e6d7b21";

    #[test]
    fn finds_the_pod_under_either_cgroup_driver() {
        let cgroupfs = format!("4:memory:/kubepods/burstable/pod{UID}/77aa\n");
        let systemd = format!(
            "0::/kubepods.slice/kubepods-besteffort-pod{}.slice/cri-containerd-77aa.scope\n",
            UID.replace('-', "_")
        );
        assert_eq!(uid_in_cgroups(&cgroupfs).as_deref(), Some(UID));
        assert_eq!(uid_in_cgroups(&systemd).as_deref(), Some(UID));
        assert_eq!(uid_in_cgroups("0::/system.slice/podman.service\n"), None);
    }

    /// `cri-o/cri-o internal/config/cgmgr/systemd_linux.go@006205f3a717`
    #[test]
    fn under_cri_o_a_container_is_in_its_pod_and_its_monitor_is_not() {
        let uid_in = |scope| {
            let pod = format!("kubepods-burstable-pod{}.slice", UID.replace('-', "_"));
            uid_in_cgroups(&format!(
                "0::/kubepods.slice/kubepods-burstable.slice/{pod}/{scope}\n"
            ))
        };
        assert_eq!(uid_in("crio-77aa.scope").as_deref(), Some(UID));
        assert_eq!(uid_in("crio-77aa.scope/container").as_deref(), Some(UID));
        assert_eq!(uid_in("crio-conmon-77aa.scope"), None);
    }

    #[test]
    fn a_child_is_younger_than_its_parent() {
        let uptime = |pid| {
            let process = Process {
                pid,
                name: String::new(),
                netns: 0,
            };
            process.uptime().unwrap()
        };
        let own = uptime(std::process::id());
        assert!(own <= uptime(std::os::unix::process::parent_id()));
    }

    #[test]
    fn finds_the_pod_from_its_hosts_file() {
        let line = format!("91 80 8:1 /var/lib/kubelet/pods/{UID}/etc-hosts /etc/hosts rw - ext4");
        assert_eq!(uid_in_hosts_mount(&line).as_deref(), Some(UID));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_name_that_is_not_utf_8_hides_no_user() {
        fs::write("/proc/thread-self/comm", b"cut \xc3").unwrap();
        let thread = Process::with_pid(nix::unistd::gettid().as_raw() as u32).unwrap();
        assert_eq!(
            thread.user().unwrap().0.uid,
            nix::unistd::geteuid().as_raw()
        );
        assert!(thread.uptime().is_some());
    }
}
