//! Which zones a Corefile serves, and where it sends their queries.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use tracer_model::node::{Forwarder, Zone};

const MAX_ZONES: usize = 64;
/// Of one zone. CoreDNS refuses more than 15 on a line.
const MAX_FORWARDERS: usize = 64;
/// Twice the longest name. A block's names and paths are copied for each of its lines and zones.
const MAX_WORD_LEN: usize = 512;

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

/// The root zone, which takes what no other does, and the others.
pub fn zones(corefile: &str) -> (Zone, Vec<Zone>) {
    let mut zones = BTreeMap::<String, Zone>::new();
    let (mut depth, mut block, mut forwarded) = (0_usize, Vec::new(), Vec::new());
    let mut change = |names: &[String], change: &dyn Fn(&mut Zone)| {
        for name in names {
            change(zones.entry(name.clone()).or_default());
        }
    };
    for line in corefile.lines() {
        let line = line.split('#').next().unwrap_or_default();
        let words: Vec<_> = line
            .split_whitespace()
            .filter(|it| it.len() <= MAX_WORD_LEN)
            .map(|it| it.trim_matches('"'))
            .collect();
        for part in words.split_inclusive(|word| matches!(*word, "{" | "}")) {
            match (depth, part) {
                (0, ["import", ..]) => {}
                (0, keys) => block.extend(names(keys).take(MAX_ZONES - block.len())),
                (1, ["forward" | "proxy", from, targets @ ..]) => {
                    let from = Vec::from_iter(names(&[from]).filter(|name| !name.is_empty()));
                    forwarded = if from.is_empty() { block.clone() } else { from };
                    let targets = Vec::from_iter(targets.iter().filter_map(|it| parse(it)));
                    change(&forwarded, &|zone| {
                        let room = MAX_FORWARDERS - zone.forwarders.len();
                        zone.forwarders.extend(targets.iter().take(room).cloned());
                    });
                }
                (1, ["kubernetes", served @ ..]) => {
                    let served = Vec::from_iter(names(served));
                    change(if served.is_empty() { &block } else { &served }, &|zone| {
                        zone.is_kubernetes = true;
                    });
                }
                (2, ["force_tcp", ..]) => change(&forwarded, &|zone| zone.forwards_over_tcp = true),
                _ => {}
            }
            match part.last() {
                Some(&"{") => depth += 1,
                Some(&"}") => {
                    depth = depth.saturating_sub(1);
                    block.retain(|_| depth > 0);
                }
                _ => {}
            }
        }
    }
    let root = zones.remove("").unwrap_or_default();
    let forward = zones
        .into_iter()
        .filter(|(name, _)| !name.ends_with(".arpa"));
    let named = forward.map(|(name, zone)| Zone {
        name: name.into(),
        ..zone
    });
    (root, named.take(MAX_ZONES).collect())
}

/// The root's is empty, whether it is written `.`, `.:53`, `:53` or `dns://.:53`. Address ranges
/// and placeholders are left out.
fn names(keys: &[&str]) -> impl Iterator<Item = String> {
    keys.iter().filter_map(|key| {
        let key = key.trim_start_matches("dns://").trim_end_matches(',');
        let name = key.split(':').next()?.trim_end_matches('.');
        let is_a_name = !key.contains('/') && !name.contains(['{', '}', '(']);
        is_a_name.then(|| name.to_ascii_lowercase())
    })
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
        let forwarders = |corefile| zones(corefile).0.forwarders;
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

    #[test]
    fn knows_the_clusters_zone_and_a_caches_way_to_it() {
        let (_, served) = zones(
            ".:53 {\n kubernetes Cluster.Lan in-addr.arpa 10.0.0.0/8 {\n pods insecure\n }\n}",
        );
        let served: Vec<_> = served
            .iter()
            .map(|it| (it.name.as_str(), it.is_kubernetes))
            .collect();
        assert_eq!(served, [("cluster.lan", true)]);

        let (root, cached) = zones(
            "cluster.local:53 {\n cache {\n denial 9984 5\n }\n forward . 10.96.0.53 {\n force_tcp\n }\n}\n\
             .:53 {\n forward . /etc/resolv.conf\n}\n",
        );
        assert_eq!(
            cached[0].forwarders,
            [Forwarder::Address("10.96.0.53:53".parse().unwrap())]
        );
        assert_eq!(
            (cached[0].forwards_over_tcp, root.forwards_over_tcp),
            (true, false)
        );
    }

    #[test]
    fn many_zones_with_many_forwarders_do_not_multiply() {
        let keys = String::from_iter((0..1000).rev().map(|number| format!("z{number:03},\n")));
        let (long, lines) = ("a".repeat(MAX_WORD_LEN + 1), "forward . ::1\n".repeat(1000));
        let (_, served) = zones(&format!("{long} {keys}{{\n{lines}}}"));
        assert_eq!((served.len(), served[0].name.as_str()), (MAX_ZONES, "z936"));
        assert_eq!(served[0].forwarders.len(), MAX_FORWARDERS);
    }
}
