//! Requests that get nowhere and hurt nobody.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use lab::cluster::{Lab, TARGET_PORT, WEB};
use lab::host::Host;
use lab::report::Report;
use lab::scan::scan;
use lab::scenario::Scenario;
use lab::server::{Server, bind, connect, fetches};
use socket2::Type;

use super::{BEYOND, FIREWALL, NO_LISTENER, judge, row, start, use_the_node};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::healthy(datagrams_expect_no_reply)
            .resembles(BEYOND)
            .resembles(NO_LISTENER),
        Scenario::healthy(datagrams_come_for_a_client_that_has_left).in_both_families(),
        Scenario::healthy(scans_from_outside_and_from_a_pod).resembles(FIREWALL),
        Scenario::healthy(clients_give_up_at_once).resembles(BEYOND),
        Scenario::healthy(localhost_falls_back_to_ipv4).once(),
        Scenario::healthy(kubelet_probes_a_pod_that_is_starting),
        Scenario::healthy(bridge_is_being_sniffed),
        Scenario::broken(FIREWALL, port_that_was_asked_about_is_closed_to_outsiders).once(),
        Scenario::broken(NO_LISTENER, outsider_is_sent_to_a_dead_pod),
    ]
}

/// Leaves the silence that follows `act` time to count.
fn among_healthy_traffic(lab: &Lab, act: impl FnOnce() -> Result<()>) -> Result<Report> {
    let watcher = start(lab, "--timeout 1s")?;
    act()?;
    use_the_node(lab)?;
    sleep(Duration::from_millis(1200));
    judge(lab, watcher, &[])
}

fn datagrams_expect_no_reply(lab: &mut Lab) -> Result<()> {
    let _sinks = [
        bind(&lab.local, lab.any(8125), Type::DGRAM)?,
        bind(&lab.outside, lab.any(514), Type::DGRAM)?,
    ];
    let to_all: IpAddr = lab.family().pick("255.255.255.255", "ff02::1").parse()?;
    let places = [
        (lab.local.ip(), 8125),
        (lab.outside.ip(), 514),
        (lab.local.ip(), 6831),
        (lab.outside.ip(), 9),
        (to_all, 5353),
    ];
    let report = among_healthy_traffic(lab, || {
        for place in places.into_iter().cycle().take(30) {
            let socket = UdpSocket::from(bind(&lab.client, lab.any(0), Type::DGRAM)?);
            socket.set_broadcast(true)?;
            (0..10).try_for_each(|_| socket.send_to(b"metric", place).map(drop))?;
        }
        Ok(())
    })?;
    let sink = row(&report, "pod kube-system/coredns:8125/udp")?;
    ensure!(
        sink["attempts"].as_u64() >= Some(5) && sink["latency_p50_us"].is_null(),
        "{sink}"
    );
    report.mentions("notes", "coredns:6831/udp").map(drop)
}

fn datagrams_come_for_a_client_that_has_left(lab: &mut Lab) -> Result<()> {
    let open = |host: &Host| {
        anyhow::Ok(UdpSocket::from(bind(
            host,
            (host.ip(), 0).into(),
            Type::DGRAM,
        )?))
    };
    among_healthy_traffic(lab, || {
        for (host, sender) in [
            (&lab.client.host, &lab.local.host),
            (&lab.node, &lab.outside),
        ] {
            let client = open(host)?;
            client.send_to(b"metric", (sender.ip(), 9))?;
            let left = client.local_addr()?;
            drop(client);
            sleep(Duration::from_millis(700));
            (0..4).try_for_each(|_| anyhow::Ok(open(sender)?.send_to(b"late", left).map(drop)?))?;
        }
        Ok(())
    })
    .map(drop)
}

fn knock(from: &Host, address: IpAddr, ports: impl Iterator<Item = u16> + Send) -> Result<()> {
    from.enter(|| {
        ports.for_each(|port| {
            drop(TcpStream::connect_timeout(
                &(address, port).into(),
                Duration::from_millis(150),
            ))
        });
        Ok(())
    })
}

