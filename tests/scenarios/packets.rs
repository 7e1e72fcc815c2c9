//! Packets of unusual shapes. Each is followed, or reported as not followed.

use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use anyhow::{Result, ensure};
use lab::cluster::{Lab, NODE, PEER};
use lab::dns::{self, API_NAME};
use lab::judge::CAPTURE;
use lab::machine::is_guest;
use lab::plan::subnet_of;
use lab::report::Report;
use lab::scenario::Scenario;
use lab::server::bind;
use lab::wiring::UPLINK;
use nix::sys::signal::Signal;
use socket2::{SockRef, Type};

use crate::overload::{end, watch};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::custom(header_has_options).remote_backend(),
        Scenario::custom(queries_are_sent_as_one_segmented_packet),
        Scenario::custom(payload_is_in_a_page),
        Scenario::custom(query_is_fragmented),
        Scenario::healthy(receiver_merges_packets).overlay(),
        Scenario::healthy(uplink_is_a_vlan_in_a_vlan)
            .remote_backend()
            .in_guests_only(),
        Scenario::custom(header_is_out_of_reach).overlay().once(),
        Scenario::custom(debugging_says_why_a_packet_is_given_up)
            .overlay()
            .once()
            .in_old_guests_too(),
    ]
}

fn set_option(socket: &UdpSocket, level: i32, name: i32, value: &[u8]) -> Result<()> {
    // SAFETY: the pointer and the length describe `value`.
    let status = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            name,
            value.as_ptr().cast(),
            value.len() as u32,
        )
    };
    Ok(nix::errno::Errno::result(status).map(drop)?)
}

fn client_socket(lab: &Lab) -> Result<UdpSocket> {
    let socket = UdpSocket::from(bind(&lab.client, lab.any(0), Type::DGRAM)?);
    socket.connect((lab.dns_ip(), dns::PORT))?;
    Ok(socket)
}

/// Sends a query once while it gets through, and once while a rule drops it.
fn check_followed(lab: &Lab, send_from: impl Fn(&UdpSocket) -> Result<usize>) -> Result<()> {
    let send = || {
        let socket = client_socket(lab)?;
        send_from(&socket).map(|_| socket)
    };
    let watcher = watch(lab, &format!("--write {CAPTURE}"))?;
    let answered = send()?;
    answered.recv(&mut [0; 2048])?;
    let chain = lab.add_rule(&lab.node, "forward", "udp dport 53 drop")?;
    send()?;
    let report = end(watcher)?;
    report
        .has("backends.0.sent", 2)?
        .has("backends.0.answered", 1)?;
    report.finding_has(&[("rule.chain", &chain)])
}

fn header_has_options(lab: &mut Lab) -> Result<()> {
    let (level, names, padding): (_, &[i32], &[u8]) = lab.family().pick(
        (libc::IPPROTO_IP, &[libc::IP_OPTIONS], &[1, 1, 1, 1]),
        (
            libc::IPPROTO_IPV6,
            &[libc::IPV6_HOPOPTS, libc::IPV6_DSTOPTS],
            &[0, 0, 1, 4, 0, 0, 0, 0],
        ),
    );
    let query = dns::query(API_NAME, lab.family());
    check_followed(lab, |socket| {
        names
            .iter()
            .try_for_each(|name| set_option(socket, level, *name, padding))?;
        Ok(socket.send(&query)?)
    })
}

