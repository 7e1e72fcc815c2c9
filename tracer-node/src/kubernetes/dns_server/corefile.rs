//! Where a Corefile sends the queries that no other zone takes.

use std::net::{IpAddr, SocketAddr};

use tracer_model::node::Forwarder;

/// None for a placeholder, such as `{$UPSTREAM}`.
fn parse(target: &str) -> Option<Forwarder> {
    let (scheme, host) = target.split_once("://").unwrap_or(("dns", target));
    let port = if scheme == "tls" { 853 } else { 53 };
    let without_port = |_| host.parse::<IpAddr>().map(|ip| SocketAddr::new(ip, port));
    match host.parse().or_else(without_port) {
        Ok(address) => Some(Forwarder::Address(address)),
        Err(_) => target
            .starts_with('/')
            .then(|| Forwarder::File(target.into())),
    }
}

/// The targets of `forward .` in the root zone's blocks. A stub zone's say nothing about the rest.
pub fn forwarders(corefile: &str) -> Vec<Forwarder> {
    let mut forwarders = Vec::new();
    let (mut depth, mut in_root_zone) = (0_usize, false);
    for line in corefile.lines() {
        let line = line.split('#').next().unwrap_or_default();
        let words: Vec<_> = line
            .split_whitespace()
            .map(|it| it.trim_matches('"'))
            .collect();
        for part in words.split_inclusive(|word| matches!(*word, "{" | "}")) {
            match (depth, part) {
                (0, zones) => in_root_zone |= zones.iter().any(|zone| is_root_zone(zone)),
                (1, ["forward" | "proxy", ".", targets @ ..]) if in_root_zone => {
                    forwarders.extend(targets.iter().filter_map(|it| parse(it)));
                }
                _ => {}
            }
            match part.last() {
                Some(&"{") => depth += 1,
                Some(&"}") => {
                    depth = depth.saturating_sub(1);
                    in_root_zone &= depth > 0;
                }
                _ => {}
            }
        }
    }
    forwarders
}

/// `.`, `.:53`, `:53` or `dns://.:53`
fn is_root_zone(key: &str) -> bool {
    let key = key.trim_start_matches("dns://").trim_end_matches(',');
    matches!(key.split(':').next(), Some("." | ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_root_zones_targets_only() {
        let corefile = "consul:53 {\r\n forward . 127.0.0.1:8600\r\n}\r\n\
            .:53 {\n health {\n  lameduck 5s\n }\n # forward . 127.0.0.1\n forward corp 10.0.0.9\n \
            forward . /etc/resolv.conf tls://9.9.9.9 [fd00::1]:5353 {$MORE} {\n  max_concurrent 1000\n }\n}\n\
            lan { forward . 10.0.0.1 }\n";
        let address = |text: &str| Forwarder::Address(text.parse().unwrap());
        let file = Forwarder::File("/etc/resolv.conf".into());
        assert_eq!(
            forwarders(corefile),
            [file, address("9.9.9.9:853"), address("[fd00::1]:5353")]
        );
        assert_eq!(
            forwarders("} }\n. { forward . ::1 }"),
            [address("[::1]:53")]
        );
    }
}
