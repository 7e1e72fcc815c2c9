//! `watch` under load: many connections that work, and floods that must hide no failure.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lab::cluster::{Lab, TARGET_PORT};
use lab::nettrace::Nettrace;
use lab::report::Report;
use lab::server::{bind, fetches};
use nix::sys::signal::Signal;
use socket2::{Domain, Protocol, SockRef, Socket, Type};

use crate::measure::{cpu_seconds_of_children, mebibytes};

const PER_SECOND: u64 = 20_000;
/// One core cannot open that many.
const CLIENTS: u64 = 2;
const BURST: u64 = 20;
const FLOWS: u32 = 1_000_000;
const READINGS: u32 = 5;
const DEAD_PORT: u16 = 7002;

pub fn run(lab: &mut Lab, seconds: u64) -> Result<()> {
    connections(lab, Duration::from_secs(seconds))?;
    // A full table would be a fault of its own.
    lab.node.nft("table ip raw { chain early { type filter hook prerouting priority raw; udp dport 9 notrack; }; }")?;
    let flooder = lab.add_pod("batch/flooder", 3)?;
    lab.dns_from(&flooder).wait_until_it_works()?;
    let socket = UdpSocket::from(bind(&flooder, lab.any(0), Type::DGRAM)?);
    flood(lab, "a pod sends to a million addresses", |address| {
        socket.send_to(&[0], (address, 9))
    })?;
    let raw = lab.outside.enter(|| {
        Ok(Socket::new(
            Domain::IPV4,
            Type::RAW,
            Some(Protocol::from(libc::IPPROTO_RAW)),
        )?)
    })?;
    let node = SocketAddr::new(lab.node.ip(), 9);
    flood(
        lab,
        "a million forged sources send to the node",
        |address| raw.send_to(&forged(address, node), &node.into()),
    )
}

fn connections(lab: &mut Lab, length: Duration) -> Result<()> {
    lab.servers.local_web.clear();
    let listener = bind(&lab.local, lab.any(TARGET_PORT), Type::STREAM)?;
    listener.listen(1024)?;
    let (listener, service) = (TcpListener::from(listener), lab.web_address());
    let connect = || {
        let (start, mut opened) = (Instant::now(), 0);
        while start.elapsed() < length {
            for _ in 0..BURST {
                // A reset is the cheapest close, and frees the port at once.
                let near = TcpStream::connect(service)?;
                SockRef::from(&near).set_linger(Some(Duration::ZERO))?;
                drop(near);
                drop(listener.accept()?);
            }
            opened += BURST;
            sleep(
                Duration::from_secs_f64((opened * CLIENTS) as f64 / PER_SECOND as f64)
                    .saturating_sub(start.elapsed()),
            );
        }
        Ok(opened)
    };
    let (watcher, cpu_before) = (
        Nettrace::quietly_on(&lab.node, "watch --json").watch()?,
        cpu_seconds_of_children()?,
    );
    let read = |_| {
        sleep(length / READINGS);
        mebibytes(watcher.pid(), "VmRSS").map(|size| format!("{size:.0}"))
    };
    let (opened, memory) = scope(|scope| {
        let start = |_| scope.spawn(|| lab.client.enter(connect));
        let clients = Vec::from_iter((0..CLIENTS).map(start));
        let memory = (0..READINGS).map(read).collect::<Result<Vec<_>>>();
        let opened = clients
            .into_iter()
            .map(|it| it.join().expect("a client panicked"));
        (opened.sum::<Result<u64>>(), memory)
    });
    let (opened, report) = (opened?, Report::of(&watcher.finish(Some(Signal::SIGINT))?)?);
    println!(
        "| {:.0} connections a second for {length:?} | {} of {opened} counted | {} events lost | {:.0}% of a core | RSS {} MiB | {} |",
        opened as f64 / length.as_secs_f64(),
        report.get("destinations.0.attempts"),
        report.get("lost_events"),
        (cpu_seconds_of_children()? - cpu_before) / length.as_secs_f64() * 100.0,
        memory?.join(", "),
        report.text("status"),
    );
    report
        .strings("notes")
        .iter()
        .for_each(|note| println!("  {note}"));
    report.has("findings.0", ()).map(drop)
}

/// Half way through, a quiet pod fails once.
fn flood(lab: &Lab, name: &str, send: impl Fn(Ipv4Addr) -> std::io::Result<usize>) -> Result<()> {
    let (watcher, start) = (
        Nettrace::quietly_on(&lab.node, "watch --json").watch()?,
        Instant::now(),
    );
    for number in 0..FLOWS {
        send(Ipv4Addr::from_bits(
            Ipv4Addr::new(100, 64, 0, 0).to_bits() + number,
        ))?;
        ensure!(
            number != FLOWS / 2 || !fetches(&lab.client, (lab.local.ip(), DEAD_PORT).into()),
            "something listens there"
        );
    }
    let (seconds, peak) = (
        start.elapsed().as_secs_f64(),
        mebibytes(watcher.pid(), "VmHWM")?,
    );
    let report = Report::of(&watcher.finish(Some(Signal::SIGINT))?)?;
    println!(
        "| {name} | {seconds:.1} s | {} events lost | peak RSS {peak:.0} MiB | {:?} |",
        report.get("lost_events"),
        report.column("findings", "cause")
    );
    report
        .strings("notes")
        .iter()
        .for_each(|note| println!("  {note}"));
    report
        .has("findings.0.cause", "no-listener")?
        .finding_mentions(DEAD_PORT)
}

/// An empty datagram. The kernel fills in the length and the checksum.
fn forged(source: Ipv4Addr, target: SocketAddr) -> Vec<u8> {
    let destination = match target {
        SocketAddr::V4(target) => target.ip().octets(),
        SocketAddr::V6(_) => [0; 4],
    };
    let udp = [40_000, target.port(), 8, 0].map(u16::to_be_bytes).concat();
    [
        &[0x45, 0, 0, 0, 0, 0, 0, 0, 64, 17, 0, 0][..],
        &source.octets(),
        &destination,
        &udp,
    ]
    .concat()
}
