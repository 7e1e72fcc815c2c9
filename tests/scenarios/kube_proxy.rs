//! Why there are no Service rules, as told by a stand-in for kube-proxy's metrics and log.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use lab::cluster::{Lab, PEER};
use lab::kubelet::Pod;
use lab::machine::{eventually, modprobe};
use lab::proxy::Mode;
use lab::scenario::Scenario;
use lab::server::Server;

const NOT_SYNCING: &str = "kube-proxy-not-syncing";
const FEATURE_MISSING: &str = "kernel-feature-missing";
const METRICS_PORT: u16 = 10249;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken(NOT_SYNCING, every_sync_fails).resembles(FEATURE_MISSING),
        Scenario::broken(NOT_SYNCING, api_server_was_never_reached),
        Scenario::healthy(failures_are_in_the_past).resembles(NOT_SYNCING),
        Scenario::broken(FEATURE_MISSING, kernel_lacks_numgen)
            .modes(&[Mode::Nftables])
            .in_guests_only(),
    ]
}

/// Starts the stand-in. `last_sync` is in Unix seconds, and 0 for never.
fn start_kube_proxy(lab: &mut Lab, last_sync: u64, failures: u32, log: &[&str]) -> Result<()> {
    Pod::start(&lab.plan, &lab.node, "kube-system/kube-proxy", None)?.log(log)?;
    let (mode, counter) = match lab.proxy.mode {
        Mode::Nftables => ("nftables", "nftables_sync_failures_total"),
        _ => ("iptables", "iptables_restore_failures_total"),
    };
    let family = lab.family().pick("IPv4", "IPv6");
    let metric = |(name, value)| {
        format!("kubeproxy_sync_proxy_rules_{name}{{ip_family=\"{family}\"}} {value}\n")
    };
    let metrics = [
        ("last_timestamp_seconds", last_sync),
        (counter, failures.into()),
    ]
    .map(metric)
    .concat();
    let respond = move |mut stream: TcpStream| {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let request: String = lines.take_while(|line| !line.is_empty()).collect();
        let body = if request.contains("/proxyMode") {
            mode
        } else {
            &metrics
        };
        write!(
            stream,
            "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    let address = (Ipv4Addr::LOCALHOST, METRICS_PORT).into();
    lab.servers
        .others
        .push(Server::tcp(&lab.node, address, respond)?);
    Ok(())
}

fn check_no_rules_because(
    lab: &mut Lab,
    failures: u32,
    log_line: &str,
    quoted: &str,
) -> Result<()> {
    lab.proxy.services.clear();
    lab.sync()?;
    start_kube_proxy(lab, 0, failures, &[log_line])?;
    lab.diagnose(&lab.dns())?.finding_mentions(quoted)
}

fn every_sync_fails(lab: &mut Lab) -> Result<()> {
    let message = match lab.proxy.mode {
        Mode::Nftables => "nftables sync failed",
        _ => "Failed to execute iptables-restore",
    };
    let line =
        format!("E0102 03:04:05.000000 1 proxier.go:1553] \"{message}\" err=\"signal: killed\"");
    check_no_rules_because(lab, 12, &line, message)
}

fn api_server_was_never_reached(lab: &mut Lab) -> Result<()> {
    let line = "E0102 03:04:05.000000 1 reflector.go:205] \"Failed to watch\" \
                err=\"failed to list *v1.Service: Unauthorized\" logger=\"UnhandledError\"";
    check_no_rules_because(lab, 0, line, "Unauthorized")
}

fn failures_are_in_the_past(lab: &mut Lab) -> Result<()> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    start_kube_proxy(
        lab,
        now,
        3,
        &["I0102 03:04:05.000000 1 shared_informer.go:356] \"Caches are synced\""],
    )?;
    lab.diagnose(&lab.dns())?;
    lab.diagnose(&lab.dns().put_to_the_doctor()).map(drop)
}

/// Keeps the kernel from loading nft_numgen, until dropped. The kernel's modprobe runs outside the
/// sandbox, so the file cannot be in /etc.
struct WithheldNumgen;

impl WithheldNumgen {
    const FILE: &str = "/lib/modprobe.d/nettrace-lab.conf";

    fn new() -> Result<Self> {
        fs::create_dir_all("/lib/modprobe.d")?;
        fs::write(Self::FILE, "install nft_numgen /bin/false\n")?;
        let withheld = Self;
        eventually("no rule uses numgen", || {
            modprobe(&["--quiet", "--remove", "nft_numgen"]).is_ok()
        })?;
        Ok(withheld)
    }
}

impl Drop for WithheldNumgen {
    fn drop(&mut self) {
        let _ = fs::remove_file(Self::FILE);
    }
}

fn kernel_lacks_numgen(lab: &mut Lab) -> Result<()> {
    let services = std::mem::take(&mut lab.proxy.services);
    lab.sync()?;
    lab.proxy.sync(&lab.plan, &lab.peer, PEER)?;
    let _withheld = WithheldNumgen::new()?;
    lab.proxy.services = services;
    ensure!(lab.sync().is_err(), "the kernel took kube-proxy's rules");
    let log = [
        "E0102 03:04:05.000000 1 proxier.go:1805] \"nftables sync failed\" err=<",
        "\t/dev/stdin:95:76-94: Error: Could not process rule: No such file or directory",
        "\tadd rule ip kube-proxy service-2QRHZV4L-default/kubernetes/tcp/https numgen random mod 1 vmap { }",
        " >",
    ];
    start_kube_proxy(lab, 0, 12, &log)?;
    let report = lab.diagnose(&lab.dns())?;
    report.finding_mentions("numgen")?;
    report.mentions("findings.0.fix.text", "iptables").map(drop)
}
