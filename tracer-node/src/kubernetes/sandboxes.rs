//! Whose a network namespace is when no process is in it.
//!
//! CRI-O holds a pod's namespaces by mounts, with no `pause`, so a pod whose container has crashed
//! is empty. What the runtime told the CNI plugin still names it.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use serde::Deserialize;
use tracer_model::text::Id;

use super::cni_cache::cni_result_directories;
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
    by_file_name: OnceCell<BTreeMap<String, Sandbox>>,
}

impl<'a> Sandboxes<'a> {
    pub fn on(root: &'a Root) -> Self {
        Self {
            root,
            by_file_name: OnceCell::new(),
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
        let mut sandboxes = BTreeMap::new();
        for directory in cni_result_directories(self.root) {
            let names = self.root.list(&directory).into_iter();
            let files = names.filter_map(|name| self.root.read_bytes(directory.join(name)).ok());
            sandboxes.extend(files.filter_map(|file| parse(&file)));
        }
        sandboxes
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attachment {
    container_id: String,
    cni_args: Vec<(String, String)>,
    /// Earlier releases of libcni leave it out.
    netns: Option<String>,
    result: Option<Outcome>,
}

#[derive(Deserialize)]
struct Outcome {
    #[serde(default)]
    interfaces: Vec<Interface>,
}

#[derive(Deserialize)]
struct Interface {
    sandbox: Option<String>,
}

fn parse(file: &[u8]) -> Option<(String, Sandbox)> {
    let attachment: Attachment = serde_json::from_slice(file).ok()?;
    let interfaces = attachment.result.into_iter().flat_map(|it| it.interfaces);
    let of_interfaces = interfaces.filter_map(|interface| interface.sandbox);
    let mut paths = attachment.netns.into_iter().chain(of_interfaces);
    let file_name = paths.find_map(|path| Some(path.rsplit_once("/netns/")?.1.to_owned()))?;
    let mut arguments = attachment.cni_args.into_iter();
    let (_, uid) = arguments.find(|(key, _)| key == "K8S_POD_UID")?;
    let id = attachment.container_id;
    (is_an_id(&id) && is_an_id(&uid)).then(|| {
        let pod_uid = uid.into();
        (file_name, Sandbox { pod_uid, id })
    })
}

fn is_an_id(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

#[cfg(test)]
mod tests {
    use super::parse;

    fn file_name(id: &str, rest: &str) -> Option<String> {
        let file = format!(r#"{{"containerId":"{id}","cniArgs":[["K8S_POD_UID","u1"]],{rest}}}"#);
        Some(parse(file.as_bytes())?.0)
    }

    #[test]
    fn without_its_own_field_the_namespace_is_that_of_an_interface() {
        let rest = r#""result":{"interfaces":[{"name":"veth1"},{"sandbox":"/var/run/netns/n"}]}"#;
        assert_eq!(file_name("77aa", rest).as_deref(), Some("n"));
    }

    #[test]
    fn passes_over_what_names_no_sandbox() {
        assert_eq!(file_name("77aa", r#""netns":"/proc/7/ns/net""#), None);
        assert_eq!(file_name("../..", r#""netns":"/run/netns/n""#), None);
        assert_eq!(file_name("77aa", r#""netns":["#), None);
    }
}
