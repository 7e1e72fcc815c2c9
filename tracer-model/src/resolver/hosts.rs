//! The hosts file, which every resolver reads before it asks a nameserver.

use std::net::IpAddr;

/// The addresses that the file gives for `name`. No search suffix is tried.
pub fn addresses_in_hosts(text: &str, name: &str) -> Vec<IpAddr> {
    let address = |line: &str| {
        let mut words = line.split('#').next()?.split_ascii_whitespace();
        let address = words.next()?.parse().ok()?;
        words
            .any(|word| word.eq_ignore_ascii_case(name))
            .then_some(address)
    };
    text.lines().filter_map(address).collect()
}
