//! What is read of a running Kubernetes component.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tracer_model::text::Id;

use super::flags::Flags;
use crate::host::{Process, Root};

#[derive(Clone)]
pub struct Program {
    /// Its process's.
    pub name: String,
    pub flags: Flags,
    pub root: Root,
    /// Its working directory.
    pub directory: Option<PathBuf>,
    pub uptime: Option<Duration>,
    pub pod_uid: Option<Id>,
}

impl Program {
    /// None if the process has ended.
    pub fn of(process: &Process) -> Option<Self> {
        let arguments = process.arguments();
        (!arguments.is_empty()).then(|| Self {
            name: process.name.clone(),
            flags: Flags::new(arguments),
            root: process.root(),
            directory: fs::read_link(format!("/proc/{}/cwd", process.pid)).ok(),
            uptime: process.uptime(),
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
