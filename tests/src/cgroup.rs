//! A cgroup of the lab's own, to attach socket programs to without touching any other process.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::sched::{CloneFlags, unshare};

use crate::cluster::Lab;
use crate::host::on_a_thread;
use crate::sandbox::mount_new;

const PARENT: &str = "/run/cgroup";
const APART: &str = "pod";

/// No namespace takes a cgroup with it, so this one is removed when dropped.
pub struct Cgroup {
    directory: PathBuf,
    members: [u32; 2],
}

impl Cgroup {
    /// Moves the client pod and this process, and so whatever it starts, into a new cgroup. The
    /// node sees that as its root cgroup.
    pub fn around(lab: &Lab) -> Result<Self> {
        fs::create_dir(PARENT)?;
        on_a_thread(|| mount_own_cgroup(PARENT))?;
        let directory = Path::new(PARENT).join(format!("nettrace-lab-{:x}", fastrand::u64(..)));
        fs::create_dir(&directory)?;
        let cgroup = Self {
            directory,
            members: [std::process::id(), lab.client.pid],
        };
        cgroup.move_members_to(&cgroup.directory)?;
        lab.node.enter(|| mount_own_cgroup("/sys/fs/cgroup"))?;
        Ok(cgroup)
    }

    pub fn open(&self) -> Result<File> {
        Ok(File::open(&self.directory)?)
    }

    /// Moves one member into a cgroup of its own below. Returns that, and its list of members as
    /// the node sees it.
    pub fn set_apart(&self, pid: u32) -> Result<(File, String)> {
        let directory = self.directory.join(APART);
        fs::create_dir(&directory)?;
        fs::write(directory.join("cgroup.procs"), pid.to_string())?;
        Ok((
            File::open(directory)?,
            format!("/sys/fs/cgroup/{APART}/cgroup.procs"),
        ))
    }

    fn move_members_to(&self, directory: &Path) -> Result<()> {
        let join = |pid: &u32| fs::write(directory.join("cgroup.procs"), pid.to_string());
        Ok(self.members.iter().try_for_each(join)?)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let emptied = self.move_members_to(Path::new(PARENT));
        let _ = fs::remove_dir(self.directory.join(APART));
        if let Err(error) = emptied.and_then(|()| Ok(fs::remove_dir(&self.directory)?)) {
            eprintln!("{} is left behind: {error}", self.directory.display());
        }
    }
}

/// In a cgroup namespace, the mount shows only this process's cgroup, and cannot change the
/// options of the machine's hierarchy.
fn mount_own_cgroup(target: &str) -> Result<()> {
    unshare(CloneFlags::CLONE_NEWCGROUP)?;
    mount_new("cgroup2", target)
}
