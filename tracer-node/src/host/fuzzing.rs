//! The parsers of a process's files in `/proc`, on the fuzzer's input.

use super::process::{start_in, uid_in_cgroups, uid_in_hosts_mount, user_in};

pub fn process(text: &str) {
    drop((user_in(text), start_in(text), uid_in_cgroups(text)));
    text.lines().find_map(uid_in_hosts_mount);
}
