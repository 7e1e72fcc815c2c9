//! Finds one of Cilium's maps, and recognises its layout or refuses it.

use std::io;

use tracer_model::text::{Term, Text, text};

use crate::host::Root;
use crate::platform::{MapKind, MapShape, PinnedMap};

/// pkg/defaults/defaults.go@0036b1f4. The second is for a node whose /sys/fs/bpf is taken.
const DIRECTORIES: [&str; 2] = ["/sys/fs/bpf/tc/globals", "/run/cilium/bpffs/tc/globals"];

#[derive(Clone, Copy)]
pub struct Layout {
    /// As the name has it: `_v2`, or nothing for the first.
    version: &'static str,
    shape: MapShape,
}

impl Layout {
    pub const fn new(version: &'static str, kind: MapKind, key: usize, value: usize) -> Self {
        let shape = MapShape { kind, key, value };
        Self { version, shape }
    }
}

/// A pinned map, or the fuzzer's stand-in for one.
pub trait Map {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>>;
    fn keys(&self) -> io::Result<Vec<Vec<u8>>>;
}

impl Map for PinnedMap {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        PinnedMap::get(self, key)
    }

    fn keys(&self) -> io::Result<Vec<Vec<u8>>> {
        PinnedMap::keys(self)
    }
}

pub struct Pins<'a> {
    root: &'a Root,
    directory: &'static str,
    names: Vec<String>,
}

impl<'a> Pins<'a> {
    pub fn under(root: &'a Root) -> Self {
        let [usual, fallback] = DIRECTORIES.map(|directory| Self {
            root,
            directory,
            names: root.list(directory),
        });
        match usual.names.iter().any(|name| name.starts_with("cilium_")) {
            true => usual,
            false => fallback,
        }
    }

    /// The map whose name is `stem`, a version and `suffix`, if there is one.
    pub fn open(
        &self,
        stem: &str,
        suffix: &str,
        known: &[Layout],
    ) -> Result<Option<PinnedMap>, Text> {
        let Some(version) = newest_version(&self.names, stem, suffix) else {
            return Ok(None);
        };
        let name = Term::from(format!("{stem}{version}{suffix}"));
        let map = (self
            .root
            .with_path(format!("{}/{name}", self.directory), PinnedMap::open))
        .flatten()
        .map_err(|error| text!("{name} cannot be opened: {error}"))?;
        let shape = map.shape();
        match known
            .iter()
            .any(|one| (one.version, one.shape) == (version, shape))
        {
            true => Ok(Some(map)),
            false => Err(text!(
                "{name}, with keys of {} bytes and values of {}, has a layout that this nettrace does not know",
                shape.key,
                shape.value
            )),
        }
    }

    pub fn require(&self, stem: &'static str, known: &[Layout]) -> Result<PinnedMap, Text> {
        self.open(stem, "", known)?.ok_or_else(|| not_pinned(stem))
    }
}

pub fn not_pinned(name: &'static str) -> Text {
    text!("no map {name} is pinned in {}", DIRECTORIES[0])
}

/// An upgrade leaves the old map behind for a while, and only the newest is kept up to date.
fn newest_version<'a>(names: &'a [String], stem: &str, suffix: &str) -> Option<&'a str> {
    let versions = names.iter().filter_map(|name| {
        let version = name.strip_prefix(stem)?.strip_suffix(suffix)?;
        let number: u32 = match version {
            "" => 1,
            _ => version.strip_prefix("_v")?.parse().ok()?,
        };
        Some((number, version))
    });
    Some(versions.max()?.1)
}

#[cfg(test)]
#[test]
fn the_newest_version_counts_and_another_map_is_no_version() {
    let names = [
        "cilium_ipcache",
        "cilium_ipcache_v10",
        "cilium_ipcache_v2",
        "cilium_lxc",
        "cilium_lxc_v2:pending",
        "cilium_policy_00042",
        "cilium_policy_v2_00007",
    ]
    .map(String::from);
    assert_eq!(newest_version(&names, "cilium_ipcache", ""), Some("_v10"));
    assert_eq!(newest_version(&names, "cilium_lxc", ""), Some(""));
    assert_eq!(newest_version(&names, "cilium_policy", "_00042"), Some(""));
    assert_eq!(
        newest_version(&names, "cilium_policy", "_00007"),
        Some("_v2")
    );
    assert_eq!(newest_version(&names, "cilium_policy", "_00008"), None);
}
