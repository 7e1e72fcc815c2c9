//! IPVS's tables, from `/proc`: a netlink request would load the module.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tracer_model::net::Protocol;
use tracer_model::netfilter::{Ipvs, IpvsService, Pin};

pub fn read_ipvs() -> Ipvs {
    let lines = |name: &str| {
        let file = File::open(format!("/proc/thread-self/net/{name}"));
        file.into_iter()
            .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
    };
    parse(lines("ip_vs"), lines("ip_vs_conn"))
}

pub(super) fn parse(
    services: impl Iterator<Item = String>,
    connections: impl Iterator<Item = String>,
) -> Ipvs {
    Ipvs {
        services: parse_services(services),
        connections: connections
            .filter_map(|line| udp_connection(&line))
            .collect(),
    }
}

fn parse_services(lines: impl Iterator<Item = String>) -> Vec<IpvsService> {
    // `None` stands for a heading or a firewall-mark service, whose destinations belong to no other.
    let mut services: Vec<Option<IpvsService>> = Vec::new();
    for line in lines {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["->", destination, _, weight, ..] => {
                if let (Some(Some(service)), Some(destination)) =
                    (services.last_mut(), joined_end(destination))
                {
                    let list = if weight == "0" {
                        &mut service.drained
                    } else {
                        &mut service.active
                    };
                    list.push(destination);
                }
            }
            [protocol, address, ..] => services.push(service(protocol, address)),
            _ => {}
        }
    }
    services.into_iter().flatten().collect()
}

fn service(protocol: &str, address: &str) -> Option<IpvsService> {
    let protocol = match protocol {
        "TCP" => Protocol::Tcp,
        "UDP" => Protocol::Udp,
        "SCTP" => Protocol::Sctp,
        _ => return None,
    };
    Some(IpvsService {
        protocol,
        address: joined_end(address)?,
        active: Vec::new(),
        drained: Vec::new(),
    })
}

fn udp_connection(line: &str) -> Option<Pin> {
    let mut words = line.strip_prefix("UDP ")?.split_whitespace();
    let mut next = || end(words.next()?, words.next()?);
    let pin = Pin {
        client: next()?,
        service: next()?,
        backend: next()?,
    };
    // Port 0 marks a template for session affinity.
    (pin.client.port() != 0).then_some(pin)
}

fn joined_end(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.rsplit_once(':')?;
    end(address.trim_matches(['[', ']']), port)
}

/// Ports and IPv4 addresses are in hexadecimal.
fn end(address: &str, port: &str) -> Option<SocketAddr> {
    let address = match u32::from_str_radix(address, 16) {
        Ok(number) => IpAddr::from(Ipv4Addr::from(number)),
        Err(_) => address.parse().ok()?,
    };
    Some(SocketAddr::new(
        address,
        u16::from_str_radix(port, 16).ok()?,
    ))
}
