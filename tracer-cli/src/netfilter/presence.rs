//! Whether the kernel has a subsystem already. A netlink request to an absent one would load it.

use std::sync::OnceLock;

use crate::node::modules::is_present;

pub fn has_nf_tables() -> bool {
    static SEEN: OnceLock<()> = OnceLock::new();
    remembered(&SEEN, "nf_tables", "nft_do_chain")
}

pub fn has_conntrack() -> bool {
    static SEEN: OnceLock<()> = OnceLock::new();
    remembered(&SEEN, "nf_conntrack", "nf_conntrack_in")
}

/// Absence is not remembered, since someone may load the module during a watch.
fn remembered(seen: &OnceLock<()>, module: &str, function: &str) -> bool {
    if seen.get().is_none() && is_present(module, function) {
        seen.get_or_init(|| ());
    }
    seen.get().is_some()
}
