//! A node where Cilium, through the lab's stand-in, does the work of kube-proxy and the firewall.

use std::fs;
use std::io::ErrorKind;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use lab::cilium::Action::{Allow, AllowNames, Deny};
use lab::cilium::Direction::{Egress, Ingress};
use lab::cilium::{Balancer, Cilium, DropReason, Options, Policy, Release, SOCKET, UnknownLayout};
use lab::cluster::{KUBE_DNS, Lab, TARGET_PORT, WEB};
use lab::dns::wire::Message;
use lab::dns::{self, Code, OUTSIDE_NAME};
use lab::judge::CAPTURE;
use lab::machine::eventually;
use lab::nettrace::Nettrace;
use lab::proxy::Mode;
use lab::question::Question;
use lab::report::Report;
use lab::scenario::{Body, Scenario};
use lab::server::{connect, exchange};
use nix::sys::signal::Signal;
use serde_json::json;

const NO_ENDPOINTS: &str = "no-endpoints";
const MISSING: &str = "service-rules-missing";
const POLICY: &str = "network-policy-drop";
const NO_LISTENER: &str = "no-listener";
const BPF_DROP: &str = "bpf-program-drop";
/// Enough for a client to meet each of two backends.
const ATTEMPTS: usize = 30;
/// A star is one label, and the search list makes names of every length.
const CLUSTER_NAMES: &[&str] = &[
    "*.*.*.cluster.local",
    "*.*.*.*.cluster.local",
    "*.*.*.*.*.cluster.local",
    "*.*.*.*.*.*.cluster.local",
    "*.*.*.*.*.*.*.cluster.local",
];

pub fn scenarios() -> Vec<Scenario> {
    let in_ipv4 = [
        healthy(sockets_reach_dns_and_a_service),
        healthy(tc_reaches_dns_and_a_service),
        healthy(host_routing_reaches_another_node).remote_backend(),
        healthy(both_backends_are_probed),
        healthy(terminating_backend_is_not_chosen).resembles(NO_LISTENER),
        healthy(oldest_release_works),
        broken(NO_ENDPOINTS, connect_finds_no_backend),
        broken(NO_ENDPOINTS, older_connect_is_not_permitted),
        broken(NO_ENDPOINTS, oldest_release_ignores_an_empty_service).resembles(MISSING),
        broken(NO_ENDPOINTS, dns_has_no_backend),
        broken(NO_ENDPOINTS, tc_drops_for_want_of_a_backend),
        broken(NO_ENDPOINTS, tc_rejects_for_want_of_a_backend).resembles(NO_LISTENER),
        broken(NO_ENDPOINTS, no_backend_and_no_agent),
        broken(NO_ENDPOINTS, watched_client_finds_no_backend),
        broken(MISSING, service_is_missing_from_the_maps).resembles(NO_ENDPOINTS),
        broken(NO_LISTENER, one_backend_of_two_is_dead),
        broken(NO_LISTENER, watched_client_meets_a_dead_backend),
        broken(NO_LISTENER, watch_takes_up_a_new_backend),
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
        healthy(unknown_map_version_works),
        healthy(unknown_value_size_works),
        Scenario::custom(unknown_layout_proves_nothing),
    ];
    let in_both_families = [
        healthy(service_is_asked_for_by_name),
        broken(POLICY, denial_after_translation_at_tc),
    ];
    let in_both_families =
        in_both_families.map(|one| one.modes(&[Mode::Nftables]).in_both_families());
    let all = in_ipv4
        .map(Scenario::once)
        .into_iter()
        .chain(in_both_families);
    all.map(Scenario::routed).collect()
}

fn healthy(body: impl Body) -> Scenario {
    Scenario::healthy(body)
        .resembles(MISSING)
        .resembles(NO_ENDPOINTS)
}

/// Cilium's drops have reasons, so "a program dropped it" is never the best answer.
fn broken(cause: &'static str, body: impl Body) -> Scenario {
    Scenario::broken(cause, body).resembles(BPF_DROP)
}

fn web_backend(lab: &Lab) -> SocketAddr {
    SocketAddr::new(lab.local.ip(), TARGET_PORT)
}

fn check_dns_and_web(lab: &mut Lab, options: Options) -> Result<Report> {
    let cilium = Cilium::install(lab, options)?;
    let unconnected = dns::client::LongLivedClient::open(&lab.client, lab.dns_ip())?;
    unconnected.resolve()?;
    let peer = lab
        .client
        .enter(|| Ok(connect(lab.web_address())?.peer_addr()?))?;
    ensure!(
        peer == lab.web_address(),
        "the client can see that it reached {peer}"
    );
    cilium.diagnose(lab, &lab.dns().put_to_the_doctor())?;
    cilium.diagnose(lab, &lab.dns())?;
    cilium.diagnose(lab, &lab.web())
}

