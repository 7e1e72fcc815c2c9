//! MicroK8s, whose `kubelite` runs all components in one process, each with a file of arguments.

use super::flags::Flags;
use super::program::Program;
use crate::host::Root;

pub const DATA: &str = "/var/snap/microk8s/current";
const COMMON: &str = "/var/snap/microk8s/common";

/// What snapd puts in kubelite's environment.
const VARIABLES: [(&str, &str); 3] = [
    ("SNAP_COMMON", COMMON),
    ("SNAP_DATA", DATA),
    ("SNAP", "/snap/microk8s/current"),
];

/// A component, as if it were a process of its own. None if kubelite does not run it, or its
/// arguments cannot be read: its defaults would then pass for its settings.
pub fn component(kubelite: &Program, name: &str) -> Option<Program> {
    let is_worker = kubelite.flags.get("start-control-plane") == Some("false");
    let flag = match name {
        "kubelet" => "kubelet-args-file",
        "kube-proxy" => "proxy-args-file",
        "kube-apiserver" if !is_worker => "apiserver-args-file",
        _ => return None,
    };
    let usual = || format!("{DATA}/args/{name}").into();
    let path = kubelite.path_flag(flag).unwrap_or_else(usual);
    Some(Program {
        flags: parse(&kubelite.root.read(path).ok()?),
        ..kubelite.clone()
    })
}

/// kubelet as a stopped kubelite would start it.
pub fn installed_kubelet(root: &Root) -> Option<Program> {
    let kubelite = Program {
        name: "kubelite".to_owned(),
        flags: Flags::default(),
        root: root.clone(),
        directory: None,
        uptime: None,
        pod_uid: None,
    };
    component(&kubelite, "kubelet")
}

/// Where the node has the directory that a strictly confined MicroK8s sees at `path`.
pub fn confined(path: &str) -> String {
    format!("{COMMON}{path}")
}

/// No shell reads these files: quotes are dropped, and group nothing.
fn parse(arguments: &str) -> Flags {
    let lines = arguments.lines().map(str::trim);
    let lines = lines.filter(|line| !line.starts_with('#'));
    let words = lines.flat_map(str::split_whitespace);
    Flags::new(words.map(expand).collect())
}

fn expand(word: &str) -> String {
    let mut word = word.replace(['"', '\''], "");
    for (name, value) in VARIABLES {
        word = word.replace(&format!("${{{name}}}"), value);
        word = word.replace(&format!("${name}/"), &format!("{value}/"));
    }
    word
}

#[cfg(test)]
#[test]
fn expands_only_the_snaps_own_directories() {
    let flags = parse("--a \"$SNAP_DATA/a\"\n # --a=old\n--b='${SNAP}/b' --c=$SNAP_USER_DATA/c\n");
    assert_eq!(flags.get("a"), Some("/var/snap/microk8s/current/a"));
    assert_eq!(flags.get("b"), Some("/snap/microk8s/current/b"));
    assert_eq!(flags.get("c"), Some("$SNAP_USER_DATA/c"));
}
