//! Something takes the request and makes one of its own: a sidecar, a cache or the DNS server.

use std::io;
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream};

use anyhow::Result;
use lab::cluster::{KUBE_DNS, Lab, TARGET_PORT, WEB};
use lab::dns::server::{Action, Zones};
use lab::dns::{self, API_NAME};
use lab::host::Host;
use lab::kubelet::SEARCH;
use lab::machine::patience;
use lab::proxy::{Protocol, Service};
use lab::scenario::Scenario;
use lab::server::Server;
use socket2::{Domain, Socket, Type};

const FIREWALL: &str = "firewall-drop";
const NO_LISTENER: &str = "no-listener";
const INTERCEPTED: &str = "intercepted-by-proxy";
const UPSTREAM_SERVICE: &str = "kube-system/kube-dns-upstream";

pub fn scenarios() -> Vec<Scenario> {
    // Debian's HAProxy cannot tell where a redirected IPv6 connection was going.
    let with_haproxy = [
        Scenario::healthy(both_pods_have_sidecars)
            .resembles(INTERCEPTED)
            .in_guests_too(),
        Scenario::broken(NO_LISTENER, application_behind_a_sidecar_is_down).resembles(INTERCEPTED),
        Scenario::broken(NO_LISTENER, far_application_behind_a_sidecar_is_down).remote_backend(),
        Scenario::broken(NO_LISTENER, watch_sees_that_nothing_is_behind_a_sidecar),
        Scenario::broken(FIREWALL, rule_drops_the_sidecars_own_connection),
        Scenario::broken(FIREWALL, one_of_the_sidecars_connections_in_five_is_lost),
        Scenario::broken(
            "no-endpoints",
            http_sidecar_answers_503_for_an_empty_service,
        )
        .resembles("application-error"),
        Scenario::broken(
            "application-error",
            application_answers_503_through_sidecars,
        ),
    ];
    let others = [
        Scenario::healthy(redirect_only_maps_the_port)
            .resembles(NO_LISTENER)
            .resembles(INTERCEPTED),
        Scenario::healthy(ambient_proxies_carry_it).resembles(INTERCEPTED),
        Scenario::broken(NO_LISTENER, application_behind_ambient_proxies_is_down),
        Scenario::broken(NO_LISTENER, cache_died_and_left_its_address)
            .resembles("service-rules-missing"),
        Scenario::broken(FIREWALL, rule_drops_the_caches_own_connection)
            .resembles("dns-server-silent"),
        Scenario::broken("no-endpoints", cache_remembers_the_name_and_has_no_servers),
        Scenario::broken(FIREWALL, rule_drops_the_servers_connection_to_its_upstream),
    ];
    with_haproxy
        .map(Scenario::ipv4_only)
        .into_iter()
        .chain(others)
        .collect()
}

fn both_pods_have_sidecars(lab: &mut Lab) -> Result<()> {
    lab.inject_haproxy(&lab.client, "tcp")?;
    lab.inject_haproxy(&lab.local, "tcp")?;
    let by_the_pods_name = format!("--pod {}", lab.client.name);
    let report = lab.diagnose(&lab.web().starting_at(&by_the_pods_name))?;
    report
        .has_steps("sidecar ok, connect ok, sidecar ok, connect ok")
        .map(drop)
}

fn application_behind_a_sidecar_is_down(lab: &mut Lab) -> Result<()> {
    lab.inject_haproxy(&lab.local, "tcp")?;
    lab.servers.local_web.clear();
    let report = lab.diagnose(&lab.web())?;
    report
        .has_steps("connect ok, sidecar ok, connect failed")?
        .finding_mentions(TARGET_PORT)?;
    report.finding_has(&[("confidence", "proven"), ("place.pod", &lab.local.name)])
}

