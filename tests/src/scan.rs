//! A port scanner, with the kinds of packet that nmap sends.

use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::Result;
use socket2::{Domain, Protocol, Socket, Type};

use crate::dns::query;
use crate::host::Host;
use crate::plan::Family;

/// As with `nmap -g`, so that one scan meets what the last left in conntrack.
const SOURCE_PORT: u16 = 20_020;
const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;
const MSS_OPTION: [u8; 4] = [2, 4, 0x05, 0xb4];
const VERSION_QUERY: &[u8] = b"\0\x06\x01\0\0\x01\0\0\0\0\0\0\x07version\x04bind\0\0\x10\0\x03";

/// Connects to each port, and sends it datagrams and bare segments, each kind from a single port.
pub fn scan(from: &Host, target: IpAddr, ports: &[u16]) -> Result<()> {
    let family = Family::of(target);
    let targets = || ports.iter().map(|port| SocketAddr::new(target, *port));
    from.enter(|| {
        let open_resolver_test = query("scan.example.test", family);
        for payload in [
            &[][..],
            b"GET / HTTP/1.0\r\n\r\n",
            VERSION_QUERY,
            &open_resolver_test,
        ] {
            let socket = UdpSocket::bind((family.any(), 0))?;
            // Refusals are what a scanner expects.
            targets().for_each(|target| drop(socket.send_to(payload, target)));
        }
        let raw = Socket::new(
            Domain::for_address((target, 0).into()),
            Type::RAW,
            Some(Protocol::TCP),
        )?;
        for flags in [SYN, FIN, ACK] {
            let source = SocketAddr::new(from.ip(), SOURCE_PORT);
            for to in targets() {
                raw.send_to(
                    &segment(source, to, flags),
                    &SocketAddr::new(target, 0).into(),
                )?;
            }
        }
        targets().for_each(|target| {
            drop(TcpStream::connect_timeout(
                &target,
                Duration::from_millis(50),
            ))
        });
        Ok(())
    })
}

fn segment(from: SocketAddr, to: SocketAddr, flags: u8) -> Vec<u8> {
    let mut header = [from.port(), to.port()].map(u16::to_be_bytes).concat();
    // As with nmap, one scan keeps one sequence number.
    header.extend(u32::from(from.port()).to_be_bytes());
    let options: &[u8] = if flags == SYN { &MSS_OPTION } else { &[] };
    let len = 20 + options.len() as u8;
    header.extend([0, 0, 0, 0, len << 2, flags, 4, 0, 0, 0, 0, 0]);
    header.extend(options);
    let octets = |end: SocketAddr| match end.ip() {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    let summed = [octets(from), octets(to), vec![0, 6, 0, len], header.clone()].concat();
    let words = summed
        .as_chunks()
        .0
        .iter()
        .map(|pair| u32::from(u16::from_be_bytes(*pair)));
    let sum = (words.sum::<u32>() % 0xffff) as u16;
    header[16..18].copy_from_slice(&(!sum).to_be_bytes());
    header
}
