//! URLs, and the line between the network and the application.

use anyhow::{Result, ensure};
use lab::cluster::Lab;
use lab::judge::CAPTURE;
use lab::scenario::Scenario;
use lab::web::PORT;

const APPLICATION: &str = "application-error";
const TLS: &str = "tls-failed";
const FIREWALL: &str = "firewall-drop";
const MTU: &str = "mtu-blackhole";
const HTTPS: &str = "https://web.default:80/";
/// Time enough for one keep-alive.
const SOON: &str = "--timeout 1800ms";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::healthy(one_get_is_sent_and_its_secrets_are_not_kept).in_guests_too(),
        Scenario::healthy(redirect_and_refusal_are_shown)
            .resembles(APPLICATION)
            .in_both_families(),
        Scenario::broken(APPLICATION, server_answers_503).in_both_families(),
        Scenario::broken(APPLICATION, server_hangs_up),
        Scenario::broken(APPLICATION, far_server_says_nothing)
            .overlay()
            .resembles(MTU),
        Scenario::broken(FIREWALL, rule_lets_only_the_handshake_through).resembles(APPLICATION),
        Scenario::broken(FIREWALL, rule_drops_long_replies)
            .routed()
            .resembles(MTU),
        Scenario::broken(FIREWALL, look_up_fails_first),
        Scenario::broken(MTU, big_page_vanishes_where_ping_is_blocked)
            .remote_backend()
            .resembles(APPLICATION),
        Scenario::inconclusive("unanswered-beyond-node", network_swallows_the_request)
            .remote_backend()
            .resembles(APPLICATION),
        Scenario::healthy(private_issuer_is_a_note)
            .resembles(TLS)
            .in_both_families(),
        Scenario::broken(TLS, certificate_has_expired).in_both_families(),
        Scenario::broken(TLS, certificate_is_for_another_name),
        Scenario::broken(TLS, port_speaks_plain_text),
        Scenario::inconclusive(TLS, server_wants_a_clients_certificate),
    ]
}

fn one_get_is_sent_and_its_secrets_are_not_kept(lab: &mut Lab) -> Result<()> {
    let requests = lab.serve_pages()?;
    let report = lab.diagnose(&lab.url("http://me:hunter2@web.default/big?token=hunter3"))?;
    report
        .has_steps("dns ok, connect ok, http ok")?
        .mentions("steps.2.text", "200, 20000 bytes")?;
    let requests = requests.lock().unwrap();
    let [request] = &requests[..] else {
        anyhow::bail!("the server got {requests:?}");
    };
    ensure!(
        request.starts_with("GET /big?token=hunter3 HTTP/1.1\nHost: web.default\n"),
        "{request}"
    );
    ensure!(!request.contains("Authorization"), "{request}");
    ensure!(
        !std::fs::read_to_string(CAPTURE)?.contains("hunter"),
        "the capture has a secret"
    );
    Ok(())
}

fn redirect_and_refusal_are_shown(lab: &mut Lab) -> Result<()> {
    let requests = lab.serve_pages()?;
    for (host, status) in [
        ("web".to_owned(), 302),
        (lab.web_address().to_string(), 401),
    ] {
        lab.diagnose(&lab.url(&format!("http://{host}/{status}")))?
            .mentions("notes", status)?;
    }
    ensure!(
        requests.lock().unwrap().len() == 2,
        "the redirect was followed"
    );
    Ok(())
}

fn server_answers_503(lab: &mut Lab) -> Result<()> {
    lab.serve_pages()?;
    let report = lab.diagnose(&lab.url("http://web.default/503"))?;
    report
        .has_steps("dns ok, connect ok, http failed")?
        .finding_mentions(503)?;
    report.finding_has(&[("confidence", "proven"), ("place.pod", &lab.local.name)])
}

fn server_hangs_up(lab: &mut Lab) -> Result<()> {
    lab.serve_pages()?;
    lab.diagnose(&lab.url("http://web.default/hang-up"))?
        .finding_mentions("hung up")
}

