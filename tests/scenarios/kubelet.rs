//! Faults in the resolv.conf that kubelet hands to pods.

use anyhow::{Context, Result};
use lab::cluster::{KUBE_DNS, Lab};
use lab::dns::OUTSIDE_NAME;
use lab::dns::client::resolve;
use lab::judge::CAPTURE;
use lab::kubelet::{CONFIG, config};
use lab::nettrace::Nettrace;
use lab::proxy::Protocol;
use lab::question::Question;
use lab::report::Report;
use lab::scenario::Scenario;

const LOOP: &str = "dns-loop";
const MISSING: &str = "resolv-conf-missing";
const INVALID: &str = "kubelet-config-invalid";
const RESOLVED: &str = "/run/systemd/resolve/resolv.conf";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken(LOOP, doctor_sees_a_loopback_nameserver),
        Scenario::broken(LOOP, crashed_dns_server_is_behind_no_endpoints),
        Scenario::healthy(kubelet_has_a_file_without_the_stub)
            .resembles(LOOP)
            .resembles(MISSING),
        Scenario::healthy(dns_server_elsewhere_is_ready_despite_the_stub)
            .remote_backend()
            .resembles(LOOP),
        Scenario::broken(INVALID, config_does_not_parse).once(),
        Scenario::broken(MISSING, doctor_sees_a_missing_file).once(),
        Scenario::broken(MISSING, no_pod_is_left_to_probe_from),
        Scenario::broken(MISSING, config_is_written_in_other_styles).once(),
        Scenario::healthy(missing_file_is_only_in_a_comment)
            .once()
            .resembles(INVALID)
            .resembles(MISSING),
    ]
}

/// Does what kubelet and CoreDNS do as the DNS pod starts: copies the file that the config names
/// into the pod, and asks the nameserver in it.
fn dns_pod_starts(lab: &mut Lab) -> Question {
    lab.servers.local_dns.clear();
    let (node, pod) = (lab.node.clone(), lab.local.clone());
    let start = move || {
        let config = node.read(CONFIG)?;
        let (_, value) = config.rsplit_once("resolvConf").context("no resolvConf")?;
        let mut words =
            value.split(|character: char| character.is_whitespace() || "\"':}".contains(character));
        let path = words.find(|word| !word.is_empty()).context("no path")?;
        pod.write("/etc/resolv.conf", &node.read(path)?)?;
        resolve(&pod, OUTSIDE_NAME, Protocol::Udp)
    };
    Question::new("doctor", move || start().is_ok())
}

fn use_a_local_stub(lab: &Lab) -> Result<()> {
    let stub = lab.family().pick("127.0.0.53", "::1");
    lab.node.write(
        "/etc/resolv.conf",
        &format!("nameserver {stub}\noptions edns0 trust-ad\n"),
    )
}

fn doctor_sees_a_loopback_nameserver(lab: &mut Lab) -> Result<()> {
    let question = dns_pod_starts(lab);
    use_a_local_stub(lab)?;
    lab.diagnose(&question)?
        .finding_mentions("/etc/resolv.conf")
}

fn crashed_dns_server_is_behind_no_endpoints(lab: &mut Lab) -> Result<()> {
    use_a_local_stub(lab)?;
    let volume = "volumes/kubernetes.io~configmap/config-volume";
    let corefile = ".:53 {\n    errors\n    kubernetes cluster.local\n    forward . /etc/resolv.conf\n    loop\n}\n";
    lab.node.write(
        &format!("{}/{volume}/Corefile", lab.local.directory),
        corefile,
    )?;
    lab.local.log(&[
        "CoreDNS-1.12.1",
        "[FATAL] plugin/loop: Loop (127.0.0.1:55953 -> :53) detected for zone \".\", see \
         https://coredns.io/plugins/loop#troubleshooting. Query: \"HINFO 4547991.3688648.\"",
    ])?;
    lab.servers.local_dns.clear();
    lab.local.stop()?;
    lab.edit_service(KUBE_DNS, |service| service.endpoints.clear())?;
    let report = lab.diagnose(&lab.dns())?;
    report.finding_mentions("/etc/resolv.conf")?;
    report.finding_mentions("plugin/loop")
}

fn kubelet_has_a_file_without_the_stub(lab: &mut Lab) -> Result<()> {
    lab.node
        .write(RESOLVED, &lab.node.read("/etc/resolv.conf")?)?;
    lab.node.write(CONFIG, &config(lab.dns_ip(), RESOLVED))?;
    use_a_local_stub(lab)?;
    let question = dns_pod_starts(lab);
    lab.diagnose(&question).map(drop)
}

/// Its Corefile names a resolver, which this node cannot see.
fn dns_server_elsewhere_is_ready_despite_the_stub(lab: &mut Lab) -> Result<()> {
    lab.delete_pod(&lab.local)?;
    lab.node.run(&format!("rm -r {}", lab.local.directory))?;
    use_a_local_stub(lab)?;
    let report = lab.diagnose(&lab.outside_dns().put_to_the_doctor())?;
    report.mentions("notes", "Corefile").map(drop)
}

fn config_does_not_parse(lab: &mut Lab) -> Result<()> {
    let valid = lab.node.read(CONFIG)?;
    let pasted = format!("```yaml\n{valid}```\n");
    for flawed in [
        valid.replace("\n- ", "\n\t- "),
        valid.replace(":\n- ", ": "),
        String::new(),
        pasted,
    ] {
        lab.node.write(CONFIG, &flawed)?;
        let run = Nettrace::on(&lab.node, &format!("doctor --json --write {CAPTURE}")).run()?;
        let report = Report::of(&run)?;
        lab.judge_finished(&report)?;
        report.mentions("findings.0.summary", CONFIG)?;
    }
    Ok(())
}

fn check_missing(lab: &Lab, question: &Question, config: &str) -> Result<()> {
    lab.node.write(CONFIG, config)?;
    let report = lab.diagnose(question)?;
    report.finding_mentions(RESOLVED)?;
    report.finding_mentions(CONFIG)
}

fn doctor_sees_a_missing_file(lab: &mut Lab) -> Result<()> {
    let question = dns_pod_starts(lab);
    check_missing(lab, &question, &config(lab.dns_ip(), RESOLVED))
}

fn no_pod_is_left_to_probe_from(lab: &mut Lab) -> Result<()> {
    let question = dns_pod_starts(lab).asked_as("dns").without_a_journey();
    // The DNS pod keeps its link, so that the client can tell if a fix lets it start.
    lab.local.stop()?;
    lab.delete_pod(&lab.client)?;
    lab.proxy.services.clear();
    lab.sync()?;
    check_missing(lab, &question, &config(lab.dns_ip(), RESOLVED))
}

fn config_is_written_in_other_styles(lab: &mut Lab) -> Result<()> {
    let question = dns_pod_starts(lab);
    let from_windows =
        format!("\u{feff}kind: KubeletConfiguration\r\nresolvConf: '{RESOLVED}' # edited\r\n");
    let json = format!("{{\"kind\": \"KubeletConfiguration\", \"resolvConf\": \"{RESOLVED}\"}}");
    [from_windows, json]
        .iter()
        .try_for_each(|config| check_missing(lab, &question, config))
}

fn missing_file_is_only_in_a_comment(lab: &mut Lab) -> Result<()> {
    let current = lab.node.read(CONFIG)?;
    lab.node
        .write(CONFIG, &format!("# resolvConf: {RESOLVED}\n{current}"))?;
    let question = dns_pod_starts(lab);
    lab.diagnose(&question).map(drop)
}
