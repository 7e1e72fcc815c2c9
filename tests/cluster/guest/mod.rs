//! The second report: kube-proxy in nftables mode on a kernel without `numgen`.
//!
//! Withholding a module affects the whole kernel, so this runs only in a guest. kube-proxy and
//! CoreDNS are real; the nodes and pods are the lab's.

mod api;
mod container;

use std::fs;

use anyhow::{Result, ensure};
use lab::cluster::{Lab, Shape};
use lab::judge::CAPTURE;
use lab::kubelet::Pod;
use lab::machine::modprobe;
use lab::nettrace::Nettrace;
use lab::plan::Family;
use lab::proxy::Mode;
use lab::report::Report;

use self::api::Api;
use self::container::Container;
use crate::ask::{expect_broken, expect_healthy, remember};
use crate::cluster::CLUSTER_NAME;
use crate::setup::control_plane::kubeconfig;
use crate::setup::wait::until;

pub const NAME: &str = "report_2_kernel_feature_missing";
/// The kernel runs modprobe outside the sandbox, whose /etc it would not see.
const MODPROBE_RULE: &str = "/usr/lib/modprobe.d/no-numgen.conf";

pub fn kernel_feature_missing() -> Result<()> {
    modprobe(&["--remove", "nft_numgen"])?;
    fs::create_dir_all("/usr/lib/modprobe.d")?;
    fs::write(MODPROBE_RULE, "install nft_numgen /bin/false\n")?;
    let result = without_numgen();
    fs::remove_file(MODPROBE_RULE)?;
    result
}

fn without_numgen() -> Result<()> {
    let mut lab = Lab::build(0, Mode::IptablesNft, Family::V4, Shape::default())?;
    lab.servers.local_dns.clear();
    lab.node.nft("flush ruleset")?;
    let api = Api::serve(&lab)?;
    let proxy_pod = Pod::start(&lab.plan, &lab.node, "kube-system/kube-proxy", None)?;
    let mut proxy = start_kube_proxy(&lab, &proxy_pod, &api, "nftables")?;
    let coredns = start_coredns(&lab, &api)?;

    proxy.wait_for("nftables sync failed")?;
    ensure!(
        look_up(&lab).is_err(),
        "the fault did not stop an ordinary client"
    );
    for question in ["dns", "doctor"] {
        coredns.publish_log()?;
        proxy.publish_log()?;
        let report = ask(&lab, question)?;
        expect_broken(&report, "kernel-feature-missing")?;
        report.mentions("findings.0.summary", "numgen")?;
        report.mentions("findings.0.fix.text", "iptables")?;
    }

    // The advice must work. CoreDNS restarts to be rid of its back-off.
    drop((proxy, coredns));
    api.mark_dns_ready();
    let proxy = start_kube_proxy(&lab, &proxy_pod, &api, "iptables")?;
    until("kube-proxy has written rules", || {
        lab.node.shell("nft list ruleset | grep -q KUBE-SEP-")
    })?;
    let mut coredns = start_coredns(&lab, &api)?;
    coredns.wait_for("CoreDNS-")?;
    until("DNS works", || look_up(&lab))?;
    coredns.publish_log()?;
    proxy.publish_log()?;
    expect_healthy(&ask(&lab, "dns")?)
}

fn start_kube_proxy(lab: &Lab, pod: &Pod, api: &Api, mode: &str) -> Result<Container> {
    let access = kubeconfig(
        &format!("http://{}", api.address),
        "",
        serde_json::json!({}),
    );
    pod.write("/var/lib/kube-proxy/kubeconfig.conf", &access)?;
    let arguments = format!(
        "--kubeconfig=/var/lib/kube-proxy/kubeconfig.conf --proxy-mode={mode} \
         --conntrack-max-per-core=0 --cluster-cidr={}",
        lab.plan.cluster_range(lab.family()).trunc()
    );
    Container::start(pod, "kube-proxy", &arguments)
}

/// Like any pod, it reaches the API server through a Service.
fn start_coredns(lab: &Lab, api: &Api) -> Result<Container> {
    let corefile = format!(
        ".:53 {{\n errors\n kubernetes cluster.local {{\n  endpoint http://{}\n }}\n \
         forward . /etc/resolv.conf\n}}\n",
        api.service
    );
    lab.local.write("/var/lib/Corefile", &corefile)?;
    Container::start(&lab.local, "coredns", "-conf /var/lib/Corefile")
}

/// The C library's own look-up, as an ordinary client makes it.
fn look_up(lab: &Lab) -> Result<String> {
    let options = "RES_OPTIONS='timeout:1 attempts:1'";
    lab.client
        .shell(&format!("{options} getent -s dns ahostsv4 {CLUSTER_NAME}."))
}

fn ask(lab: &Lab, question: &str) -> Result<Report> {
    let _ = fs::remove_file(CAPTURE);
    let saving = if question == "doctor" {
        String::new()
    } else {
        format!("--write {CAPTURE}")
    };
    let run = Nettrace::on(&lab.node, &format!("{question} --json {saving}")).run()?;
    remember(&format!("nettrace {question}"), &run);
    Report::of(&run)
}
