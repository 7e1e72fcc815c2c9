//! What a tracer costs each packet of a flow that works. In a guest whose clock counts
//! instructions, a nanosecond is one instruction.

use std::io::{Read, Write};
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use anyhow::Result;
use lab::cluster::Lab;
use lab::conversation::Conversation;
use lab::server::bind;
use socket2::Type;

use crate::measure::{TRACERS, Tracer, median};

const PACKETS: u32 = 4000;
const ROUNDS: usize = 3;

struct Flows {
    one_way: [UdpSocket; 2],
    answered: [UdpSocket; 2],
    connection: Conversation,
}

impl Flows {
    fn open(lab: &Lab) -> Result<Self> {
        let pair = |port| {
            let server = UdpSocket::from(bind(&lab.local, lab.any(port), Type::DGRAM)?);
            let client =
                UdpSocket::from(bind(&lab.client, (lab.client.ip(), 0).into(), Type::DGRAM)?);
            client.connect((lab.local.ip(), port))?;
            server.connect(client.local_addr()?)?;
            anyhow::Ok([client, server])
        };
        Ok(Self {
            one_way: pair(9000)?,
            answered: pair(9001)?,
            connection: Conversation::open(
                &lab.client,
                (lab.local.ip(), 9002).into(),
                &lab.local,
                lab.any(9002),
            )?,
        })
    }

    /// The instructions for a packet of each. A segment carries the ACK of the one before.
    fn costs(&mut self) -> Result<[f64; 3]> {
        let datagram = |from: &UdpSocket, to: &UdpSocket| {
            from.send(&[0; 64])
                .and_then(|_| to.recv(&mut [0; 64]))
                .map(drop)
        };
        let ends = [&self.connection.near, &self.connection.far];
        Ok([
            per_packet(|_| datagram(&self.one_way[0], &self.one_way[1]))?,
            per_packet(|turn| datagram(&self.answered[turn], &self.answered[1 - turn]))?,
            per_packet(|turn| {
                let (mut from, mut to) = (ends[turn], ends[1 - turn]);
                from.write_all(&[0; 64])
                    .and_then(|()| to.read_exact(&mut [0; 64]))
            })?,
        ])
    }
}

fn per_packet(pass: impl Fn(usize) -> std::io::Result<()>) -> Result<f64> {
    let round = |_| {
        let start = Instant::now();
        (0..PACKETS as usize).try_for_each(|number| pass(number % 2))?;
        Ok(start.elapsed().as_nanos() as f64 / f64::from(PACKETS))
    };
    (0..ROUNDS).map(round).collect::<Result<_>>().map(median)
}

pub fn run(lab: &mut Lab) -> Result<()> {
    let mut flows = Flows::open(lab)?;
    let alone = flows.costs()?;
    println!("| Tracer | One-way UDP | Answered UDP | TCP | Ready, s | Gone, s | Peak RSS, MiB |");
    println!(
        "| none | {:.0} | {:.0} | {:.0} | | | |",
        alone[0], alone[1], alone[2]
    );
    for (name, line) in TRACERS {
        // The clock leaps while the guest waits for the host's disk, so the least of these counts.
        let (mut ready, mut gone) = (f64::MAX, f64::MAX);
        for _ in 0..ROUNDS {
            let tracer = Tracer::start(&lab.node, line)?;
            ready = ready.min(tracer.ready_seconds);
            gone = gone.min(tracer.stop()?.0);
            std::thread::sleep(Duration::from_secs(1));
        }
        let tracer = Tracer::start(&lab.node, line)?;
        lab.dns().wait_until_it_works()?;
        std::thread::sleep(Duration::from_secs(1));
        let costs = flows
            .costs()?
            .into_iter()
            .zip(alone)
            .map(|(traced, alone)| format!(" {:.3}× |", traced / alone));
        let (_, peak) = tracer.stop()?;
        println!(
            "| {name} |{} {ready:.2} | {gone:.2} | {peak:.0} |",
            String::from_iter(costs)
        );
    }
    Ok(())
}
