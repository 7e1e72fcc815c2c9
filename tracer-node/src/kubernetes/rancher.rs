//! k3s and RKE2, which configure kubelet themselves; k3s also embeds it, and kube-proxy.
//!
//! Both erase their command lines, so their flags come from their files and service units.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::flags::Flags;
use super::program::Program;
use super::yaml;
use crate::host::Root;

/// Their files also hold the cluster's token: only these keys are kept.
const KEYS: [&str; 8] = [
    "cluster-cidr",
    "cluster-dns",
    "cluster-domain",
    "data-dir",
    "kube-proxy-arg",
    "kubelet-arg",
    "resolv-conf",
    "service-cidr",
];

pub struct Rancher {
    /// `k3s` or `rke2`.
    pub name: &'static str,
    daemon: Option<Program>,
    pub root: Root,
    pub flags: Flags,
    pub config_path: Option<PathBuf>,
    pub problems: Vec<(PathBuf, yaml::Problem)>,
}

impl Rancher {
    pub fn find(root: &Root, programs: &[Program]) -> Option<Self> {
        let names = ["k3s", "rke2"];
        let running = names.into_iter().find_map(|name| {
            let mut named = programs.iter().filter(|it| it.name.starts_with(name));
            named.find_map(|program| {
                // The erased line is one argument: `k3s server`.
                let flags = program.flags.split_at_spaces();
                let is_daemon = flags.has_word("server") || flags.has_word("agent");
                let daemon = Program {
                    flags,
                    ..program.clone()
                };
                is_daemon.then(|| Self::read(name, program.root.clone(), Some(daemon)))
            })
        });
        running.or_else(|| {
            let is_installed = |name: &&str| {
                root.exists(format!("/var/lib/rancher/{name}/agent"))
                    || root.exists(format!("/etc/rancher/{name}/config.yaml"))
            };
            let name = names.into_iter().find(is_installed)?;
            Some(Self::read(name, root.clone(), None))
        })
    }

    fn read(name: &'static str, root: Root, daemon: Option<Program>) -> Self {
        let command_line = daemon.as_ref().map(|daemon| daemon.flags.clone());
        let mut given = Flags::default();
        for service in [name, &format!("{name}-server"), &format!("{name}-agent")] {
            given = given.then(Flags::of_service(&root, service));
        }
        given = given.then(command_line.unwrap_or_default());

        let default = format!("/etc/rancher/{name}/config.yaml");
        let main = given.get("config").or(given.get("c")).unwrap_or(&default);
        let drop_ins = root.list(format!("{main}.d")).into_iter();
        let drop_ins = drop_ins
            .filter(|file| file.ends_with(".yaml") || file.ends_with(".yml"))
            .map(|file| PathBuf::from(format!("{main}.d/{file}")));
        let config_path = Some(PathBuf::from(main)).filter(|path| root.exists(path));

        let (mut words, mut problems) = (Vec::new(), Vec::new());
        for path in config_path.clone().into_iter().chain(drop_ins) {
            match yaml::read(&root, &path) {
                Ok(settings) => merge(&mut words, &settings),
                Err(problem) => problems.push((path, problem)),
            }
        }
        Self {
            name,
            daemon,
            root,
            flags: Flags::new(words).then(given),
            config_path,
            problems,
        }
    }

    pub fn is_running(&self) -> bool {
        self.daemon.is_some()
    }

    /// How long k3s's kubelet has run. It starts well after k3s, once its defaults are written.
    /// None if those are still an earlier run's.
    pub fn embedded_kubelet_uptime(&self) -> Option<Duration> {
        let uptime = self.running_k3s()?.uptime?;
        let since_written = self.root.age(self.kubelet_defaults());
        Some(since_written.unwrap_or(uptime)).filter(|age| *age <= uptime)
    }

    /// k3s's kube-proxy, if it has started one: a server can switch off those of its agents.
    pub fn embedded_kube_proxy(&self) -> Option<Program> {
        let ranges = self.flags.get("cluster-cidr");
        let ranges = ranges.map(|ranges| format!("--cluster-cidr={ranges}"));
        Some(Program {
            flags: Flags::new(Vec::from_iter(ranges)).then(self.passed_on("kube-proxy-arg")),
            ..self.running_k3s()?.clone()
        })
    }

    pub fn kubelet_flags(&self) -> Flags {
        self.passed_on("kubelet-arg")
    }

    /// The drop-in that it writes anew each time that it starts.
    pub fn kubelet_defaults(&self) -> PathBuf {
        let name = format!("00-{}-defaults.conf", self.name);
        self.kubelet_drop_ins().join(name)
    }

    /// Where releases since 1.32 write kubelet's settings.
    pub fn kubelet_drop_ins(&self) -> PathBuf {
        let default = format!("/var/lib/rancher/{}", self.name);
        let data = self.flags.get("data-dir").or(self.flags.get("d"));
        Path::new(data.unwrap_or(&default)).join("agent/etc/kubelet.conf.d")
    }

    fn running_k3s(&self) -> Option<&Program> {
        self.daemon.as_ref().filter(|_| self.name == "k3s")
    }

    /// The flags that `option` hands to a component unchanged.
    fn passed_on(&self, option: &str) -> Flags {
        let flag = |argument: &str| format!("--{}", argument.trim_start_matches('-'));
        Flags::new(self.flags.all(option).map(flag).collect())
    }
}

/// A key replaces what earlier files gave it, unless it ends in `+`.
fn merge(words: &mut Vec<String>, settings: &yaml::Settings) {
    for key in KEYS {
        let prefix = format!("--{key}=");
        if settings.contains_key(key) {
            words.retain(|word| !word.starts_with(&prefix));
        }
        let values = [settings.get(key), settings.get(&format!("{key}+"))];
        for mut items in values.into_iter().flatten().map(yaml::strings) {
            let joined = items.join(",");
            if !key.ends_with("-arg") {
                items = vec![&joined];
            }
            words.extend(items.iter().map(|item| format!("{prefix}{item}")));
        }
    }
}

#[cfg(test)]
mod tests {
    use ipnet::IpNet;

    use super::super::fixture::Files;
    use super::*;

    #[test]
    fn merges_files_and_lets_the_unit_win() {
        let files = Files::new();
        files.write(
            "/etc/rancher/k3s/config.yaml",
            "token: secret\nresolv-conf: /file\nkubelet-arg: [max-pods=9]\n\
             service-cidr: [10.43.0.0/16, 'fd00:43::/112']\n",
        );
        files.write(
            "/etc/rancher/k3s/config.yaml.d/1.yaml",
            "kubelet-arg+: --root-dir=/k\n",
        );
        files.write(
            "/etc/systemd/system/k3s.service",
            "ExecStart=/usr/local/bin/k3s \\\n    server \\\n\t'--resolv-conf' \\\n\t'/unit' \\\n\n",
        );
        let k3s = Rancher::find(&files.root, &[]).unwrap();
        assert_eq!(k3s.flags.get("resolv-conf"), Some("/unit"));
        assert_eq!(k3s.flags.get("token"), None);
        assert_eq!(k3s.flags.list::<IpNet>("service-cidr").len(), 2);
        assert_eq!(k3s.kubelet_flags().get("max-pods"), Some("9"));
        assert_eq!(k3s.kubelet_flags().get("root-dir"), Some("/k"));
    }
}
