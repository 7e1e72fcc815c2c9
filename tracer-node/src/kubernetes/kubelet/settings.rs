//! kubelet's settings, built in its own order: defaults, the file, drop-ins, then flags.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use tracer_model::node::Flaw;
use tracer_model::text::{DnsName, FilePath, Quote, Text, text};

use super::super::flags::{Flags, comma_separated};
use super::super::yaml;
use crate::host::Root;

const MAX_DROP_INS: usize = 256;
const MAX_DROP_IN_DEPTH: u8 = 3;
/// A kubelet this young may be about to give up on its configuration.
const START_UP: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub enum ResolvConfSetting {
    Default,
    File { path: PathBuf, set_by: Text },
    Nothing,
    Unknown,
}

impl ResolvConfSetting {
    /// `base` is what a relative path starts from, if that is known.
    fn new(value: &str, base: Option<&Path>, set_by: Text) -> Self {
        let path = base.unwrap_or(Path::new("")).join(value);
        match value {
            "" => Self::Nothing,
            _ if path.is_relative() => Self::Unknown,
            _ => Self::File { path, set_by },
        }
    }

    pub fn file(&self) -> Option<(&Path, Text)> {
        match self {
            Self::Default => Some((Path::new("/etc/resolv.conf"), text!("kubelet's default"))),
            Self::File { path, set_by } => Some((path, set_by.clone())),
            Self::Nothing | Self::Unknown => None,
        }
    }
}

pub struct Settings {
    pub config_path: Option<PathBuf>,
    pub cluster_dns: Vec<IpAddr>,
    pub cluster_domain: Option<DnsName>,
    pub resolv_conf: ResolvConfSetting,
    pub state_directory: Option<PathBuf>,
    pub pod_logs_dir: Option<FilePath>,
    pub problems: Vec<Text>,
    pub flaw: Option<Flaw>,
    uptime: Option<Duration>,
}

impl Settings {
    pub fn new(uptime: Option<Duration>) -> Self {
        Self {
            config_path: None,
            cluster_dns: Vec::new(),
            cluster_domain: None,
            resolv_conf: ResolvConfSetting::Default,
            state_directory: None,
            pod_logs_dir: None,
            problems: Vec::new(),
            flaw: None,
            uptime,
        }
    }

    pub fn apply_config(&mut self, root: &Root, path: &Path) {
        self.config_path = Some(path.to_owned());
        self.apply_file(root, path, path.parent());
    }

    pub fn apply_drop_ins(&mut self, root: &Root, directory: &Path) {
        for path in drop_ins(root, directory) {
            self.apply_file(root, &path, None);
        }
    }

    pub fn apply_file(&mut self, root: &Root, path: &Path, base: Option<&Path>) {
        let file = match yaml::read(root, path) {
            Ok(file) => file,
            Err(problem) => return self.fail_to_read(root, path, &problem),
        };
        let name = FilePath::from(path);
        let is_main = self.config_path.as_deref() == Some(path);
        let kind = file.get("kind").and_then(Value::as_str);
        if is_main && kind != Some("KubeletConfiguration") {
            let problem = text!("{name} lacks the line `kind: KubeletConfiguration`");
            // One of the usual names is also given to kubeconfigs.
            if kind != Some("Config") {
                self.note_flaw(root, path, &problem);
            }
            return self.give_up(problem);
        }
        if let Some(value) = file.get("clusterDNS") {
            if !value.is_array() && !value.is_null() {
                self.note_flaw(root, path, &text!("clusterDNS in {name} is not a list"));
            }
            self.set_cluster_dns(&yaml::strings(value), &text!("clusterDNS in {name}"));
        }
        if let Some(value) = file.get("clusterDomain") {
            self.set_cluster_domain(value.as_str().unwrap_or_default());
        }
        if let Some(value) = file.get("podLogsDir") {
            self.pod_logs_dir = value.as_str().filter(|it| !it.is_empty()).map(Into::into);
        }
        match file.get("resolvConf") {
            None => {}
            Some(Value::Null) => self.resolv_conf = ResolvConfSetting::Default,
            Some(Value::String(value)) => {
                let mut set_by = text!("resolvConf in {name}");
                if self.changed_since_start(root, path) {
                    set_by = text!("{set_by} (edited since kubelet started)");
                }
                self.resolv_conf = ResolvConfSetting::new(value, base, set_by);
            }
            Some(_) => {
                let problem = text!("resolvConf in {name} is not a path");
                self.note_flaw(root, path, &problem);
                self.give_up(problem);
            }
        }
    }

