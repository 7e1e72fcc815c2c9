//! Whether the kernel has a subsystem already. A netlink request to an absent one would load it.

use crate::host::is_present;

pub fn has_nf_tables() -> bool {
    is_present("nf_tables", "nft_do_chain")
}

pub fn has_conntrack() -> bool {
    is_present("nf_conntrack", "nf_conntrack_in")
}
