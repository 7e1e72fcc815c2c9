//! The lines of kube-proxy's log that tell of a trouble that still holds.
//!
//! The log never says that a trouble ended: "SyncProxyRules complete" follows failed syncs too.
//! But kube-proxy retries and complains again, so silence, or the metrics, outdate a line.

use std::time::{Duration, SystemTime};

use tracer_model::text::LogLine;

use super::super::logs::{Line, quote};
use super::metrics::{FAMILIES, Metrics};

const MAX_COMPLAINTS: usize = 3;
/// A failed sync is retried after the sync period, 30 s unless configured.
const SYNC_RETRY: Duration = Duration::from_secs(45);
/// Up to a minute of back-off, and half a minute for the connection to time out.
const API_RETRY: Duration = Duration::from_secs(100);

/// The most telling first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Exit,
    SyncError,
    Api,
    /// Follows a `SyncError`, and says less.
    SyncRetry,
}

impl Kind {
    fn of(entry: &Line) -> Option<Self> {
        let is_fatal = entry.text.starts_with('F') && message(&entry.text) != entry.text;
        if is_fatal
            || entry.text.starts_with("panic: ")
            || entry.has_any(&[
                "command failed",
                "Error running ProxyServer",
                "unknown flag",
            ])
        {
            Some(Self::Exit)
        } else if entry.has_any(&[
            "nftables sync failed",
            "Failed to execute iptables-restore",
            "Failed to ensure chain",
        ]) {
            Some(Self::SyncError)
        } else if entry.has_any(&[
            "Failed to watch",
            "failed to list",
            "Failed to list *",
            "Failed to retrieve node info",
        ]) {
            Some(Self::Api)
        } else {
            entry.has_any(&["Sync failed"]).then_some(Self::SyncRetry)
        }
    }
}

pub fn find(
    log: &[Line],
    metrics: Option<&Metrics>,
    running: bool,
    now: SystemTime,
) -> Vec<LogLine> {
    let entries = entries(log);
    // What a dead one said last still holds, however long ago that was.
    let now = entries
        .last()
        .filter(|_| !running)
        .map_or(now, |it| it.time);
    let synced_since =
        |entry: &Line, family| metrics.is_some_and(|it| it.synced_since(entry.time, family));

    let mut found = Vec::new();
    let mut has_reached_api = false;
    for entry in entries.iter().rev() {
        has_reached_api |=
            entry.has_any(&["Caches are synced"]) && entry.has_any(&["service config"]);
        let Some(kind) = Kind::of(entry) else {
            continue;
        };
        let family = FAMILIES.into_iter().find(|it| entry.has_any(&[it]));
        let holds = match kind {
            Kind::Exit => {
                !running || (entry.is_within(SYNC_RETRY, now) && !synced_since(entry, None))
            }
            Kind::Api => {
                entry.is_within(API_RETRY, now) && !has_reached_api && !synced_since(entry, None)
            }
            Kind::SyncError | Kind::SyncRetry => {
                entry.is_within(SYNC_RETRY, now) && !synced_since(entry, family)
            }
        };
        // Each kind of resource fails to list for the same reason, so one line is enough.
        if holds && !found.iter().any(|(k, f, _)| (*k, *f) == (kind, family)) {
            found.push((kind, family, entry));
        }
    }
    if found.iter().any(|(kind, ..)| *kind == Kind::SyncError) {
        found.retain(|(kind, ..)| *kind != Kind::SyncRetry);
    }
    found.sort_by_key(|(kind, family, _)| (*kind, *family));
    let quotes = found.iter().map(|(.., entry)| shorten(&entry.text));
    quotes.take(MAX_COMPLAINTS).collect()
}

/// Joins the lines of klog's multi-line values, `err=<` to ` >`.
fn entries(log: &[Line]) -> Vec<Line> {
    let mut entries: Vec<Line> = Vec::new();
    for line in log {
        let continues = line.text.starts_with('\t') || line.text.starts_with(" >");
        match entries.last_mut() {
            Some(entry) if continues => entry.text.extend(["\n", &line.text]),
            None if continues => {}
            _ => entries.push(line.clone()),
        }
    }
    entries
}

/// What follows klog's `E1225 08:03:07.467528 200 run.go:72] `.
fn message(text: &str) -> &str {
    match text.split_once("] ") {
        Some((header, message)) if header.contains(".go:") && header.len() < 80 => message,
        _ => text,
    }
}

fn shorten(entry: &str) -> LogLine {
    let lines: Vec<_> = message(entry).lines().collect();
    // nft quotes each refused rule and underlines the culprit. The first is enough.
    let is_underline =
        |line: &&str| line.contains('^') && line.trim_matches(['\t', ' ', '^', '~']).is_empty();
    let text = match lines.iter().position(is_underline) {
        Some(at @ 2..) => {
            let marked = lines[at - 1].chars().zip(lines[at].chars());
            let culprit: String = marked
                .filter(|(_, mark)| *mark == '^')
                .map(|(c, _)| c)
                .collect();
            let closing = lines
                .last()
                .filter(|it| it.starts_with(" >"))
                .unwrap_or(&"");
            format!("{}: {culprit}{closing}", lines[..at - 1].join(" "))
        }
        _ => lines.join(" "),
    };
    let text = text.split(" logger=\"").next().unwrap_or_default();
    quote(&text.replace("\\\"", "\""))
}

#[cfg(test)]
mod tests {
    use super::super::super::fixture::{lines, now};
    use super::*;

    const UNAUTHORIZED: &str = r#"E1225 08:03:07.913174     252 reflector.go:205] "Failed to watch" err="failed to list *v1.Node: Unauthorized" logger="UnhandledError" reflector="k8s.io/client-go/informers/factory.go:160" type="*v1.Node""#;
    const SYNCED: &str = r#"I1225 08:03:02.173463     124 shared_informer.go:356] "Caches are synced" controller="service config""#;
    const NO_NUMGEN: &str = include_str!("no-numgen.log");

    fn synced(family: &str) -> Metrics {
        let series = "kubeproxy_sync_proxy_rules_last_timestamp_seconds";
        Metrics::parse(&format!("{series}{{ip_family=\"{family}\"}} 1798185785")).unwrap()
    }

    #[test]
    fn a_repeated_refusal_is_one_short_line() {
        let log = lines(5, &[UNAUTHORIZED; 3].join("\n"));
        assert_eq!(
            find(&log, None, true, now()),
            [r#""Failed to watch" err="failed to list *v1.Node: Unauthorized""#]
        );
    }

    #[test]
    fn silence_or_success_outdates_a_refusal() {
        let recovered = lines(5, &[UNAUTHORIZED, SYNCED].join("\n"));
        assert_eq!(find(&recovered, None, true, now()), [""; 0]);
        assert_eq!(find(&lines(600, UNAUTHORIZED), None, true, now()), [""; 0]);
        let metrics = synced("IPv4");
        assert_eq!(
            find(&lines(5, UNAUTHORIZED), Some(&metrics), true, now()),
            [""; 0]
        );
        assert_eq!(find(&lines(600, UNAUTHORIZED), None, false, now()).len(), 1);
    }

    #[test]
    fn only_its_own_familys_sync_outdates_a_failure() {
        let log = lines(5, NO_NUMGEN);
        let complaints = find(&log, Some(&synced("IPv6")), true, now());
        assert_eq!(complaints.len(), 1);
        assert!(
            complaints[0].contains("No such file or directory: numgen"),
            "{complaints:?}"
        );
        assert_eq!(find(&log, Some(&synced("IPv4")), true, now()), [""; 0]);
    }
}