fn far_application_behind_a_sidecar_is_down(lab: &mut Lab) -> Result<()> {
    lab.inject_haproxy(&lab.remote, "tcp")?;
    lab.servers.others.clear();
    let report = lab.diagnose_across(
        &lab.web(),
        &format!("service {}", SocketAddr::new(lab.remote.ip(), TARGET_PORT)),
    )?;
    report.finding_has(&[("place.pod", &lab.remote.name)])
}

fn watch_sees_that_nothing_is_behind_a_sidecar(lab: &mut Lab) -> Result<()> {
    lab.inject_haproxy(&lab.local, "tcp")?;
    lab.servers.local_web.clear();
    lab.diagnose(&lab.web().watched())?
        .finding_has(&[("place.pod", &lab.local.name)])
}

fn rule_drops_the_sidecars_own_connection(lab: &mut Lab) -> Result<()> {
    lab.inject_haproxy(&lab.client, "tcp")?;
    let chain = lab.add_rule(
        &lab.node,
        "forward",
        &format!("tcp dport {TARGET_PORT} drop"),
    )?;
    let report = lab.diagnose(&lab.web())?;
    report
        .has_steps("sidecar ok, connect failed")?
        .finding_has(&[("rule.chain", &chain), ("confidence", "proven")])
}

fn one_of_the_sidecars_connections_in_five_is_lost(lab: &mut Lab) -> Result<()> {
    lab.inject_haproxy(&lab.client, "tcp")?;
    let rule = format!("tcp dport {TARGET_PORT} tcp flags syn numgen inc mod 5 == 4 drop");
    let chain = lab.add_rule(&lab.node, "forward", &rule)?;
    lab.diagnose(&lab.web().repeated(5))?
        .finding_has(&[("rule.chain", &chain)])
}

fn http_sidecar_answers_503_for_an_empty_service(lab: &mut Lab) -> Result<()> {
    lab.inject_haproxy(&lab.client, "http")?;
    lab.edit_service(WEB, |service| service.endpoints.clear())?;
    let report = lab.diagnose(&lab.url("http://web.default/"))?;
    report
        .has_steps("dns ok, sidecar ok, connect failed, http not-reached")
        .map(drop)
}

fn application_answers_503_through_sidecars(lab: &mut Lab) -> Result<()> {
    lab.serve_pages()?;
    lab.inject_haproxy(&lab.client, "http")?;
    lab.inject_haproxy(&lab.local, "http")?;
    let report = lab.diagnose(&lab.url("http://web.default/503"))?;
    report.finding_has(&[("confidence", "proven"), ("place.pod", &lab.local.name)])
}

fn redirect_only_maps_the_port(lab: &mut Lab) -> Result<()> {
    lab.edit_service(WEB, |service| service.endpoints[0].set_port(81))?;
    lab.local.nft(&format!(
        "table inet ports {{ chain map-it {{ type nat hook prerouting priority -100; tcp dport 81 redirect to :{TARGET_PORT}; }}; }}"
    ))?;
    lab.diagnose(&lab.web()).map(drop)
}

/// A proxy that is no process of the pod, and that its mark lets past the rules.
fn relay(pod: &Host, from: SocketAddr, to: SocketAddr) -> Result<Server> {
    Server::tcp(pod, from, move |near| {
        let far = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
        far.set_mark(0x539)?;
        far.connect_timeout(&to.into(), patience())?;
        let far = TcpStream::from(far);
        let carry = |mut from: &TcpStream, mut to: &TcpStream| {
            let _ = io::copy(&mut from, &mut to);
            to.shutdown(Shutdown::Write)
        };
        std::thread::scope(|scope| {
            scope.spawn(|| carry(&near, &far));
            carry(&far, &near)
        })
    })
}

/// As ztunnel does, the client's dials the endpoint's own tunnel port.
fn inject_ambient_proxies(lab: &mut Lab) -> Result<()> {
    let at = |port| SocketAddr::new(lab.local.ip(), port);
    let relays = [
        relay(&lab.client, lab.any(15001), at(15008))?,
        relay(&lab.local, lab.any(15008), at(TARGET_PORT))?,
    ];
    lab.servers.others.extend(relays);
    let rules = "table inet mesh {
        chain outbound {
            type nat hook output priority -100
            meta mark & 0xfff != 0x539 oifname != lo meta l4proto tcp redirect to :15001
        }
    }";
    [&lab.client, &lab.local]
        .iter()
        .try_for_each(|pod| pod.nft(rules))
}

