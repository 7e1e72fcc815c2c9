//! Where k0s keeps kubelet's files, for when there is no kubelet to take them from.

use std::path::{Path, PathBuf};

use super::flags::Flags;
use crate::host::Root;

pub struct KubeletFiles {
    pub config: PathBuf,
    pub state_directory: PathBuf,
}

impl KubeletFiles {
    /// None on a controller that is no worker too.
    pub fn find(root: &Root) -> Option<Self> {
        let of_service = |name| Flags::of_service(root, name);
        let flags = of_service("k0scontroller").then(of_service("k0sworker"));
        let data = Path::new(flags.get("data-dir").unwrap_or("/var/lib/k0s"));
        // Earlier releases write the second.
        let configs = [
            "/run/k0s/kubelet/config.yaml".into(),
            data.join("kubelet-config.yaml"),
        ];
        let chosen = flags.get("kubelet-root-dir").map(PathBuf::from);
        Some(Self {
            config: configs.into_iter().find(|path| root.exists(path))?,
            state_directory: chosen.unwrap_or_else(|| data.join("kubelet")),
        })
    }
}
