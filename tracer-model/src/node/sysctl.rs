//! The few network settings that decide a packet's fate.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::text::{Redact, SysctlPath};

/// By path under `/proc/sys`. Interface names may hold dots, so the paths keep their slashes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, Redact)]
pub struct Sysctls(pub BTreeMap<SysctlPath, i64>);

impl Sysctls {
    pub fn get(&self, path: &str) -> Option<i64> {
        self.0.get(path).copied()
    }

    /// For the settings of which the larger of a link's own value and that of `all` applies.
    pub fn in_effect(&self, link: &str, name: &str) -> Option<i64> {
        Some(self.of_link(link, name)?.max(self.of_link("all", name)?))
    }

    pub fn of_link(&self, link: &str, name: &str) -> Option<i64> {
        self.get(&format!("net/ipv4/conf/{link}/{name}"))
    }
}
