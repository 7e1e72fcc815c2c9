//! What a tracer of DNS costs other packets. In a guest whose clock counts instructions, a
//! nanosecond is one instruction.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use anyhow::Result;
use lab::cluster::Lab;
use lab::server::bind;
use socket2::Type;

use crate::measure::{TRACERS, Tracer, median};

const PACKETS: u32 = 8000;
const ROUNDS: usize = 3;

pub fn run(lab: &mut Lab) -> Result<()> {
    let receiver = UdpSocket::from(bind(&lab.local, lab.any(9000), Type::DGRAM)?);
    let sender = UdpSocket::from(bind(&lab.client, lab.any(0), Type::DGRAM)?);
    sender.connect((lab.local.ip(), 9000))?;
    let round = || {
        let start = Instant::now();
        for _ in 0..PACKETS {
            sender.send(&[0; 64])?;
            receiver.recv(&mut [0; 64])?;
        }
        Ok(start.elapsed().as_nanos() as f64 / f64::from(PACKETS))
    };
    let per_packet = || {
        (0..ROUNDS)
            .map(|_| round())
            .collect::<Result<_>>()
            .map(median)
    };

    let alone = per_packet()?;
    println!("| Tracer | Instructions a packet | Cost | Ready, s | Gone, s | Peak RSS, MiB |");
    println!("| none | {alone:.0} | | | | |");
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
        let traced = per_packet()?;
        let (_, peak) = tracer.stop()?;
        println!(
            "| {name} | {traced:.0} | {:.3}× | {ready:.2} | {gone:.2} | {peak:.0} |",
            traced / alone
        );
    }
    Ok(())
}
