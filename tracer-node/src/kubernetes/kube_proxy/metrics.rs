//! The few of kube-proxy's metrics that say whether it syncs.

use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime};

use tracer_model::node::Socket;

use super::MODES;
use crate::kubernetes::http;

const TIME_LIMIT: Duration = Duration::from_millis(300);
pub const FAMILIES: [&str; 2] = ["IPv4", "IPv6"];

#[derive(Debug, Default)]
pub struct Metrics {
    pub mode: Option<&'static str>,
    pub started: Option<SystemTime>,
    pub sync_failures: u64,
    /// The Unix time of the last good sync, by IP family. Older releases keep one for both.
    syncs: Vec<(Option<&'static str>, f64)>,
}

impl Metrics {
    pub fn fetch(sockets: &[Socket], configured: SocketAddr) -> Option<Self> {
        let deadline = Instant::now() + TIME_LIMIT;
        let address = http::local_listener(sockets, configured)?;
        let mut metrics = Self::parse(&http::get(address, "/metrics", deadline)?)?;
        let mode = http::get(address, "/proxyMode", deadline).unwrap_or_default();
        metrics.mode = MODES.into_iter().find(|known| *known == mode.trim());
        Some(metrics)
    }

    /// None if some other program answered. A labelled series is absent until it is first set.
    pub fn parse(body: &str) -> Option<Self> {
        let mut metrics = Self::default();
        let mut is_kube_proxy = false;
        for (series, value) in body.lines().filter_map(|line| line.rsplit_once(' ')) {
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            is_kube_proxy |= name.starts_with("kubeproxy_");
            let Some(value) = value.parse().ok().filter(|it: &f64| it.is_finite()) else {
                continue;
            };
            match name.strip_prefix("kubeproxy_sync_proxy_rules_") {
                Some("last_timestamp_seconds") => {
                    let family = FAMILIES.into_iter().find(|it| labels.contains(it));
                    metrics.syncs.push((family, value));
                }
                Some("nftables_sync_failures_total" | "iptables_restore_failures_total") => {
                    metrics.sync_failures = metrics.sync_failures.saturating_add(value as u64);
                }
                _ if name == "process_start_time_seconds" => metrics.started = unix_time(value),
                _ => {}
            }
        }
        is_kube_proxy.then_some(metrics)
    }

    pub fn newest_sync(&self) -> f64 {
        self.syncs.iter().map(|(_, time)| *time).fold(0.0, f64::max)
    }

    /// Whether `family`, or with None either family, has synced since `time`.
    pub fn synced_since(&self, time: SystemTime, family: Option<&str>) -> bool {
        let mut syncs = self.syncs.iter();
        syncs.any(|(of, at)| (family.is_none() || *of == family) && unix_time(*at) > Some(time))
    }
}

fn unix_time(seconds: f64) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
}

#[cfg(test)]
mod tests {
    use super::super::super::fixture::ago;
    use super::*;

    #[test]
    fn keeps_the_families_apart() {
        let metrics = Metrics::parse(
            r#"# TYPE kubeproxy_sync_proxy_rules_last_timestamp_seconds gauge
kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds{ip_family="IPv4"} 1.798185799e+09
kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family="IPv4"} 1.798185785e+09
kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family="IPv6"} 1.798185782e+09
kubeproxy_sync_proxy_rules_nftables_sync_failures_total{ip_family="IPv4"} 2
kubeproxy_sync_proxy_rules_nftables_sync_failures_total{ip_family="IPv6"} 1
process_start_time_seconds 1.79818578e+09"#,
        )
        .unwrap();
        assert_eq!(metrics.newest_sync(), 1_798_185_785.0);
        assert_eq!((metrics.sync_failures, metrics.started), (3, Some(ago(5))));
        assert!(metrics.synced_since(ago(1), Some("IPv4")));
        assert!(!metrics.synced_since(ago(1), Some("IPv6")));
    }

    #[test]
    fn no_timestamp_means_never_but_only_from_kube_proxy() {
        let metrics = Metrics::parse("kubeproxy_sync_proxy_rules_service_changes_total 0\n");
        assert_eq!(metrics.unwrap().newest_sync(), 0.0);
        assert!(Metrics::parse("process_start_time_seconds -1e300\n").is_none());
    }
}
