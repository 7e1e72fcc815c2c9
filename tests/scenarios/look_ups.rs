//! Faults that show only to a client that resolves as a real library does.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use lab::cluster::{KUBE_DNS, Lab};
use lab::dns::server::{Action, Zones};
use lab::dns::wire::PTR;
use lab::dns::{self, API_NAME, Code, OUTSIDE_NAME, WEB_NAME};
use lab::kubelet::SEARCH;
use lab::library::Library::{self, Glibc, Musl};
use lab::question::Question;
use lab::scenario::Scenario;
use lab::server::Server;

const UNKNOWN: &str = "dns-name-unknown";
const SLOW: &str = "dns-slow";
const TYPE: &str = "dns-type-unanswered";
const STOPS: &str = "dns-search-stops-early";
const DISAGREE: &str = "dns-replicas-disagree";
const TRUNCATED: &str = "dns-truncated";
const WRONG_SERVER: &str = "dns-wrong-nameserver";
/// With its final dot, so that it takes one query of each type.
const WEB_IN_FULL: &str = "web.default.svc.cluster.local.";

pub fn scenarios() -> Vec<Scenario> {
    let of_each_cause = [
        Scenario::broken(UNKNOWN, name_is_misspelt).resembles("dns-server-error"),
        Scenario::broken("dns-server-error", server_has_another_zone)
            .remote_backend()
            .resembles(UNKNOWN),
        Scenario::broken(SLOW, server_is_slow),
        Scenario::healthy(only_the_first_answer_is_slow).resembles(SLOW),
        Scenario::broken(TYPE, aaaa_is_ignored).resembles("dns-server-silent"),
        Scenario::healthy(glibc_does_without_aaaa).resembles(TYPE),
        Scenario::broken(STOPS, musl_meets_an_empty_answer),
        Scenario::healthy(glibc_meets_an_empty_answer).resembles(STOPS),
        Scenario::broken(DISAGREE, one_replica_lacks_a_service).resembles(UNKNOWN),
        Scenario::healthy(replicas_differ_in_order_alone).resembles(DISAGREE),
        Scenario::broken(TRUNCATED, big_answer_has_no_tcp),
        Scenario::healthy(big_answer_comes_over_tcp).resembles(TRUNCATED),
    ];
    let others = [
        Scenario::broken(SLOW, first_nameserver_is_dead),
        Scenario::healthy(musl_needs_only_one_nameserver).resembles(SLOW),
        Scenario::broken(WRONG_SERVER, rotation_reaches_a_stranger).resembles(UNKNOWN),
        Scenario::broken(TYPE, musl_meets_an_error_for_aaaa),
        Scenario::broken(TYPE, firewall_passes_one_query_of_a_flow).remote_backend(),
        Scenario::broken(TRUNCATED, old_musl_makes_no_retry),
        Scenario::broken("firewall-drop", rule_drops_the_retry).resembles(TRUNCATED),
        Scenario::broken(SLOW, watch_sees_slow_answers).once(),
        Scenario::broken(UNKNOWN, watch_sees_a_name_denied).once(),
        Scenario::healthy(watch_sees_the_retry).resembles(TRUNCATED),
    ];
    of_each_cause
        .map(Scenario::in_both_families)
        .into_iter()
        .chain(others)
        .collect()
}

fn ask(lab: &Lab, library: Library, name: &'static str) -> Result<Question> {
    library.client()?.question(&lab.client, name)
}

fn web(lab: &Lab) -> Action {
    Action::Answer(vec![lab.web_address().ip()])
}

/// The web Service's own family gets its address, and the other gets `other`.
fn web_in_one_family(lab: &Lab, other: Action) -> Action {
    Action::ByType(Box::new(
        lab.family()
            .pick([web(lab), other.clone()], [other, web(lab)]),
    ))
}

fn name_is_misspelt(lab: &mut Lab) -> Result<()> {
    lab.add_zone("wbe.default", Action::Fail(Code::ServerFailure))?;
    let report = lab.diagnose(&ask(lab, Glibc, "wbe.default")?)?;
    report
        .mentions("headline", "though DNS works")?
        .finding_mentions("web.default")
}

/// The server is on another node, so only its own name can show its zone.
fn server_has_another_zone(lab: &mut Lab) -> Result<()> {
    let own_name = Action::Alias(PTR, "kube-dns.kube-system.svc.cluster.lan", Vec::new());
    lab.servers.others.clear();
    let _server = Zones(vec![(".arpa", own_name)]).serve(&lab.remote, lab.family().any())?;
    lab.diagnose(&ask(lab, Glibc, "web.default")?)?
        .finding_mentions("serves the zone cluster.lan")
}

fn late(lab: &Lab) -> Action {
    Action::Late(Duration::from_millis(1100), web(lab).into())
}