fn far_server_says_nothing(lab: &mut Lab) -> Result<()> {
    lab.serve_pages()?;
    let report = lab.diagnose(&lab.url("http://web.default/stuck").with(SOON))?;
    report.finding_has(&[("confidence", "proven")])
}

fn rule_lets_only_the_handshake_through(lab: &mut Lab) -> Result<()> {
    lab.serve_pages()?;
    let chain = lab.add_rule(
        &lab.node,
        "forward",
        &format!("tcp dport {PORT} tcp flags psh drop"),
    )?;
    let report = lab.diagnose(&lab.url("http://web.default/"))?;
    report.has_steps("dns ok, connect ok, http failed")?;
    report.finding_has(&[("rule.chain", &chain), ("place.direction", "request")])
}

fn rule_drops_long_replies(lab: &mut Lab) -> Result<()> {
    lab.serve_pages()?;
    let chain = lab.add_rule(
        &lab.node,
        "forward",
        &format!("tcp sport {PORT} meta length > 1000 drop"),
    )?;
    let report = lab.diagnose(&lab.url("http://web.default/big"))?;
    report.finding_has(&[
        ("rule.chain", &chain),
        ("place.direction", "reply"),
        ("confidence", "proven"),
    ])
}

fn look_up_fails_first(lab: &mut Lab) -> Result<()> {
    lab.serve_pages()?;
    lab.add_rule(&lab.node, "forward", "udp dport 53 drop")?;
    let report = lab.diagnose(&lab.url("http://web.default/"))?;
    report
        .has_steps("dns failed, connect not-reached, http not-reached")
        .map(drop)
}

fn big_page_vanishes_where_ping_is_blocked(lab: &mut Lab) -> Result<()> {
    lab.serve_pages()?;
    lab.lose_between_nodes(
        lab.family()
            .pick("icmp type echo-request", "icmpv6 type echo-request"),
    )?;
    lab.lose_between_nodes("meta length > 1400")?;
    for host in [&lab.remote.host, &lab.peer] {
        host.run("ethtool -K eth0 tso off gso off")?;
    }
    lab.url("http://web.default/").wait_until_it_works()?;
    let report = lab.diagnose(&lab.url("http://web.default/big").with(SOON))?;
    report.finding_has(&[("place.direction", "reply")])
}

fn network_swallows_the_request(lab: &mut Lab) -> Result<()> {
    lab.serve_pages()?;
    lab.lose_between_nodes(&format!("tcp dport {PORT} tcp flags psh"))?;
    let report = lab.diagnose(&lab.url("http://web.default/").with(SOON))?;
    report.finding_mentions("never acknowledged")
}

fn private_issuer_is_a_note(lab: &mut Lab) -> Result<()> {
    lab.serve_tls("web.default", 2, "")?;
    let report = lab.diagnose(&lab.url(HTTPS))?;
    report
        .has_steps("dns ok, connect ok, tls ok, http ok")?
        .mentions("notes", "issuer")
        .map(drop)
}

fn certificate_has_expired(lab: &mut Lab) -> Result<()> {
    lab.serve_tls("web.default", -1, "")?;
    let report = lab.diagnose(&lab.url(HTTPS))?;
    report
        .has_steps("dns ok, connect ok, tls failed, http not-reached")?
        .finding_mentions("expired")
}

fn certificate_is_for_another_name(lab: &mut Lab) -> Result<()> {
    lab.serve_tls("web.elsewhere", 2, "-tls1_2")?;
    lab.diagnose(&lab.url(HTTPS))?
        .finding_mentions("web.elsewhere")
}

fn port_speaks_plain_text(lab: &mut Lab) -> Result<()> {
    lab.diagnose(&lab.url(HTTPS))?.finding_mentions("not TLS")
}

fn server_wants_a_clients_certificate(lab: &mut Lab) -> Result<()> {
    lab.serve_tls("web.default", 2, "-Verify 1")?;
    lab.diagnose(&lab.url(HTTPS))?
        .finding_mentions("client's certificate")
}
