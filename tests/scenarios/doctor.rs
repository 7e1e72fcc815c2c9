//! The commands that send nothing: `doctor` and `explain`.

use anyhow::{Result, ensure};
use lab::cluster::{KUBE_DNS, Lab};
use lab::kubelet::SEARCH;
use lab::nettrace::Nettrace;
use lab::proxy::{Mode, Protocol, Service};
use lab::scenario::Scenario;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::healthy(good_node_has_no_findings),
        Scenario::broken("bridge-netfilter-off", bridge_netfilter_is_off).in_guests_too(),
        Scenario::healthy(routed_node_needs_no_bridge_netfilter)
            .routed()
            .resembles("bridge-netfilter-off"),
        Scenario::broken("forwarding-off", forwarding_is_off).remote_backend(),
        Scenario::healthy(rules_in_both_backends_are_a_note).modes(&[Mode::IptablesNft]),
        Scenario::healthy(tenants_dns_service_is_not_the_clusters).resembles("no-endpoints"),
        Scenario::broken("no-endpoints", clusters_dns_service_has_a_name_of_its_own).once(),
        Scenario::custom(explain_knows_every_cause).once(),
    ]
}

fn good_node_has_no_findings(lab: &mut Lab) -> Result<()> {
    let sent = lab.count_probes()?;
    let report = lab.observe(&lab.dns().put_to_the_doctor())?;
    sent.ensure_none()?;
    report.has("visibility.tracepoints", true)?;
    lab.diagnose(&lab.dns().put_to_the_doctor()).map(drop)
}

fn bridge_netfilter_is_off(lab: &mut Lab) -> Result<()> {
    lab.disable_bridge_netfilter()?;
    lab.diagnose(&lab.dns().put_to_the_doctor())?
        .proves_nothing()
}

fn routed_node_needs_no_bridge_netfilter(lab: &mut Lab) -> Result<()> {
    lab.disable_bridge_netfilter()?;
    lab.diagnose(&lab.dns().put_to_the_doctor()).map(drop)
}

fn forwarding_is_off(lab: &mut Lab) -> Result<()> {
    lab.node.sysctl(lab.family().forwarding_sysctl(), "0")?;
    lab.diagnose(&lab.dns().put_to_the_doctor())?
        .proves_nothing()
}

fn rules_in_both_backends_are_a_note(lab: &mut Lab) -> Result<()> {
    lab.add_iptables(
        Mode::IptablesLegacy,
        "filter",
        "-A INPUT -p tcp --dport 23 -j DROP",
    )?;
    lab.diagnose(&lab.dns().put_to_the_doctor())?
        .mentions("notes", "legacy")
        .map(drop)
}

fn tenants_dns_service_is_not_the_clusters(lab: &mut Lab) -> Result<()> {
    let address = (lab.plan.service(lab.family(), 5), 53).into();
    let mut tenants = Service::new(("dev/coredns", "dns"), Protocol::Udp, address, address);
    tenants.endpoints.clear();
    lab.proxy.services.push(tenants);
    lab.sync()?;
    // As in a virtual cluster, the tenant's pods use it.
    lab.add_pod("dev/app", 3)?
        .use_nameserver(address.ip(), SEARCH)?;
    lab.diagnose(&lab.dns().put_to_the_doctor()).map(drop)
}

fn clusters_dns_service_has_a_name_of_its_own(lab: &mut Lab) -> Result<()> {
    lab.edit_service(KUBE_DNS, |service| {
        service.name = "platform/resolver";
        service.endpoints.clear();
    })?;
    lab.diagnose(&lab.dns().put_to_the_doctor())?
        .finding_mentions("platform/resolver")
}

fn explain_knows_every_cause(lab: &mut Lab) -> Result<()> {
    let explain = |cause: &str| {
        Nettrace::on(&lab.node, format!("explain {cause}").trim_end())
            .as_nobody()
            .run()
    };
    let listing = explain("")?.stdout;
    ensure!(listing.contains("packet-dropped\n"), "it lists {listing}");
    for cause in listing.lines() {
        let run = explain(cause)?;
        let is_explained = run.stdout.contains(cause) && run.stdout.lines().count() > 2;
        ensure!(
            run.code == Some(0) && is_explained,
            "{cause}: {}{}",
            run.stdout,
            run.stderr
        );
    }
    explain("no-such-cause")?.refused_about("no-such-cause")
}