fn server_is_slow(lab: &mut Lab) -> Result<()> {
    lab.add_zone(WEB_NAME, late(lab))?;
    lab.diagnose(&ask(lab, Glibc, WEB_IN_FULL)?)?
        .finding_mentions("spent in the server")
}

fn only_the_first_answer_is_slow(lab: &mut Lab) -> Result<()> {
    let (is_cold, cold, warm) = (Arc::new(AtomicBool::new(false)), late(lab), web(lab));
    let cache = is_cold.clone();
    lab.servers.local_dns.clear();
    let _tcp = Zones(vec![("", web(lab))]).serve_over_tcp(&lab.local, lab.any(dns::PORT))?;
    let _udp = Server::udp(&lab.local, lab.any(dns::PORT), move |query| {
        let action = if cache.swap(false, Ordering::SeqCst) {
            &cold
        } else {
            &warm
        };
        action.on(lab::proxy::Protocol::Udp, query)
    })?;
    let (client, pod) = (ask(lab, Glibc, WEB_IN_FULL)?, &lab.client);
    let works_and_cools = move || client.works() && !is_cold.swap(true, Ordering::SeqCst);
    let question = Question::new(&format!("dns {WEB_IN_FULL}"), works_and_cools).from_process(pod);
    lab.diagnose(&question)?
        .mentions("notes", "cache is cold")
        .map(drop)
}

fn use_nameservers(lab: &Lab, [first, second]: [std::net::IpAddr; 2], options: &str) -> Result<()> {
    let file = format!(
        "search {SEARCH}\nnameserver {first}\nnameserver {second}\noptions ndots:5 timeout:1 {options}\n"
    );
    lab.client.write("/etc/resolv.conf", &file)
}

fn put_a_dead_nameserver_first(lab: &Lab) -> Result<()> {
    lab.add_rule(&lab.outside, "input", "th dport 53 drop")?;
    use_nameservers(lab, [lab.outside.ip(), lab.dns_ip()], "")
}

fn first_nameserver_is_dead(lab: &mut Lab) -> Result<()> {
    put_a_dead_nameserver_first(lab)?;
    let report = lab.diagnose(&ask(lab, Glibc, "web.default")?)?;
    report.finding_mentions(format!("first nameserver, {}", lab.outside.ip()))
}

fn musl_needs_only_one_nameserver(lab: &mut Lab) -> Result<()> {
    put_a_dead_nameserver_first(lab)?;
    lab.diagnose(&ask(lab, Musl, "web.default")?)?
        .mentions("notes", lab.outside.ip())
        .map(drop)
}

fn rotation_reaches_a_stranger(lab: &mut Lab) -> Result<()> {
    use_nameservers(lab, [lab.dns_ip(), lab.outside.ip()], "rotate")?;
    lab.diagnose(&ask(lab, Glibc, "web.default")?.repeated(30))?
        .finding_mentions(lab.outside.ip())
}

fn aaaa_is_ignored(lab: &mut Lab) -> Result<()> {
    lab.add_zone(WEB_NAME, web_in_one_family(lab, Action::Ignore))?;
    let report = lab.diagnose(&ask(lab, Glibc, WEB_IN_FULL)?.with("--timeout 1s"))?;
    report.finding_mentions(lab.family().pick("never AAAA", "never A."))
}

fn firewall_passes_one_query_of_a_flow(lab: &mut Lab) -> Result<()> {
    lab.peer.nft(
        "table inet inspection {
            set asked { type inet_service; flags dynamic; }
            chain queries {
                type filter hook forward priority 5
                udp dport 53 udp sport @asked drop
                udp dport 53 add @asked { udp sport }
            }
        }",
    )?;
    let report = lab.diagnose(&ask(lab, Glibc, WEB_IN_FULL)?.with("--timeout 1s"))?;
    report.finding_mentions("single-request-reopen")
}

fn with_an_error_for_one_type(lab: &mut Lab, library: Library) -> Result<lab::report::Report> {
    lab.add_zone(
        WEB_NAME,
        web_in_one_family(lab, Action::Fail(Code::ServerFailure)),
    )?;
    lab.diagnose(&ask(lab, library, WEB_IN_FULL)?)
}

fn glibc_does_without_aaaa(lab: &mut Lab) -> Result<()> {
    with_an_error_for_one_type(lab, Glibc)?
        .mentions("notes", "musl")
        .map(drop)
}

fn musl_meets_an_error_for_aaaa(lab: &mut Lab) -> Result<()> {
    with_an_error_for_one_type(lab, Musl)?.finding_has(&[("confidence", "proven")])
}

fn with_an_empty_answer(lab: &mut Lab, library: Library) -> Result<lab::report::Report> {
    lab.add_zone(".corp.test", Action::Fail(Code::NoError))?;
    lab.client
        .use_nameserver(lab.dns_ip(), &format!("{SEARCH} corp.test"))?;
    lab.diagnose(&ask(lab, library, OUTSIDE_NAME)?)
}

