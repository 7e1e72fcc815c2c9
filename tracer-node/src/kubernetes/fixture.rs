//! A node's files in a temporary directory.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

use super::flags::Flags;
use super::logs::Line;
use super::pods::Pods;
use super::program::Program;
use crate::host::Root;

pub struct Files {
    directory: TempDir,
    pub root: Root,
}

impl Files {
    pub fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let root = Root::at(directory.path());
        Self { directory, root }
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::write(self.prepare(path), contents).unwrap();
        self
    }

    pub fn link(&self, path: &str, target: &str) -> &Self {
        std::os::unix::fs::symlink(target, self.prepare(path)).unwrap();
        self
    }

    /// Makes a file `seconds` old by the real clock, which is what its age is told by.
    pub fn backdate(&self, path: &str, seconds: u64) -> &Self {
        let time = SystemTime::now() - Duration::from_secs(seconds);
        let file = fs::File::open(self.prepare(path)).unwrap();
        file.set_modified(time).unwrap();
        self
    }

    /// Writes a CRI log whose lines are all `age` seconds old.
    pub fn log(&self, path: &str, age: u64, text: &str) -> &Self {
        let time = humantime::format_rfc3339_nanos(ago(age));
        let lines = text.lines().map(|line| format!("{time} stderr F {line}\n"));
        self.write(&format!("/var/log/pods/{path}"), lines.collect::<String>())
    }

    pub fn pods(&self) -> Pods<'_> {
        Pods::read(&self.root, "/var/lib/kubelet".as_ref(), None)
    }

    /// A program that has run on these files for an hour.
    pub fn program(&self, arguments: &str) -> Program {
        let words = shlex::split(arguments).unwrap();
        Program {
            name: words[0].rsplit('/').next().unwrap().to_owned(),
            flags: Flags::new(words),
            root: self.root.clone(),
            directory: Some("/".into()),
            uptime: Some(Duration::from_secs(3600)),
            pod_uid: None,
        }
    }

    fn prepare(&self, path: &str) -> PathBuf {
        let path = self.directory.path().join(path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}

pub fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_798_185_785)
}

pub fn ago(seconds: u64) -> SystemTime {
    now() - Duration::from_secs(seconds)
}

pub fn lines(age: u64, text: &str) -> Vec<Line> {
    let line = |text: &str| Line {
        time: ago(age),
        text: text.to_owned(),
    };
    text.lines().map(line).collect()
}
