//! Cilium's policies and its DNS proxy.

use anyhow::{Result, ensure};
use lab::cilium::Action::{Allow, AllowNames, Deny};
use lab::cilium::Direction::{Egress, Ingress};
use lab::cilium::{Balancer, Cilium, DropReason, Options, Policy, Release};
use lab::cluster::{Lab, TARGET_PORT};
use lab::dns::wire::Message;
use lab::dns::{self, Code, OUTSIDE_NAME};
use lab::report::Report;
use lab::scenario::Scenario;
use lab::server::exchange;
use serde_json::json;

use super::{broken, healthy, in_both_families};

const POLICY: &str = "network-policy-drop";
/// A star is one label, and the search list makes names of every length.
const CLUSTER_NAMES: &[&str] = &[
    "*.*.*.cluster.local",
    "*.*.*.*.cluster.local",
    "*.*.*.*.*.cluster.local",
    "*.*.*.*.*.*.cluster.local",
    "*.*.*.*.*.*.*.cluster.local",
];

pub fn scenarios() -> impl Iterator<Item = Scenario> {
    let in_ipv4 = [
        healthy(policies_allow_the_flows).resembles(POLICY),
        broken(POLICY, no_egress_rule_allows_it),
        broken(POLICY, no_ingress_rule_allows_it),
        broken(POLICY, rule_denies_it),
        broken(POLICY, policy_without_rules_isolates_the_server),
        broken(POLICY, oldest_release_denies_ingress),
        broken(POLICY, denial_without_drop_notifications),
        broken(POLICY, denial_and_no_agent),
        healthy(dns_proxy_allows_the_name).resembles(POLICY),
        broken(POLICY, dns_proxy_refuses_the_name),
        broken(POLICY, watched_client_is_denied),
        broken(POLICY, watched_name_is_refused),
    ];
    let at_tc = in_both_families(broken(POLICY, denial_after_translation_at_tc));
    in_ipv4.map(Scenario::once).into_iter().chain([at_tc])
}

fn client_may_only_resolve(lab: &Lab) -> Policy {
    Policy::isolating(&lab.client, Egress, "only-dns").with(Allow, Some(&lab.local), dns::PORT)
}

fn server_takes_only_dns(lab: &Lab) -> Policy {
    Policy::isolating(&lab.local, Ingress, "serve-dns").with(Allow, None, dns::PORT)
}

/// Applies `policy`, which must stop the web client for `reason` and leave DNS working.
fn diagnose_denial(
    lab: &Lab,
    cilium: &Cilium,
    policy: &Policy,
    reason: DropReason,
) -> Result<Report> {
    cilium.apply(policy)?;
    lab.dns().wait_until_it_works()?;
    cilium.ensure_drops(&lab.web(), reason, policy.direction)?;
    let report = cilium.diagnose(lab, &lab.web())?;
    let (pod, side) = match policy.direction {
        Egress => (&lab.client, "egress"),
        Ingress => (&lab.local, "ingress"),
    };
    report.mentions("findings.0.summary", &pod.name)?;
    report.mentions("findings.0.summary", side)?;
    report.offers_no_command()?;
    Ok(report)
}

fn ensure_names_only(report: &Report, policy: &Policy) -> Result<()> {
    let named = report.list("findings.0.policies").iter();
    let named: Vec<_> = named.map(|one| json!([one["kind"], one["name"]])).collect();
    ensure!(
        named == [json!([policy.kind, policy.name])],
        "the finding names {named:?}, not {}",
        policy.name
    );
    Ok(())
}

fn check_named_denial(lab: &mut Lab, options: Options, policy: &Policy) -> Result<()> {
    let cilium = Cilium::install(lab, options)?;
    let report = diagnose_denial(lab, &cilium, policy, DropReason::NotAllowed)?;
    ensure_names_only(&report, policy)
}

fn policies_allow_the_flows(lab: &mut Lab) -> Result<()> {
    let cilium = Cilium::install(lab, Options::default())?;
    cilium.apply(&client_may_only_resolve(lab).with(Allow, Some(&lab.local), TARGET_PORT))?;
    cilium.apply(&server_takes_only_dns(lab).with(Allow, Some(&lab.client), TARGET_PORT))?;
    cilium.diagnose(lab, &lab.dns())?;
    cilium.diagnose(lab, &lab.web()).map(drop)
}

/// The server's policy would allow it, and must not be blamed.
fn no_egress_rule_allows_it(lab: &mut Lab) -> Result<()> {
    let (cilium, policy) = (
        Cilium::install(lab, Options::default())?,
        client_may_only_resolve(lab),
    );
    cilium.apply(&server_takes_only_dns(lab).with(Allow, None, TARGET_PORT))?;
    ensure_names_only(
        &diagnose_denial(lab, &cilium, &policy, DropReason::NotAllowed)?,
        &policy,
    )
}

