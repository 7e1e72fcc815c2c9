//! Command-line flags, of a running program or as its service files would start it.

use std::path::Path;
use std::str::FromStr;

use crate::host::Root;

/// By rising priority.
const UNIT_DIRECTORIES: [&str; 4] = [
    "/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/usr/local/lib/systemd/system",
    "/etc/systemd/system",
];

/// These can hold secrets, so they are neither `Debug` nor `Serialize`.
#[derive(Clone, Default)]
pub struct Flags(Vec<String>);

impl Flags {
    pub fn new(words: Vec<String>) -> Self {
        Self(words)
    }

    /// Every flag in a systemd unit or an environment file, whichever variable holds it.
    pub fn in_file(root: &Root, path: impl AsRef<Path>) -> Self {
        let text = root.read_decoded(path).unwrap_or_default();
        let lines = text.lines().map(str::trim);
        let lines: Vec<_> = lines.filter(|line| !line.starts_with(['#', ';'])).collect();
        let text = lines.join("\n").replace("\\\n", " ");
        let mut words = Vec::new();
        // ExecStartPre and its like run other programs.
        let starts_another =
            |line: &str| line.starts_with("Exec") && !line.starts_with("ExecStart=");
        for line in text.lines().filter(|line| !starts_another(line)) {
            // `Environment="ARGS=--a=b"` is two assignments deep.
            split_into(&mut words, line, 2);
        }
        Self(words)
    }

    /// The flags in a systemd service's unit and drop-ins.
    pub fn of_service(root: &Root, service: &str) -> Self {
        let units = UNIT_DIRECTORIES.map(|directory| format!("{directory}/{service}.service"));
        let mut drop_ins = std::collections::BTreeMap::new();
        for directory in units.iter().map(|unit| format!("{unit}.d")) {
            let names = root.list(&directory).into_iter();
            for name in names.filter(|name| name.ends_with(".conf")) {
                let path = format!("{directory}/{name}");
                drop_ins.insert(name, path);
            }
        }
        let unit = units.iter().rfind(|unit| root.exists(unit));
        let files = unit.into_iter().chain(drop_ins.values());
        files.fold(Self::default(), |flags, path| {
            flags.then(Self::in_file(root, path))
        })
    }

    /// These flags, overridden by `later`.
    pub fn then(mut self, later: Self) -> Self {
        self.0.extend(later.0);
        self
    }

    /// For a process that has written one string over its whole command line.
    pub fn split_at_spaces(&self) -> Self {
        let words = self.0.iter().flat_map(|word| word.split_whitespace());
        Self(words.map(str::to_owned).collect())
    }

    pub fn has_word(&self, word: &str) -> bool {
        self.0.iter().any(|candidate| candidate == word)
    }

    /// Every value of `--name=value` or `--name value`. Go takes one dash, and `_` for `-`, too.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().enumerate().filter_map(move |(index, word)| {
            let flag = word.strip_prefix('-')?.trim_start_matches('-');
            let (key, value) = match flag.split_once('=') {
                Some(pair) => pair,
                None => (flag, self.0.get(index + 1)?.as_str()),
            };
            (key.replace('_', "-") == name).then_some(value)
        })
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).last()
    }

    /// The comma-separated items of the flag's last value.
    pub fn list<T: FromStr>(&self, name: &str) -> Vec<T> {
        comma_separated(self.get(name).unwrap_or_default())
    }
}

pub fn comma_separated<T: FromStr>(text: &str) -> Vec<T> {
    let items = text.split(',');
    items.filter_map(|item| item.trim().parse().ok()).collect()
}

fn split_into(words: &mut Vec<String>, text: &str, depth: u8) {
    // A value in quotes that spans lines leaves each of them unbalanced.
    let unquoted = || shlex::split(&text.replace(['"', '\''], ""));
    for word in shlex::split(text).or_else(unquoted).unwrap_or_default() {
        match word.split_once('=') {
            Some((key, value)) if depth > 0 && key.starts_with(char::is_uppercase) => {
                split_into(words, value, depth - 1);
            }
            _ => words.push(word),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::Files;
    use super::*;

    #[test]
    fn takes_both_spellings_and_the_last_value() {
        let line = "kubelet --config-dir /d --config=/a --config /b --resolv_conf= -conf /c";
        let flags = Files::new().program(line).flags;
        assert_eq!(flags.get("config"), Some("/b"));
        assert_eq!(flags.get("resolv-conf"), Some(""));
        assert_eq!(flags.get("conf"), Some("/c"));
        assert_eq!(flags.get("cluster-dns"), None);
    }

    #[test]
    fn reads_environment_files_however_they_are_quoted() {
        for text in [
            "KUBELET_EXTRA_ARGS=--v=2 --resolv-conf=/r\n",
            "\u{feff}KUBELET_EXTRA_ARGS=\"--v=2 --resolv-conf /r\"\r\n",
            "export ARGS='--resolv-conf=\"/r\"'\n# ARGS=--resolv-conf=/old\n",
            "ARGS=\"--v=2 \\\n  --resolv-conf=/r\"\n",
            "ARGS=\"--v=2\n  --resolv-conf=/r\"\n",
        ] {
            let files = Files::new();
            let flags = Flags::in_file(&files.write("/env", text).root, "/env");
            assert_eq!(flags.get("resolv-conf"), Some("/r"), "{text}");
        }
    }

    #[test]
    fn a_local_drop_in_replaces_the_packaged_one() {
        let files = Files::new();
        files.write(
            "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
            "Environment=\"A=--resolv-conf=/packaged\"\n",
        );
        files.write(
            "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf",
            "Environment=\"A=--config=/c --v=2\"\nExecStartPre=/bin/check --config=/other\n",
        );
        let flags = Flags::of_service(&files.root, "kubelet");
        assert_eq!(flags.get("config"), Some("/c"));
        assert_eq!(flags.get("resolv-conf"), None);
    }
}