    /// `directory` is a running kubelet's working directory.
    pub fn apply_flags(&mut self, flags: &Flags, directory: Option<&Path>) {
        // Unlike the others, this flag adds to its earlier uses.
        let addresses: Vec<_> = flags.all("cluster-dns").collect();
        if !addresses.is_empty() {
            self.set_cluster_dns(&addresses, &text!("the --cluster-dns flag"));
        }
        if let Some(domain) = flags.get("cluster-domain").filter(|it| !is_variable(it)) {
            self.set_cluster_domain(domain);
        }
        if let Some(path) = flags.get("resolv-conf") {
            self.resolv_conf = if is_variable(path) {
                ResolvConfSetting::Unknown
            } else {
                ResolvConfSetting::new(path, directory, text!("the --resolv-conf flag"))
            };
        }
        if let Some(path) = flags.get("root-dir") {
            self.state_directory = Some(directory.unwrap_or(Path::new("/")).join(path));
        }
    }

    fn set_cluster_dns(&mut self, values: &[&str], source: &Text) {
        self.cluster_dns.clear();
        let items: Vec<String> = comma_separated(&values.join(","));
        for item in items.iter().filter(|it| !it.is_empty() && !is_variable(it)) {
            match item.parse() {
                Ok(address) => self.cluster_dns.push(address),
                Err(_) => (self.problems).push(text!(
                    "\"{}\" in {source} is not an IP address",
                    Quote::of(item)
                )),
            }
        }
    }

    fn set_cluster_domain(&mut self, domain: &str) {
        let domain = domain.trim().trim_end_matches('.');
        self.cluster_domain = (!domain.is_empty()).then(|| domain.into());
    }

    pub fn fail_to_read(&mut self, root: &Root, path: &Path, problem: &yaml::Problem) {
        if problem.is_malformed {
            self.note_flaw(root, path, &problem.sentence);
        }
        self.give_up(problem.sentence.clone());
    }

    /// A file that kubelet started with is valid, whatever our parser makes of it.
    fn note_flaw(&mut self, root: &Root, path: &Path, detail: &Text) {
        if self.uptime.is_none_or(|uptime| uptime < START_UP)
            || self.changed_since_start(root, path)
        {
            self.flaw.get_or_insert_with(|| Flaw {
                path: path.into(),
                detail: detail.to_owned(),
            });
        }
    }

    /// The file might have overridden anything before it.
    fn give_up(&mut self, problem: Text) {
        self.cluster_dns.clear();
        self.cluster_domain = None;
        self.resolv_conf = ResolvConfSetting::Unknown;
        self.problems.push(problem);
    }

    fn changed_since_start(&self, root: &Root, path: &Path) -> bool {
        root.age(path)
            .zip(self.uptime)
            .is_some_and(|(age, uptime)| age + Duration::from_secs(1) < uptime)
    }
}

/// The `.conf` files under a directory, in the order in which kubelet applies them.
pub fn drop_ins(root: &Root, directory: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut pending = vec![(directory.to_owned(), 0)];
    for _ in 0..MAX_DROP_INS {
        let Some((path, depth)) = pending.pop() else {
            break;
        };
        let names = root.list(&path);
        if names.is_empty() && depth > 0 && path.extension().is_some_and(|it| it == "conf") {
            found.push(path);
        } else if depth < MAX_DROP_IN_DEPTH {
            pending.extend(names.iter().rev().map(|name| (path.join(name), depth + 1)));
        }
    }
    found
}

/// A service file's `$VARIABLE`, whose value is not known.
fn is_variable(value: &str) -> bool {
    value.contains('$')
}