fn sockets_reach_dns_and_a_service(lab: &mut Lab) -> Result<()> {
    let report = check_dns_and_web(lab, Options::default())?;
    report.mentions("exchanges", web_backend(lab)).map(drop)
}

fn tc_reaches_dns_and_a_service(lab: &mut Lab) -> Result<()> {
    let options = Options {
        classic_tc: true,
        ..Options::with(Balancer::TcDropping)
    };
    let report = check_dns_and_web(lab, options)?;
    report.mentions("exchanges", web_backend(lab)).map(drop)
}

fn host_routing_reaches_another_node(lab: &mut Lab) -> Result<()> {
    let options = Options {
        host_routing: true,
        ..Options::default()
    };
    let report = check_dns_and_web(lab, options)?;
    report.mentions("exchanges", lab.remote.ip()).map(drop)
}

fn oldest_release_works(lab: &mut Lab) -> Result<()> {
    let report = check_dns_and_web(lab, Options::of(Release::Oldest))?;
    report.mentions("exchanges", web_backend(lab)).map(drop)
}

fn service_is_asked_for_by_name(lab: &mut Lab) -> Result<()> {
    let cilium = Cilium::install(lab, Options::default())?;
    let report = cilium.diagnose(lab, &lab.web().asked_as(&format!("service {WEB}")))?;
    report.mentions("exchanges", web_backend(lab)).map(drop)
}

/// Gives the web Service a second backend, and a client that meets both.
fn with_second_backend(lab: &mut Lab, backend: SocketAddr) -> Result<(Cilium, Question)> {
    let options = Options {
        host_routing: true,
        ..Options::default()
    };
    let cilium = Cilium::install(lab, options)?;
    cilium.edit_service(WEB, |service| service.endpoints.push(backend))?;
    Ok((cilium, lab.web().repeated(ATTEMPTS)))
}

fn dead_backend(lab: &Lab) -> SocketAddr {
    SocketAddr::new(lab.local.ip(), TARGET_PORT + 1)
}

fn both_backends_are_probed(lab: &mut Lab) -> Result<()> {
    let second = SocketAddr::new(lab.remote.ip(), TARGET_PORT);
    let (cilium, question) = with_second_backend(lab, second)?;
    let report = cilium.diagnose(lab, &question)?;
    report.mentions("exchanges", web_backend(lab))?;
    report.mentions("exchanges", second).map(drop)
}

fn terminating_backend_is_not_chosen(lab: &mut Lab) -> Result<()> {
    let (cilium, question) = with_second_backend(lab, dead_backend(lab))?;
    cilium.terminate(dead_backend(lab))?;
    cilium.diagnose(lab, &question).map(drop)
}

fn one_backend_of_two_is_dead(lab: &mut Lab) -> Result<()> {
    let (cilium, question) = with_second_backend(lab, dead_backend(lab))?;
    let report = cilium.diagnose(lab, &question)?;
    report.finding_mentions(dead_backend(lab).port())
}

fn watched_client_meets_a_dead_backend(lab: &mut Lab) -> Result<()> {
    let (cilium, question) = with_second_backend(lab, dead_backend(lab))?;
    let report = cilium.diagnose(lab, &question.watched())?;
    report.finding_mentions(dead_backend(lab).port())
}

fn watch_takes_up_a_new_backend(lab: &mut Lab) -> Result<()> {
    let (cilium, backend) = (Cilium::install(lab, Options::default())?, dead_backend(lab));
    let arguments = format!("service {WEB} --watch --json --write {CAPTURE}");
    let watcher = Nettrace::on(&lab.node, &arguments).watch()?;
    cilium.edit_service(WEB, |service| service.endpoints = vec![backend])?;
    let target = format!("\"port\":{}", backend.port());
    eventually("the watch follows the new backend", || {
        fs::read_to_string(CAPTURE).is_ok_and(|capture| capture.contains(&target))
    })?;
    ensure!(!lab.web().works(), "the new backend answers");
    lab.judge_finished(&Report::of(&watcher.finish(Some(Signal::SIGINT))?)?)
}

/// Empties the web Service, and checks how a client's `connect` then fails.
fn without_backends(lab: &mut Lab, options: Options, wanted: ErrorKind) -> Result<Cilium> {
    let cilium = Cilium::install(lab, options)?;
    cilium.edit_service(WEB, |service| service.endpoints.clear())?;
    let error = lab.client.enter(|| Ok(connect(lab.web_address()).err()))?;
    let kind = error.map(|error| error.kind());
    ensure!(
        kind == Some(wanted),
        "connect gave {kind:?}, not {wanted:?}"
    );
    Ok(cilium)
}

