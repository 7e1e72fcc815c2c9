//! A node where Cilium, through the lab's stand-in, does the work of kube-proxy.

mod policies;

use std::fs;
use std::io::ErrorKind;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use lab::cilium::Direction::Egress;
use lab::cilium::{Balancer, Cilium, DropReason, Options, Release, SOCKET, UnknownLayout};
use lab::cluster::{KUBE_DNS, Lab, TARGET_PORT, WEB};
use lab::dns::{self};
use lab::judge::CAPTURE;
use lab::machine::eventually;
use lab::nettrace::Nettrace;
use lab::proxy::Mode;
use lab::question::Question;
use lab::report::Report;
use lab::scenario::{Body, Scenario};
use lab::server::connect;
use nix::sys::signal::Signal;

const NO_ENDPOINTS: &str = "no-endpoints";
const MISSING: &str = "service-rules-missing";
const NO_LISTENER: &str = "no-listener";
const BPF_DROP: &str = "bpf-program-drop";
/// Enough for a client to meet each of two backends.
const ATTEMPTS: usize = 30;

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
        Scenario::custom(monitor_knows_a_service_by_its_backend),
        healthy(unknown_map_version_works),
        healthy(unknown_value_size_works),
        Scenario::custom(unknown_layout_proves_nothing),
    ];
    let services = in_ipv4.map(Scenario::once).into_iter();
    let all = services
        .chain([in_both_families(healthy(service_is_asked_for_by_name))])
        .chain(policies::scenarios());
    all.map(Scenario::routed).collect()
}

fn in_both_families(scenario: Scenario) -> Scenario {
    scenario.modes(&[Mode::Nftables]).in_both_families()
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
    report.mentions("exchanges", lab.web_backend()).map(drop)
}

fn tc_reaches_dns_and_a_service(lab: &mut Lab) -> Result<()> {
    let options = Options {
        classic_tc: true,
        ..Options::with(Balancer::TcDropping)
    };
    let report = check_dns_and_web(lab, options)?;
    report.mentions("exchanges", lab.web_backend()).map(drop)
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
    report.mentions("exchanges", lab.web_backend()).map(drop)
}

fn service_is_asked_for_by_name(lab: &mut Lab) -> Result<()> {
    let cilium = Cilium::install(lab, Options::default())?;
    let report = cilium.diagnose(lab, &lab.web().asked_as(&format!("service {WEB}")))?;
    report.mentions("exchanges", lab.web_backend()).map(drop)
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
    report.mentions("exchanges", lab.web_backend())?;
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

fn monitor_knows_a_service_by_its_backend(lab: &mut Lab) -> Result<()> {
    let (_cilium, question) = with_second_backend(lab, dead_backend(lab))?;
    let incident =
        crate::monitor::Monitor::start(lab)?.only_incident(NO_LISTENER, || _ = question.works())?;
    ensure!(incident["service"] == WEB, "it is not of {WEB}");
    Ok(())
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