fn musl_meets_an_empty_answer(lab: &mut Lab) -> Result<()> {
    let report = with_an_empty_answer(lab, Musl)?;
    report.finding_has(&[("confidence", "proven")])?;
    report.finding_mentions("take corp.test out")
}

fn glibc_meets_an_empty_answer(lab: &mut Lab) -> Result<()> {
    with_an_empty_answer(lab, Glibc)?
        .mentions("tested", "as glibc makes it")
        .map(drop)
}

fn use_both_replicas(lab: &mut Lab) -> Result<()> {
    let both = [&lab.local, &lab.remote].map(|pod| SocketAddr::new(pod.ip(), dns::PORT));
    lab.edit_service(KUBE_DNS, |service| service.endpoints = both.into())
}

fn one_replica_lacks_a_service(lab: &mut Lab) -> Result<()> {
    use_both_replicas(lab)?;
    lab.add_zone(WEB_NAME, Action::Fail(Code::NoSuchName))?;
    let report = lab.diagnose(&ask(lab, Glibc, "web.default")?.repeated(40))?;
    report.finding_has(&[("place.pod", &lab.local.name)])
}

fn replicas_differ_in_order_alone(lab: &mut Lab) -> Result<()> {
    use_both_replicas(lab)?;
    let (one, other) = (lab.local.ip(), lab.remote.ip());
    lab.add_zone(WEB_NAME, Action::Answer(vec![one, other]))?;
    lab.servers.others.clear();
    let api = Action::Answer(vec![lab.plan.service(lab.family(), 1)]);
    let zones = Zones(vec![
        (WEB_NAME, Action::Answer(vec![other, one])),
        (API_NAME, api),
    ]);
    let _server = zones.serve(&lab.remote, lab.family().any())?;
    let report = lab.diagnose(&ask(lab, Glibc, "web.default")?)?;
    ensure!(
        report.list("backends").len() == 2,
        "not both replicas were asked"
    );
    Ok(())
}

fn make_the_answer_big(lab: &mut Lab) -> Result<()> {
    lab.add_zone(WEB_NAME, Action::TooBig(vec![lab.web_address().ip()]))
}

fn big_answer_comes_over_tcp(lab: &mut Lab) -> Result<()> {
    make_the_answer_big(lab)?;
    lab.diagnose(&ask(lab, Glibc, "web.default")?)?
        .mentions("headline", lab.web_address().ip())
        .map(drop)
}

fn big_answer_has_no_tcp(lab: &mut Lab) -> Result<()> {
    make_the_answer_big(lab)?;
    lab.servers.local_dns.pop();
    lab.diagnose(&ask(lab, Glibc, "web.default")?)?
        .finding_mentions("nothing listens on port 53/tcp")
}

/// Debian 12 has musl 1.2.3.
fn old_musl_makes_no_retry(lab: &mut Lab) -> Result<()> {
    make_the_answer_big(lab)?;
    lab.diagnose(&ask(lab, Musl, "web.default")?)?
        .finding_mentions("musl before 1.2.4")
}

fn rule_drops_the_retry(lab: &mut Lab) -> Result<()> {
    make_the_answer_big(lab)?;
    lab.add_rule(&lab.node, "forward", "tcp dport 53 drop")?;
    lab.diagnose(&ask(lab, Glibc, "web.default")?)?
        .finding_mentions("is truncated")
}

fn watch_sees_slow_answers(lab: &mut Lab) -> Result<()> {
    lab.add_zone(WEB_NAME, late(lab))?;
    let (client, pod) = (Glibc.client()?, lab.client.clone());
    let is_ever_quick = move || {
        client.look_up(&pod, WEB_IN_FULL, 5.0);
        client.look_up(&pod, WEB_IN_FULL, 5.0).is_empty()
            || !client.look_up(&pod, WEB_IN_FULL, 1.0).is_empty()
    };
    lab.diagnose(&Question::new("dns", is_ever_quick).watched())
        .map(drop)
}

fn watch_sees_a_name_denied(lab: &mut Lab) -> Result<()> {
    lab.diagnose(&ask(lab, Glibc, "wbe.default")?.watched())
        .map(drop)
}

fn watch_sees_the_retry(lab: &mut Lab) -> Result<()> {
    make_the_answer_big(lab)?;
    let client = ask(lab, Glibc, WEB_IN_FULL)?;
    // A truncated answer is judged only once its client has had time to ask again.
    let works_and_waits = move || {
        let works = client.works();
        std::thread::sleep(Duration::from_millis(1200));
        works
    };
    lab.diagnose(&Question::new(&format!("dns {WEB_IN_FULL}"), works_and_waits).watched())
        .map(drop)
}
