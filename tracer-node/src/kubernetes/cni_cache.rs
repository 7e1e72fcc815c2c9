//! Where libcni keeps a file for each network that a pod is attached to.

use std::path::{Path, PathBuf};

use super::microk8s;
use crate::host::Root;

const STATE: &str = "/var/lib/cni";
/// Those of containerd and CRI-O; of cri-dockerd; and of Multus, for the plugins that it calls.
const RESULTS: [&str; 3] = ["results", "cache/results", "multus/results"];

/// The result caches that exist under the node's `root`, the runtime's before Multus's.
///
/// A result can hold its pod's annotations, and they can hold secrets: take single fields from it.
pub fn cni_result_directories(root: &Root) -> Vec<PathBuf> {
    let states = [STATE.to_owned(), microk8s::confined(STATE)];
    let in_each = |results| states.iter().map(move |it| Path::new(it).join(results));
    let directories = RESULTS.into_iter().flat_map(in_each);
    directories.filter(|path| root.exists(path)).collect()
}
