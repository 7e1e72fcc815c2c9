//! The request reaches the pod, and no socket there takes it.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use anyhow::{Result, ensure};
use lab::cluster::{Lab, TARGET_PORT, WEB};
use lab::dns;
use lab::kubelet::Pod;
use lab::question::Question;
use lab::scenario::Scenario;
use lab::server::{Server, bind, connect};
use socket2::{Socket, Type};

const WRONG_ADDRESS: &str = "listener-wrong-address";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::broken("no-listener", wrong_target_port)
            .resembles(WRONG_ADDRESS)
            .in_old_guests_too(),
        Scenario::broken("no-listener", dns_server_is_down)
            .routed()
            .resembles("bridge-netfilter-off")
            .resembles("udp-buffer-full"),
        Scenario::broken("no-listener", clients_sidecar_is_down).resembles("packet-dropped"),
        Scenario::broken("no-listener", servers_sidecar_is_down),
        Scenario::broken("no-listener", dns_proxy_in_the_pod_is_down).once(),
        Scenario::broken("dns-server-silent", dns_server_is_frozen)
            .resembles("packet-dropped")
            .resembles("udp-buffer-full"),
        Scenario::broken(WRONG_ADDRESS, server_listens_on_loopback),
        Scenario::broken(WRONG_ADDRESS, server_listens_in_the_other_family),
        Scenario::broken("accept-queue-full", server_stopped_accepting),
        Scenario::healthy(another_queue_is_full).resembles("accept-queue-full"),
        Scenario::broken("udp-buffer-full", dns_server_stopped_reading),
        Scenario::healthy(another_socket_is_full).resembles("udp-buffer-full"),
    ]
}

fn wrong_target_port(lab: &mut Lab) -> Result<()> {
    lab.edit_service(WEB, |service| service.endpoints[0].set_port(9090))?;
    let report = lab.diagnose(&lab.web())?;
    report.finding_has(&[
        ("confidence", "proven"),
        ("place.direction", "request"),
        ("place.pod", &lab.local.name),
    ])?;
    report.finding_mentions(TARGET_PORT)
}

fn dns_server_is_down(lab: &mut Lab) -> Result<()> {
    lab.servers.local_dns.clear();
    lab.diagnose(&lab.dns())?
        .finding_has(&[("place.pod", &lab.local.name)])
}

fn check_dead_proxy(
    lab: &Lab,
    pod: &Pod,
    hook: &str,
    traffic: &str,
    question: &Question,
) -> Result<()> {
    pod.nft(&format!(
        "table inet mesh {{ chain divert {{ type nat hook {hook} priority -100; {traffic} redirect to :15001; }}; }}"
    ))?;
    let report = lab.diagnose(question)?;
    report.finding_has(&[("place.pod", &pod.name), ("rule.chain", "divert")])?;
    report.mentions("findings.0.summary", "port 15001/")?;
    report.mentions("findings.0.fix.text", "proxy").map(drop)
}

fn clients_sidecar_is_down(lab: &mut Lab) -> Result<()> {
    check_dead_proxy(lab, &lab.client, "output", "tcp dport 80", &lab.web())
}

fn servers_sidecar_is_down(lab: &mut Lab) -> Result<()> {
    check_dead_proxy(lab, &lab.local, "prerouting", "tcp dport 8080", &lab.web())
}

fn dns_proxy_in_the_pod_is_down(lab: &mut Lab) -> Result<()> {
    check_dead_proxy(lab, &lab.client, "output", "udp dport 53", &lab.dns())
}

fn dns_server_is_frozen(lab: &mut Lab) -> Result<()> {
    drop(lab.servers.local_dns.remove(0));
    let _unread = bind(&lab.local, lab.any(dns::PORT), Type::DGRAM)?;
    let report = lab.diagnose(&lab.dns())?;
    report.finding_has(&[("confidence", "proven"), ("place.pod", &lab.local.name)])
}

fn listen_only_on(lab: &mut Lab, address: IpAddr) -> Result<()> {
    lab.servers.local_web.clear();
    let _server = Server::web(&lab.local, SocketAddr::new(address, TARGET_PORT))?;
    lab.diagnose(&lab.web())?.finding_mentions(address)
}

fn server_listens_on_loopback(lab: &mut Lab) -> Result<()> {
    listen_only_on(lab, lab.family().loopback())
}

fn server_listens_in_the_other_family(lab: &mut Lab) -> Result<()> {
    listen_only_on(lab, lab.family().other().any())
}

/// A listener that accepts nothing, with one connection waiting.
fn stalled_listener(lab: &Lab, port: u16) -> Result<[Socket; 2]> {
    let listener = bind(&lab.local, lab.any(port), Type::STREAM)?;
    listener.listen(0)?;
    let waiting = lab
        .local
        .enter(|| Ok(connect(SocketAddr::new(lab.local.ip(), port))?))?;
    Ok([listener, waiting.into()])
}

fn server_stopped_accepting(lab: &mut Lab) -> Result<()> {
    lab.servers.local_web.clear();
    let _stalled = stalled_listener(lab, TARGET_PORT)?;
    lab.diagnose(&lab.web())?
        .finding_has(&[("place.pod", &lab.local.name)])
}

/// The pod's overflow counters rise, but for another port.
fn another_queue_is_full(lab: &mut Lab) -> Result<()> {
    let _stalled = stalled_listener(lab, 9090)?;
    let overflowing = SocketAddr::new(lab.local.ip(), 9090);
    ensure!(
        lab.client.enter(|| Ok(connect(overflowing)?)).is_err(),
        "the queue had room"
    );
    lab.diagnose(&lab.web()).map(drop)
}

fn full_udp_socket(lab: &Lab, port: u16) -> Result<UdpSocket> {
    let socket = bind(&lab.local, lab.any(port), Type::DGRAM)?;
    socket.set_recv_buffer_size(0)?;
    let socket = UdpSocket::from(socket);
    for _ in 0..32 {
        socket.send_to(b"unread", (lab.local.ip(), port))?;
    }
    Ok(socket)
}

fn dns_server_stopped_reading(lab: &mut Lab) -> Result<()> {
    // The UDP server is the first of the two.
    drop(lab.servers.local_dns.remove(0));
    let _full = full_udp_socket(lab, dns::PORT)?;
    lab.diagnose(&lab.dns())?
        .finding_has(&[("place.pod", &lab.local.name)])
}

fn another_socket_is_full(lab: &mut Lab) -> Result<()> {
    let _full = full_udp_socket(lab, 8125)?;
    lab.diagnose(&lab.dns()).map(drop)
}
