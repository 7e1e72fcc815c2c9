//! Whose a network namespace is when no process is in it.
//!
//! CRI-O holds a pod's namespaces by mounts, with no `pause`, so a pod whose container has crashed
//! is empty. What the runtime told the CNI plugin still names it.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use tracer_model::text::Id;

use super::cni_cache::{Attachment, attachments};
use crate::host::Root;

/// Under it, CRI-O has a directory for each sandbox, by storage driver.
const CRI_O_STATE: &str = "/run/containers/storage";

pub struct Sandbox {
    pub pod_uid: Id,
    id: String,
}

/// Reads nothing until it is asked.
pub struct Sandboxes<'a> {
    root: &'a Root,
    by_file_name: OnceLock<BTreeMap<String, Sandbox>>,
}

impl<'a> Sandboxes<'a> {
    pub fn on(root: &'a Root) -> Self {
        Self {
            root,
            by_file_name: OnceLock::new(),
        }
    }

    /// `file_name` is the namespace's under `/run/netns`. It is random, so no stale result has it.
    pub fn named(&self, file_name: &str) -> Option<&Sandbox> {
        self.by_file_name.get_or_init(|| self.read()).get(file_name)
    }

    pub fn resolv_conf(&self, sandbox: &Sandbox) -> Option<String> {
        self.root.list(CRI_O_STATE).iter().find_map(|store| {
            let path = format!("{CRI_O_STATE}/{store}/{}/userdata/resolv.conf", sandbox.id);
            self.root.read(path).ok()
        })
    }

    fn read(&self) -> BTreeMap<String, Sandbox> {
        attachments(self.root).filter_map(sandbox_of).collect()
    }
}

fn sandbox_of(attachment: Attachment) -> Option<(String, Sandbox)> {
    let (file_name, uid) = (attachment.file_name()?.to_owned(), attachment.pod_uid()?);
    let (pod_uid, id) = (Id::from(uid), attachment.container_id);
    (is_an_id(&id) && is_an_id(&pod_uid)).then_some((file_name, Sandbox { pod_uid, id }))
}

fn is_an_id(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

#[cfg(test)]
mod tests {
    use super::sandbox_of;

    #[test]
    fn an_id_cannot_lead_out_of_the_runtimes_directory() {
        for (id, is_taken) in [("77aa", true), ("../..", false)] {
            let file = format!(
                r#"{{"containerId":"{id}","cniArgs":[["K8S_POD_UID","u1"]],"netns":"/run/netns/n"}}"#
            );
            assert_eq!(
                sandbox_of(serde_json::from_str(&file).unwrap()).is_some(),
                is_taken
            );
        }
    }
}
