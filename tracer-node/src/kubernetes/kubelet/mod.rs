//! kubelet's DNS settings, whether or not it runs.

mod settings;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};

use tracer_model::node::{HandedResolvConf, Kubelet, ResolvConf};
use tracer_model::text::{FilePath, Text, text};

use self::settings::{ResolvConfSetting, Settings};
use super::flags::Flags;
use super::k0s::KubeletFiles;
use super::microk8s;
use super::pods::is_a_pods;
use super::program::Program;
use super::rancher::Rancher;
use crate::host::Root;

const STATE_DIRECTORY: &str = "/var/lib/kubelet";

/// kubeadm's, kops's and Talos's. Elsewhere, `/etc/kubernetes/kubelet.conf` is a kubeconfig.
const USUAL_CONFIGS: [&str; 3] = [
    "/var/lib/kubelet/config.yaml",
    "/var/lib/kubelet/kubelet.conf",
    "/etc/kubernetes/kubelet.yaml",
];

/// In the order in which kubeadm's unit passes them. kops writes the last one.
const FLAG_FILES: [&str; 3] = [
    "/var/lib/kubelet/kubeadm-flags.env",
    "/etc/default/kubelet",
    "/etc/sysconfig/kubelet",
];

/// Also gives the directory in which kubelet keeps its pods' state.
pub(super) fn read(
    root: &Root,
    program: Option<Program>,
    rancher: &Option<Rancher>,
) -> (Option<Kubelet>, PathBuf) {
    let found = match (&program, rancher) {
        (Some(program), _) => Some((of_program(program), &program.root, true)),
        (None, Some(rancher)) if rancher.is_running() => {
            // RKE2's kubelet is a process of its own, and there is none.
            Some((of_rancher(rancher), &rancher.root, rancher.name == "k3s"))
        }
        (None, _) => of_stopped(root, rancher.as_ref()).map(|settings| (settings, root, false)),
    };
    let Some((mut settings, root, running)) = found else {
        return (None, STATE_DIRECTORY.into());
    };
    // From inside a pod, neither a kubelet process nor the node's other files can be seen.
    if !running && is_a_pods(root) {
        settings.resolv_conf = ResolvConfSetting::Unknown;
    }
    let resolv_conf = settings
        .resolv_conf
        .file()
        .map(|(path, set_by)| read_resolv_conf(root, path, set_by, &mut settings.problems));
    let kubelet = Kubelet {
        running,
        config_path: settings.config_path.map(|path| path.as_path().into()),
        cluster_dns: settings.cluster_dns,
        cluster_domain: settings.cluster_domain,
        resolv_conf,
        pod_logs_dir: settings.pod_logs_dir,
        problems: settings.problems,
        flaw: settings.flaw,
    };
    let directory = settings.state_directory;
    (Some(kubelet), directory.unwrap_or(STATE_DIRECTORY.into()))
}

fn of_program(program: &Program) -> Settings {
    let mut settings = Settings::new(program.uptime);
    if let Some(path) = program.path_flag("config") {
        settings.apply_config(&program.root, &path);
    }
    if let Some(directory) = program.path_flag("config-dir") {
        settings.apply_drop_ins(&program.root, &directory);
    }
    settings.apply_flags(&program.flags, program.directory.as_deref());
    settings
}

fn of_stopped(root: &Root, rancher: Option<&Rancher>) -> Option<Settings> {
    let files = FLAG_FILES.iter().map(|path| Flags::in_file(root, path));
    let flags = files.fold(Flags::of_service(root, "kubelet"), Flags::then);
    // A kubelet that is installed but has joined no cluster names a config that is not there.
    let candidates = flags.get("config").into_iter().chain(USUAL_CONFIGS);
    let config = candidates.into_iter().find(|path| root.exists(path));
    let has_dns_flags = flags.get("cluster-dns").or(flags.get("resolv-conf"));
    let of_distribution = (rancher.map(of_rancher))
        .or_else(|| Some(of_program(&microk8s::installed_kubelet(root)?)))
        .or_else(|| of_stopped_k0s(root));
    if config.is_none() && has_dns_flags.is_none() {
        return of_distribution;
    }

    let mut settings = Settings::new(None);
    match config {
        Some(path) => settings.apply_config(root, Path::new(path)),
        None => settings.resolv_conf = ResolvConfSetting::Unknown,
    }
    if let Some(directory) = flags.get("config-dir").filter(|path| !path.is_empty()) {
        settings.apply_drop_ins(root, Path::new(directory));
    }
    settings.apply_flags(&flags, None);
    // One of two installations is a leftover, and nothing says which.
    if of_distribution.is_some() {
        settings.resolv_conf = ResolvConfSetting::Unknown;
    }
    Some(settings)
}

fn of_stopped_k0s(root: &Root) -> Option<Settings> {
    let files = KubeletFiles::find(root)?;
    let mut settings = Settings::new(None);
    settings.apply_config(root, &files.config);
    settings.state_directory = Some(files.state_directory);
    // k0s writes the file anew each time that it starts, and picks a resolv.conf again.
    settings.resolv_conf = ResolvConfSetting::Unknown;
    settings.flaw = None;
    Some(settings)
}

fn of_rancher(rancher: &Rancher) -> Settings {
    let mut settings = Settings::new(rancher.embedded_kubelet_uptime());
    settings.config_path.clone_from(&rancher.config_path);
    // With no flag, it picks the first usable file each time that it starts, or writes its own.
    settings.resolv_conf = ResolvConfSetting::Unknown;
    settings.apply_flags(&rancher.flags, None);
    if let ResolvConfSetting::File { set_by, .. } = &mut settings.resolv_conf {
        *set_by = text!("{}'s resolv-conf option", rancher.name);
    }
    for path in settings::drop_ins(&rancher.root, &rancher.kubelet_drop_ins()) {
        let before = settings.resolv_conf.clone();
        settings.apply_file(&rancher.root, &path, None);
        if path == rancher.kubelet_defaults() && !rancher.is_running() {
            settings.resolv_conf = before;
        }
    }
    settings.apply_flags(&rancher.kubelet_flags(), None);
    for (path, problem) in &rancher.problems {
        settings.fail_to_read(&rancher.root, path, problem);
    }
    settings
}

fn read_resolv_conf(
    root: &Root,
    path: &Path,
    set_by: Text,
    problems: &mut Vec<Text>,
) -> HandedResolvConf {
    let text = root.read(path);
    // A process's root vanishes with it, which says nothing about the file.
    let is_missing =
        |error: &io::Error| error.kind() == io::ErrorKind::NotFound && root.exists("/");
    let exists = !text.as_ref().is_err_and(is_missing);
    let text = match text {
        Ok(text) => Some(text),
        Err(_) if path == Path::new("/dev/null") => Some(String::new()),
        Err(error) if exists => {
            problems.push(text!("{} could not be read: {error}", FilePath::from(path)));
            None
        }
        Err(_) => None,
    };
    HandedResolvConf {
        path: path.into(),
        set_by,
        exists,
        contents: text.as_deref().map(ResolvConf::parse_as_kubelet),
    }
}
