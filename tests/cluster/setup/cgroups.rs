//! The cgroups that hold the machines: the one thing that outlives a sandbox.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lab::machine::eventually;

const MOUNT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "nettrace-cluster-";

/// A directory in each hierarchy.
pub struct Cgroup(pub Vec<PathBuf>);

impl Cgroup {
    /// The cgroup of the test run with this process id. It may not exist yet.
    pub fn of_run(run: u32) -> Result<Self> {
        let parents = parents()?.into_iter();
        Ok(Self(
            parents
                .map(|it| it.join(format!("{PREFIX}{run}")))
                .collect(),
        ))
    }

    pub fn child(&self, name: &str) -> Self {
        Self(self.0.iter().map(|parent| parent.join(name)).collect())
    }

    pub fn create(&self) -> Result<()> {
        for directory in &self.0 {
            fs::create_dir(directory)
                .with_context(|| format!("creating {}", directory.display()))?;
            // A version 1 cpuset starts with no CPU and no memory.
            for file in ["cpuset.cpus", "cpuset.mems"] {
                if let (false, Ok(inherited)) =
                    (is_unified(), fs::read(directory.with_file_name(file)))
                {
                    fs::write(directory.join(file), inherited)?;
                }
            }
        }
        Ok(())
    }

    /// Lets its children use its controllers, which version 1 always does.
    pub fn delegate(&self) -> Result<()> {
        for directory in self.0.iter().filter(|_| is_unified()) {
            let controllers = fs::read_to_string(directory.join("cgroup.controllers"))?;
            for controller in controllers.split_whitespace() {
                fs::write(
                    directory.join("cgroup.subtree_control"),
                    format!("+{controller}"),
                )?;
            }
        }
        Ok(())
    }

    /// Where a process joins a machine that has started.
    pub fn for_daemons(&self) -> Self {
        self.child(if is_unified() { "system" } else { "." })
    }

    /// Moves a process to where daemons go: in version 2, kubelet needs the top to hold none.
    pub fn adopt(&self, pid: u32) -> Result<()> {
        for directory in self.for_daemons().0.iter().filter(|_| is_unified()) {
            fs::write(directory.join("cgroup.procs"), pid.to_string())?;
        }
        Ok(())
    }

    pub fn remove(&self) -> Result<()> {
        eventually("the cluster's cgroups are empty", || {
            self.0.iter().all(|it| remove_tree(it))
        })
    }
}

/// Removes what runs that were killed have left.
pub fn remove_leftovers() -> Result<()> {
    for parent in parents()? {
        for entry in fs::read_dir(parent)?.flatten() {
            let name = entry.file_name();
            let run = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
            if run.is_some_and(|run| !Path::new("/proc").join(run).exists()) {
                remove_tree(&entry.path());
            }
        }
    }
    Ok(())
}

fn is_unified() -> bool {
    Path::new(MOUNT).join("cgroup.controllers").exists()
}

/// Our own cgroups, so that their limits hold. In version 2 ours holds processes, so it can give no
/// controller to a child, and the root must do.
fn parents() -> Result<Vec<PathBuf>> {
    if is_unified() {
        return Ok(vec![MOUNT.into()]);
    }
    let own = fs::read_to_string("/proc/self/cgroup")?;
    let directories = own.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let hierarchy = match controllers.trim_start_matches("name=") {
            "" => "unified",
            named => named,
        };
        Some(
            Path::new(MOUNT)
                .join(hierarchy)
                .join(path.trim_start_matches('/')),
        )
    });
    Ok(directories.filter(|directory| directory.exists()).collect())
}

/// The kernel refuses to remove a cgroup that is in use.
fn remove_tree(directory: &Path) -> bool {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    for child in entries.map(|entry| entry.path()).filter(|it| it.is_dir()) {
        remove_tree(&child);
    }
    fs::remove_dir(directory).is_ok() || !directory.exists()
}
