//! The pods on a node, from the directories that kubelet keeps for them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tracer_model::node::{Kubelet, NetnsId};
use tracer_model::text::{HostName, Id};

use super::logs::ContainerLog;
use super::microk8s;
use crate::host::{Process, Root};

const LOGS: &str = "/var/log/pods";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodDirectory {
    pub namespace: String,
    pub name: String,
    pub uid: Id,
}

impl PodDirectory {
    fn parse(directory: &str) -> Option<Self> {
        let is_name = |part: &str| {
            let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
            !part.is_empty() && part.chars().all(allowed)
        };
        match directory.split('_').collect::<Vec<_>>()[..] {
            [namespace, name, uid] if [namespace, name, uid].into_iter().all(is_name) => {
                Some(Self {
                    namespace: namespace.to_owned(),
                    name: name.to_owned(),
                    uid: uid.into(),
                })
            }
            _ => None,
        }
    }

    pub(super) fn full_name(&self) -> HostName {
        format!("{}/{}", self.namespace, self.name).into()
    }
}

/// Every pod that has logs here. A deleted pod's logs outlast it by a minute or so.
pub fn pod_directories(root: &Root, kubelet: Option<&Kubelet>) -> Vec<PodDirectory> {
    let directories = log_directories(kubelet).into_iter();
    let names: BTreeSet<_> = directories.flat_map(|logs| root.list(logs)).collect();
    let pods = names.iter().filter_map(|name| PodDirectory::parse(name));
    pods.collect()
}

/// Containers from before `podLogsDir` was set go on writing to the usual place.
fn log_directories(kubelet: Option<&Kubelet>) -> Vec<String> {
    let configured = kubelet.and_then(|kubelet| kubelet.pod_logs_dir.clone());
    configured
        .map(|path| path.to_string())
        .into_iter()
        .chain([LOGS.to_owned(), microk8s::confined(LOGS)])
        .collect()
}

/// Where the node's files are: under PID 1's root if nettrace runs in a pod with `hostPID`.
pub fn node_root(node: NetnsId) -> Root {
    let init = Process::with_pid(1).filter(|init| init.netns == node);
    choose_root(Root::at("/"), init.map(|init| init.root()))
}

fn choose_root(own: Root, init: Option<Root>) -> Root {
    // A pod may have some of kubelet's directories mounted, without the files that they name.
    let is_a_nodes = |root: &Root| {
        let marks = [LOGS, "/var/lib/kubelet", "/var/lib/rancher", microk8s::DATA];
        marks.iter().any(|path| root.exists(path)) && !is_a_pods(root)
    };
    match init {
        Some(init) if !is_a_nodes(&own) && is_a_nodes(&init) => init,
        _ => own,
    }
}

pub fn is_a_pods(root: &Root) -> bool {
    let hosts = root.read("/etc/hosts").unwrap_or_default();
    hosts.starts_with("# Kubernetes-managed hosts file")
}

pub(super) struct Pods<'a> {
    root: &'a Root,
    state: PathBuf,
    logs: Vec<String>,
    /// Without those that kubelet has deleted.
    pub existing: Vec<PodDirectory>,
}

impl<'a> Pods<'a> {
    pub fn read(root: &'a Root, kubelet_directory: &Path, kubelet: Option<&Kubelet>) -> Self {
        let state = kubelet_directory.join("pods");
        let mut existing = pod_directories(root, kubelet);
        if root.exists(&state) {
            let uids = root.list(&state);
            existing.retain(|pod| uids.binary_search_by(|uid| (**uid).cmp(&pod.uid)).is_ok());
        }
        Self {
            root,
            state,
            logs: log_directories(kubelet),
            existing,
        }
    }

    pub fn log(&self, pod: &PodDirectory, container: &str) -> Option<ContainerLog<'a>> {
        let PodDirectory {
            namespace,
            name,
            uid,
        } = pod;
        self.logs.iter().find_map(|logs| {
            let directory = format!("{logs}/{namespace}_{name}_{uid}/{container}");
            ContainerLog::open(self.root, directory)
        })
    }

    /// The path of `file` in one of the pod's ConfigMap volumes.
    pub fn config_map_file(&self, pod: &PodDirectory, file: &str) -> Option<PathBuf> {
        let volumes = self.volumes(pod).join("kubernetes.io~configmap");
        let names = self.root.list(&volumes);
        let mut paths = names.iter().map(|name| volumes.join(name).join(file));
        paths.find(|path| self.root.exists(path))
    }

    /// An evicted or completed pod keeps its directory, but loses its volumes.
    pub fn has_lost_its_volumes(&self, pod: &PodDirectory) -> bool {
        let volumes = self.volumes(pod);
        let is_empty = |kind: &String| self.root.list(volumes.join(kind)).is_empty();
        let kinds = self.root.list(&volumes);
        !kinds.is_empty() && kinds.iter().all(is_empty)
    }

    pub fn root(&self) -> &'a Root {
        self.root
    }

    fn volumes(&self, pod: &PodDirectory) -> PathBuf {
        self.state.join(pod.uid.as_str()).join("volumes")
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::Files;
    use super::*;

    #[test]
    fn lists_pods_and_knows_the_deleted_ones() {
        let files = Files::new();
        for directory in [
            "default_web.a-1_u1",
            "default_gone_u2",
            "u3",
            "a_\x1b[2J_u4",
        ] {
            files.log(&format!("{directory}/c/0.log"), 0, "");
        }
        let names = |pods: &[PodDirectory]| pods.iter().map(PodDirectory::full_name).collect();
        let all: Vec<_> = names(&pod_directories(&files.root, None));
        assert_eq!(all, ["default/gone", "default/web.a-1"]);
        files.write("/var/lib/kubelet/pods/u1/etc-hosts", "");
        assert_eq!(names(&files.pods().existing), ["default/web.a-1"]);
    }

    #[test]
    fn finds_logs_where_kubelet_is_told_to_keep_them() {
        let files = Files::new();
        let config = "kind: KubeletConfiguration\npodLogsDir: /data/logs/\n";
        let line = "2026-12-25T08:03:05Z stdout F since the move\n";
        files
            .write("/var/lib/kubelet/config.yaml", config)
            .write("/data/logs/default_moved_u1/c/1.log", line)
            .log("default_moved_u1/c/0.log", 0, "before the move")
            .log("default_stayed_u2/c/0.log", 0, "never restarted");
        let (kubelet, state) = super::super::kubelet::read(&files.root, None, &None);
        let pods = Pods::read(&files.root, &state, kubelet.as_ref());
        let last_line = |pod| pods.log(pod, "c").unwrap().latest().remove(0).text;
        let lines: Vec<_> = pods.existing.iter().map(last_line).collect();
        assert_eq!(lines, ["since the move", "never restarted"]);
    }

    #[test]
    fn leaves_its_own_root_only_for_a_nodes() {
        let (own, init) = (Files::new(), Files::new());
        own.write("/own", "");
        let stays = || choose_root(own.root.clone(), Some(init.root.clone())).exists("/own");
        assert!(stays());
        init.write("/var/lib/kubelet/config.yaml", "");
        assert!(!stays());
        own.write("/var/lib/kubelet/config.yaml", "");
        assert!(stays());
        own.write(
            "/etc/hosts",
            "# Kubernetes-managed hosts file (host network).\n",
        );
        assert!(!stays());
    }
}