/// The drop is on the client's veth, though the client's own policy allows the flow.
fn no_ingress_rule_allows_it(lab: &mut Lab) -> Result<()> {
    let (cilium, policy) = (
        Cilium::install(lab, Options::default())?,
        server_takes_only_dns(lab),
    );
    cilium.apply(&client_may_only_resolve(lab).with(Allow, None, TARGET_PORT))?;
    ensure_names_only(
        &diagnose_denial(lab, &cilium, &policy, DropReason::NotAllowed)?,
        &policy,
    )
}

fn rule_denies_it(lab: &mut Lab) -> Result<()> {
    let cilium = Cilium::install(lab, Options::default())?;
    cilium.apply(&server_takes_only_dns(lab).with(Allow, None, TARGET_PORT))?;
    let policy = Policy::isolating(&lab.local, Ingress, "ban-client").with(
        Deny,
        Some(&lab.client),
        TARGET_PORT,
    );
    ensure_names_only(
        &diagnose_denial(lab, &cilium, &policy, DropReason::Denied)?,
        &policy,
    )
}

/// The endpoint's description does not name such a policy.
fn policy_without_rules_isolates_the_server(lab: &mut Lab) -> Result<()> {
    let cilium = Cilium::install(lab, Options::of(Release::Newest))?;
    cilium.apply(&Policy::isolating(&lab.local, Ingress, "default-deny"))?;
    cilium.ensure_drops(&lab.dns(), DropReason::NotAllowed, Ingress)?;
    let report = cilium.diagnose(lab, &lab.dns())?;
    report.mentions("findings.0.summary", &lab.local.name)?;
    report.offers_no_command()
}

fn oldest_release_denies_ingress(lab: &mut Lab) -> Result<()> {
    check_named_denial(
        lab,
        Options::of(Release::Oldest),
        &server_takes_only_dns(lab),
    )
}

fn denial_after_translation_at_tc(lab: &mut Lab) -> Result<()> {
    check_named_denial(
        lab,
        Options::with(Balancer::TcDropping),
        &server_takes_only_dns(lab),
    )
}

/// The dropped packet carries no reason, so only the policy maps tell.
fn denial_without_drop_notifications(lab: &mut Lab) -> Result<()> {
    let options = Options {
        without_drop_notifications: true,
        ..Options::default()
    };
    check_named_denial(lab, options, &server_takes_only_dns(lab))
}

fn denial_and_no_agent(lab: &mut Lab) -> Result<()> {
    let options = Options {
        without_agent: true,
        ..Options::default()
    };
    let cilium = Cilium::install(lab, options)?;
    let report = diagnose_denial(
        lab,
        &cilium,
        &client_may_only_resolve(lab),
        DropReason::NotAllowed,
    )?;
    let named = report.list("findings.0.policies");
    ensure!(named.is_empty(), "nothing could have named {named:?}");
    Ok(())
}

/// Sends the client's DNS through the proxy, and checks that it refuses a name from outside.
fn allow_only_cluster_names(lab: &mut Lab) -> Result<(Cilium, Policy)> {
    let cilium = Cilium::install(lab, Options::default())?;
    lab.outside_dns().wait_until_it_works()?;
    let policy = Policy::isolating(&lab.client, Egress, "cluster-names");
    let policy = policy.with(AllowNames(CLUSTER_NAMES), Some(&lab.local), dns::PORT);
    cilium.apply(&policy)?;
    lab.dns().wait_until_it_works()?;
    let (server, query) = (
        (lab.dns_ip(), dns::PORT).into(),
        dns::query(OUTSIDE_NAME, lab.family()),
    );
    let reply = lab.client.enter(|| Ok(exchange(server, &query)?))?;
    let is_refused = Message::parse(&reply).is_some_and(|reply| reply.has_code(Code::Refused));
    ensure!(is_refused, "the proxy did not refuse {OUTSIDE_NAME}");
    Ok((cilium, policy))
}

fn dns_proxy_allows_the_name(lab: &mut Lab) -> Result<()> {
    let (cilium, _) = allow_only_cluster_names(lab)?;
    cilium.diagnose(lab, &lab.dns()).map(drop)
}

fn dns_proxy_refuses_the_name(lab: &mut Lab) -> Result<()> {
    let (cilium, policy) = allow_only_cluster_names(lab)?;
    let report = cilium.diagnose(lab, &lab.outside_dns())?;
    report.finding_mentions(OUTSIDE_NAME)?;
    report.offers_no_command()?;
    ensure_names_only(&report, &policy)
}

fn watched_client_is_denied(lab: &mut Lab) -> Result<()> {
    let (cilium, policy) = (
        Cilium::install(lab, Options::default())?,
        server_takes_only_dns(lab),
    );
    cilium.apply(&policy)?;
    ensure_names_only(&cilium.diagnose(lab, &lab.web().watched())?, &policy)
}

fn watched_name_is_refused(lab: &mut Lab) -> Result<()> {
    let (cilium, policy) = allow_only_cluster_names(lab)?;
    ensure_names_only(
        &cilium.diagnose(lab, &lab.outside_dns().watched())?,
        &policy,
    )
}
