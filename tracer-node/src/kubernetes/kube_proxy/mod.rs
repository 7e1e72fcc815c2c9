//! kube-proxy's state, from its process, its configuration, its metrics and its log.

pub(super) mod complaints;

mod metrics;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::SystemTime;

use ipnet::IpNet;
pub use metrics::Metrics;
use tracer_model::node::{KubeProxy, Socket};
use tracer_model::text::Term;

use super::flags::comma_separated;
use super::logs::Line;
use super::pods::{PodDirectory, Pods};
use super::program::Program;
use super::yaml;
use crate::host::Root;

const MODES: [&str; 3] = ["iptables", "nftables", "ipvs"];
const METRICS_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 10249);
/// Upstream's, and that of OpenShift with a network plugin from elsewhere.
const POD_PREFIXES: [&str; 2] = ["kube-proxy", "openshift-kube-proxy"];
/// In the ConfigMaps of kubeadm, k0s and Talos; of EKS; and of OpenShift.
const CONFIG_FILES: [&str; 3] = ["config.conf", "config", "kube-proxy-config.yaml"];

/// `embedded` is one that another program may be running. Only its metrics show that it does.
pub(super) fn read(
    pods: &Pods,
    program: Option<Program>,
    embedded: Option<Program>,
    sockets: &[Socket],
    now: SystemTime,
) -> Option<KubeProxy> {
    let (pod, log) = find_pod(pods, program.as_ref()).unzip();
    let log = log.unwrap_or_default();
    let config = match (&program, pod) {
        (Some(program), _) => Config::of_running(program),
        (None, Some(pod)) => Config::of_pod(pods, pod),
        (None, None) => embedded.as_ref().and_then(Config::of_running),
    };
    // Any program may embed one, so the port is tried even without a process.
    let address = config.as_ref().map_or(METRICS_ADDRESS, |it| it.metrics);
    let metrics = Metrics::fetch(sockets, address);
    let metrics = metrics.as_ref();
    let running = program.is_some() || metrics.is_some();
    if !running && pod.is_none() {
        return None;
    }

    let mode = metrics
        .and_then(|metrics| metrics.mode)
        .or_else(|| mode_in_log(&log))
        .or_else(|| config.as_ref()?.mode);
    let uptime = program
        .and_then(|program| program.uptime)
        .or_else(|| now.duration_since(metrics?.started?).ok());
    Some(KubeProxy {
        running,
        pod: pod.map(PodDirectory::full_name),
        mode: mode.map(Term::from),
        last_sync_seconds: metrics.map(Metrics::newest_sync),
        sync_failures: metrics.map(|metrics| metrics.sync_failures),
        uptime_seconds: uptime.map(|uptime| uptime.as_secs()),
        complaints: complaints::find(&log, metrics, running, now),
        pod_ranges: config.map(|config| config.pod_ranges).unwrap_or_default(),
    })
}

/// The running process's pod, or else the one that wrote last; with its latest log.
fn find_pod<'a>(
    pods: &'a Pods,
    program: Option<&Program>,
) -> Option<(&'a PodDirectory, Vec<Line>)> {
    let uid = program.and_then(|program| program.pod_uid.as_ref());
    let named = pods.existing.iter().filter(|it| {
        POD_PREFIXES
            .iter()
            .any(|prefix| it.name.starts_with(prefix))
    });
    let with_logs = named.filter_map(|pod| {
        let log = pods.log(pod, "kube-proxy")?;
        let mut lines = log.latest();
        if lines.is_empty() && program.is_none() {
            lines = log.previous();
        }
        Some((pod, lines))
    });
    with_logs.max_by_key(|(pod, lines)| (Some(&pod.uid) == uid, lines.last().map(|it| it.time)))
}

fn mode_in_log(log: &[Line]) -> Option<&'static str> {
    MODES.into_iter().find(|mode| {
        let phrase = format!("Using {mode} Proxier");
        log.iter().any(|line| line.text.contains(&phrase))
    })
}

struct Config {
    mode: Option<&'static str>,
    metrics: SocketAddr,
    pod_ranges: Vec<IpNet>,
}

impl Config {
    /// Unlike kubelet, kube-proxy ignores these flags once it has a file.
    fn of_running(program: &Program) -> Option<Self> {
        if let Some(path) = program.path_flag("config") {
            return Self::in_file(&program.root, &path);
        }
        let flags = ["proxy-mode", "metrics-bind-address", "cluster-cidr"];
        Some(Self::new(flags.map(|name| program.flags.get(name))))
    }

    fn of_pod(pods: &Pods, pod: &PodDirectory) -> Option<Self> {
        let mut names = CONFIG_FILES.into_iter();
        let path = names.find_map(|name| pods.config_map_file(pod, name))?;
        Self::in_file(pods.root(), &path)
    }

    fn in_file(root: &Root, path: &Path) -> Option<Self> {
        let file = yaml::read(root, path).ok()?;
        let keys = ["mode", "metricsBindAddress", "clusterCIDR"];
        Some(Self::new(keys.map(|key| file.get(key)?.as_str())))
    }

    fn new(values: [Option<&str>; 3]) -> Self {
        let [mode, metrics, pod_ranges] = values.map(Option::unwrap_or_default);
        let mode = if mode.is_empty() { "iptables" } else { mode };
        let without_port = |_| {
            metrics
                .parse()
                .map(|ip| SocketAddr::new(ip, METRICS_ADDRESS.port()))
        };
        Self {
            mode: MODES.into_iter().find(|known| *known == mode),
            metrics: metrics
                .parse()
                .or_else(without_port)
                .unwrap_or(METRICS_ADDRESS),
            pod_ranges: comma_separated(pod_ranges),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::{Files, now};

    #[test]
    fn its_absence_is_no_state_at_all() {
        assert_eq!(
            super::read(&Files::new().pods(), None, None, &[], now()),
            None
        );
    }

    #[test]
    fn a_config_file_silences_the_flags() {
        let files = Files::new();
        files.write("/c", "mode: \"\"\nclusterCIDR: 10.244.0.0/16, fd00::/56\n");
        let read = |flags| super::read(&files.pods(), Some(files.program(flags)), None, &[], now());
        assert_eq!(read("--proxy-mode ipvs").unwrap().mode.unwrap(), "ipvs");
        assert_eq!(read("--config=/gone").unwrap().mode, None);
        let proxy = read("--proxy-mode ipvs --config=/c").unwrap();
        assert_eq!(proxy.mode.unwrap(), "iptables");
        assert_eq!(proxy.pod_ranges.len(), 2);
        assert_eq!(proxy.last_sync_seconds, None);
    }

    #[test]
    fn a_crashed_one_is_known_by_its_pod() {
        let files = Files::new();
        files.log(
            "kube-system_kube-proxy-old_u0/kube-proxy/0.log",
            1,
            "deleted",
        );
        files.log(
            "kube-system_kube-proxy-x7_u1/kube-proxy/4.log",
            280,
            r#"E1225 08:03:07.537000     246 run.go:72] "command failed" err="failed complete: open /nope: no such file or directory""#,
        );
        files.write(
            "/var/lib/kubelet/pods/u1/volumes/kubernetes.io~configmap/kube-proxy/config.conf",
            "mode: nftables\n",
        );
        let proxy = super::read(&files.pods(), None, None, &[], now()).unwrap();
        assert!(!proxy.running);
        assert_eq!(proxy.pod.unwrap(), "kube-system/kube-proxy-x7");
        assert_eq!(proxy.mode.unwrap(), "nftables");
        assert!(proxy.complaints[0].contains("open /nope"));
    }
}