/// A call that the socket program rejects sends no packet.
fn check_no_endpoints(lab: &Lab, cilium: &Cilium, question: Question) -> Result<()> {
    let report = cilium.diagnose(lab, &question.without_a_journey())?;
    report.finding_mentions(WEB)
}

fn connect_finds_no_backend(lab: &mut Lab) -> Result<()> {
    let cilium = without_backends(lab, Options::default(), ErrorKind::HostUnreachable)?;
    check_no_endpoints(lab, &cilium, lab.web())
}

fn older_connect_is_not_permitted(lab: &mut Lab) -> Result<()> {
    let cilium = without_backends(
        lab,
        Options::of(Release::Older),
        ErrorKind::PermissionDenied,
    )?;
    check_no_endpoints(lab, &cilium, lab.web())
}

/// The packet leaves the node with the Service's address, as if there were no such Service.
fn oldest_release_ignores_an_empty_service(lab: &mut Lab) -> Result<()> {
    let cilium = without_backends(lab, Options::of(Release::Oldest), ErrorKind::TimedOut)?;
    check_no_endpoints(lab, &cilium, lab.web())
}

fn tc_drops_for_want_of_a_backend(lab: &mut Lab) -> Result<()> {
    let cilium = without_backends(
        lab,
        Options::with(Balancer::TcDropping),
        ErrorKind::TimedOut,
    )?;
    cilium.ensure_drops(&lab.web(), DropReason::NoBackend, Egress)?;
    cilium.diagnose(lab, &lab.web())?.finding_mentions(WEB)
}

fn tc_rejects_for_want_of_a_backend(lab: &mut Lab) -> Result<()> {
    let options = Options::with(Balancer::TcRejecting);
    let cilium = without_backends(lab, options, ErrorKind::ConnectionRefused)?;
    cilium.diagnose(lab, &lab.web())?.finding_mentions(WEB)
}

fn watched_client_finds_no_backend(lab: &mut Lab) -> Result<()> {
    let cilium = without_backends(lab, Options::default(), ErrorKind::HostUnreachable)?;
    check_no_endpoints(lab, &cilium, lab.web().watched())
}

/// The maps hold no names.
fn no_backend_and_no_agent(lab: &mut Lab) -> Result<()> {
    let options = Options {
        without_agent: true,
        ..Options::default()
    };
    let cilium = without_backends(lab, options, ErrorKind::HostUnreachable)?;
    let report = cilium.diagnose(lab, &lab.web().without_a_journey())?;
    report.finding_mentions(lab.web_address().ip())
}

fn dns_has_no_backend(lab: &mut Lab) -> Result<()> {
    let cilium = Cilium::install(lab, Options::default())?;
    cilium.edit_service(KUBE_DNS, |service| service.endpoints.clear())?;
    let report = cilium.diagnose(lab, &lab.dns().without_a_journey())?;
    report.finding_mentions(KUBE_DNS)
}

fn service_is_missing_from_the_maps(lab: &mut Lab) -> Result<()> {
    let cilium = Cilium::install(lab, Options::default())?;
    cilium.remove_from_the_maps(WEB)?;
    let curl = format!("curl -sf --unix-socket {SOCKET} http://localhost/v1/service");
    let is_listed = lab.node.run(&curl)?.contains(r#""name":"web""#);
    ensure!(is_listed, "the agent does not list {WEB}");
    cilium.diagnose(lab, &lab.web())?.finding_mentions("Cilium")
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

fn with_unknown(layout: UnknownLayout) -> Options {
    Options {
        unknown_layout: Some(layout),
        ..Options::default()
    }
}

fn unknown_map_version_works(lab: &mut Lab) -> Result<()> {
    let report = check_dns_and_web(lab, with_unknown(UnknownLayout::VersionSuffix))?;
    report.mentions("notes", "layout").map(drop)
}

fn unknown_value_size_works(lab: &mut Lab) -> Result<()> {
    let report = check_dns_and_web(lab, with_unknown(UnknownLayout::ValueSize))?;
    report.mentions("notes", "layout").map(drop)
}

/// The Service really is missing, but nothing that nettrace can read says so.
fn unknown_layout_proves_nothing(lab: &mut Lab) -> Result<()> {
    let cilium = Cilium::install(lab, with_unknown(UnknownLayout::ValueSize))?;
    cilium.remove_from_the_maps(WEB)?;
    ensure!(
        !lab.web().works(),
        "the fault did not stop an ordinary client"
    );
    let report = cilium.undisturbed_by(|| lab.observe(&lab.web()))?;
    ensure!(
        report.text("status") != "healthy",
        "the Service is called healthy"
    );
    report.mentions("notes", "layout")?.proves_nothing()
}