fn ambient_proxies_carry_it(lab: &mut Lab) -> Result<()> {
    inject_ambient_proxies(lab)?;
    let report = lab.diagnose(&lab.web())?;
    report.has_steps("sidecar ok, connect ok, sidecar ok, connect ok")?;
    report
        .mentions("not_tested", "loss of under 17% of connections")
        .map(drop)
}

fn application_behind_ambient_proxies_is_down(lab: &mut Lab) -> Result<()> {
    inject_ambient_proxies(lab)?;
    lab.servers.local_web.clear();
    lab.diagnose(&lab.web())?
        .finding_mentions(format!("port {TARGET_PORT}/tcp"))
}

/// NodeLocal DNSCache, which asks a Service of its own over TCP. `remembered` comes before that.
fn start_a_cache(lab: &mut Lab, remembered: Vec<(&'static str, Action)>) -> Result<[Server; 2]> {
    let cache: IpAddr = lab.family().pick("169.254.20.10", "fd00::20:10").parse()?;
    let upstream = SocketAddr::new(lab.plan.service(lab.family(), 53), dns::PORT);
    let endpoint = SocketAddr::new(lab.local.ip(), dns::PORT);
    lab.proxy.services.push(Service::new(
        (UPSTREAM_SERVICE, "dns-tcp"),
        Protocol::Tcp,
        upstream,
        endpoint,
    ));
    lab.edit_service(KUBE_DNS, |_| {})?;
    lab.node.configure(&format!(
        "link add nodelocaldns up type bridge\naddress add {cache} dev nodelocaldns nodad"
    ))?;
    lab.client.use_nameserver(cache, SEARCH)?;
    let servers = Zones(
        [
            remembered,
            vec![("", Action::ForwardOverTcp(upstream.ip()))],
        ]
        .concat(),
    )
    .serve(&lab.node, cache)?;
    lab.dns().wait_until_it_works()?;
    Ok(servers)
}

fn cache_died_and_left_its_address(lab: &mut Lab) -> Result<()> {
    drop(start_a_cache(lab, Vec::new())?);
    lab.diagnose(&lab.dns())?.finding_mentions("nodelocaldns")
}

fn rule_drops_the_caches_own_connection(lab: &mut Lab) -> Result<()> {
    let _cache = start_a_cache(lab, Vec::new())?;
    let chain = lab.add_rule(&lab.node, "output", "tcp dport 53 drop")?;
    lab.diagnose(&lab.dns().with("--timeout 1s"))?
        .finding_has(&[("rule.chain", &chain)])
}

fn cache_remembers_the_name_and_has_no_servers(lab: &mut Lab) -> Result<()> {
    let api = Action::Answer(vec![lab.plan.service(lab.family(), 1)]);
    let _cache = start_a_cache(lab, vec![(API_NAME, api)])?;
    lab.edit_service(UPSTREAM_SERVICE, |service| service.endpoints.clear())?;
    let question = lab
        .dns()
        .asked_as(&format!("dns {API_NAME}."))
        .with("--timeout 1s");
    lab.diagnose(&question)?.finding_mentions(UPSTREAM_SERVICE)
}

fn rule_drops_the_servers_connection_to_its_upstream(lab: &mut Lab) -> Result<()> {
    lab.add_zone(".test", Action::ForwardOverTcp(lab.outside.ip()))?;
    lab.outside_dns().wait_until_it_works()?;
    let chain = lab.add_rule(&lab.node, "forward", "oifname eth0 tcp dport 53 drop")?;
    lab.diagnose(&lab.outside_dns().with("--timeout 1s"))?
        .finding_has(&[("rule.chain", &chain)])
}