/// Only the headers are in the buffer itself, so the query's id cannot be read.
fn payload_is_in_a_page(lab: &mut Lab) -> Result<()> {
    let query = dns::query(API_NAME, lab.family());
    check_followed(lab, |socket| {
        set_option(
            socket,
            libc::SOL_SOCKET,
            libc::SO_ZEROCOPY,
            &1i32.to_ne_bytes(),
        )?;
        Ok(SockRef::from(socket).send_with_flags(&query, libc::MSG_ZEROCOPY)?)
    })?;
    let capture = std::fs::read_to_string(CAPTURE)?;
    ensure!(
        capture.contains(r#""dns":null"#),
        "every payload was within reach"
    );
    Ok(())
}

/// It crosses the node whole, as GSO packets do, and its first query stands for it.
fn queries_are_sent_as_one_segmented_packet(lab: &mut Lab) -> Result<()> {
    let query = dns::query(API_NAME, lab.family());
    let size = (query.len() as i32).to_ne_bytes();
    check_followed(lab, |socket| {
        set_option(socket, libc::SOL_UDP, libc::UDP_SEGMENT, &size)?;
        Ok(socket.send(&query.repeat(3))?)
    })
}

fn query_is_fragmented(lab: &mut Lab) -> Result<()> {
    lab.load()?;
    let watcher = watch(lab, "")?;
    let (socket, mut query) = (client_socket(lab)?, dns::query(API_NAME, lab.family()));
    query.resize(2000, 0);
    socket.send(&query)?;
    ensure!(
        socket.recv(&mut [0; 2048])? == 2000,
        "the reply is not whole"
    );
    end(watcher)?
        .has("findings.0", ())?
        .mentions("notes", "fragment")
        .map(drop)
}

/// GRO puts the page's segments into one buffer with fragments, inside the tunnel.
fn receiver_merges_packets(lab: &mut Lab) -> Result<()> {
    lab.node.run(&format!("ethtool -K {UPLINK} gro on"))?;
    lab.outside
        .run(&format!("ethtool -K {} tso off gso off", lab.node.hostname))?;
    lab.diagnose(&lab.web().watched())?;
    lab.diagnose(&lab.dns())?
        .has_hop("reply", &[("interface", UPLINK)])
}

fn uplink_is_a_vlan_in_a_vlan(lab: &mut Lab) -> Result<()> {
    let [own, far] = [1, 2].map(|host| lab.plan.lan(lab.family(), 3, host));
    for (node, address, gateway, others) in
        [(&lab.node, own, far, PEER), (&lab.peer, far, own, NODE)]
    {
        node.configure(&format!(
            "link add link {UPLINK} name carrier up type vlan protocol 802.1ad id 5
             link add link carrier name tagged up type vlan id 7
             address add {} dev tagged
             route replace {} via {gateway}",
            subnet_of(address),
            lab.plan.pod_range(lab.family(), others)
        ))?;
    }
    // The switch's port decides whether one tag or both arrive in the packet itself.
    for offload in ["on", "off"] {
        let port = &lab.node.hostname;
        lab.outside.run(&format!(
            "ethtool -K {port} tx-vlan-stag-hw-insert {offload}"
        ))?;
        let report = lab.diagnose(&lab.dns().watched())?;
        report.has_hop("request", &[("interface", "tagged")])?;
        report.has_hop("reply", &[("interface", UPLINK), ("text", "arrived")])?;
    }
    Ok(())
}

/// A tunnel packet that ends inside its inner header is dropped, and cannot be told from a query.
fn header_is_out_of_reach(lab: &mut Lab) -> Result<()> {
    let port = lab::wiring::TUNNEL_PORT;
    lab.add_rule(
        &lab.node,
        "input",
        &format!("udp dport {port} udp length < 60 drop"),
    )?;
    let watcher = watch(lab, "")?;
    let socket = UdpSocket::from(bind(&lab.outside, lab.any(0), Type::DGRAM)?);
    socket.send_to(&[0; 30], (lab.node.ip(), port))?;
    end(watcher)?
        .has("findings.0", ())?
        .mentions("notes", "could not be followed")
        .map(drop)
}

/// The tunnel's ARP and its packets of other flows are no reason to say anything.
fn debugging_says_why_a_packet_is_given_up(lab: &mut Lab) -> Result<()> {
    const PACKETS: usize = 200;
    let socket = UdpSocket::from(bind(&lab.outside, lab.any(0), Type::DGRAM)?);
    let log_of = |payloads: &[&[u8]]| -> Result<Vec<String>> {
        let watcher = watch(lab, "-vv --deep")?;
        for payload in payloads.iter().cycle().take(PACKETS) {
            socket.send_to(payload, (lab.node.ip(), lab::wiring::TUNNEL_PORT))?;
        }
        let run = watcher.finish(Some(Signal::SIGINT))?;
        print!("{}", run.stderr);
        // Only -vv makes the verifier check the code that logs.
        if is_guest() {
            Report::of(&run)?.has("visibility.function_probes", true)?;
        }
        let lines = run.stderr.lines().filter(|line| line.contains("gave up"));
        Ok(lines.map(str::to_owned).collect())
    };
    let tunnelled = |inner: &[u8]| [&[0; 8 + 14], inner, &[0; 30]].concat();
    let ipv4 = |fragment, protocol| tunnelled(&[0x45, 0, 0, 40, 0, 0, 0, fragment, 64, protocol]);

    let arp = tunnelled(&[0, 1, 8, 0, 6, 4, 0, 1]);
    let log = log_of(&[&arp, &ipv4(0, libc::IPPROTO_UDP as u8)])?;
    ensure!(log.is_empty(), "unrelated packets are logged");

    let (fragment, sctp) = (
        ipv4(1, libc::IPPROTO_UDP as u8),
        ipv4(0, libc::IPPROTO_SCTP as u8),
    );
    let log = log_of(&[&[0; 30], &fragment, &sctp])?;
    for reason in [
        "its headers are cut short",
        "it is a later fragment",
        "its tunnel carries",
    ] {
        let wanted = format!("at receive: {reason}");
        let times = log.iter().filter(|line| line.contains(&wanted)).count();
        ensure!(
            (1..PACKETS / 3).contains(&times),
            "`{wanted}` is logged {times} times"
        );
    }
    Ok(())
}