fn scans_from_outside_and_from_a_pod(lab: &mut Lab) -> Result<()> {
    let (raw, plain) = (
        lab.add_pod("security/nmap", 3)?,
        lab.add_pod("security/nc", 4)?,
    );
    let _guarded = Server::web(&lab.node, lab.any(22))?;
    lab.add_rule(&lab.node, "input", "tcp dport 22 drop")?;
    let report = among_healthy_traffic(lab, || {
        knock(&lab.outside, lab.node.ip(), [22, 23].into_iter())?;
        knock(&plain, lab.local.ip(), 20..30)?;
        [lab.node.ip(), lab.local.ip(), lab.web_address().ip()]
            .into_iter()
            .try_for_each(|target| scan(&raw, target, &[22, 53, 80, TARGET_PORT]))
    })?;
    report
        .mentions("notes", "from outside")?
        .mentions("notes", "was scanning")
        .map(drop)
}

fn clients_give_up_at_once(lab: &mut Lab) -> Result<()> {
    lab.add_rule(&lab.outside, "input", "tcp dport 443 drop")?;
    lab.add_rule(&lab.node, "forward", "tcp dport 7001 drop")?;
    let places = [
        lab.web_address(),
        (lab.outside.ip(), 443).into(),
        (lab.local.ip(), 7001).into(),
    ];
    let report = among_healthy_traffic(lab, || {
        places.into_iter().try_for_each(|place| {
            let socket = bind(&lab.client, lab.any(0), Type::STREAM)?;
            socket.set_nonblocking(true)?;
            let _ = socket.connect(&place.into());
            Ok(())
        })
    })?;
    report
        .mentions("notes", "gave up within 100 ms: 2 connections")
        .map(drop)
}

fn localhost_falls_back_to_ipv4(lab: &mut Lab) -> Result<()> {
    let addresses = [
        IpAddr::from(Ipv6Addr::LOCALHOST),
        Ipv4Addr::LOCALHOST.into(),
    ]
    .map(|it| SocketAddr::new(it, 9090));
    let _server = Server::web(&lab.client, addresses[1])?;
    let report = among_healthy_traffic(lab, || {
        lab.client
            .enter(|| Ok(TcpStream::connect(&addresses[..]).map(drop)?))
    })?;
    row(&report, "localhost:9090 in default/client")?;
    report
        .mentions("notes", "went straight on to IPv4")
        .map(drop)
}

fn kubelet_probes_a_pod_that_is_starting(lab: &mut Lab) -> Result<()> {
    let pod = lab.add_pod("shop/cart", 3)?;
    lab.dns_from(&pod).wait_until_it_works()?;
    let report = among_healthy_traffic(lab, || {
        ensure!(
            !fetches(&lab.node, (pod.ip(), TARGET_PORT).into()),
            "it listens"
        );
        Ok(())
    })?;
    report.mentions("notes", "has yet to listen").map(drop)
}

fn bridge_is_being_sniffed(lab: &mut Lab) -> Result<()> {
    lab.node
        .configure(&format!("link set {} promisc on", lab.plan.bridge))?;
    lab.node.start("tcpdump -Z root -n -i any -w /dev/null")?;
    let mut conversation = super::converse(lab, &lab.local, 7000)?;
    among_healthy_traffic(lab, || {
        ensure!(
            (0..200).all(|_| conversation.takes_a_turn()),
            "the connection does not work"
        );
        (0..5).try_for_each(|_| use_the_node(lab))
    })
    .map(drop)
}

fn port_that_was_asked_about_is_closed_to_outsiders(lab: &mut Lab) -> Result<()> {
    lab.add_rule(&lab.node, "input", "tcp dport 22 drop")?;
    let watcher = start(lab, "port 22")?;
    ensure!(
        lab.outside
            .enter(|| Ok(connect((lab.node.ip(), 22).into())?))
            .is_err(),
        "it is open"
    );
    judge(lab, watcher, &[FIREWALL]).map(drop)
}

fn outsider_is_sent_to_a_dead_pod(lab: &mut Lab) -> Result<()> {
    lab.edit_service(WEB, |service| service.node_port = Some(30080))?;
    lab.servers.local_web.clear();
    let watcher = start(lab, "")?;
    ensure!(
        !fetches(&lab.outside, (lab.node.ip(), 30080).into()),
        "it is served"
    );
    judge(lab, watcher, &[NO_LISTENER, "default/web:30080"]).map(drop)
}
