//! Turns the lab's routed pods into Cilium's. The node keeps no route to a pod's veth and no
//! address on it: only the programs know the way.

use std::net::IpAddr;

use anyhow::{Context, Result};

use super::map::CAPACITY;
use super::model::Endpoint;
use crate::cluster::{Lab, NODE};
use crate::host::Host;
use crate::kubelet::Pod;
use crate::plan::hash;

pub const HOST_DEVICE: &str = "cilium_host";

/// The pods' routes already have the form of pkg/datapath/connector/ipam.go, with this as gateway.
pub fn gateway(lab: &Lab) -> IpAddr {
    lab.plan.pod(lab.family(), NODE, 1)
}

pub fn rewire(lab: &mut Lab) -> Result<Vec<Endpoint>> {
    let (gateway, range) = (gateway(lab), lab.plan.pod_range(lab.family(), NODE));
    let via = lab.family().pick(format!("via {gateway}"), String::new());
    let first_id = 1 + (hash(&lab.client.name) % u64::from(CAPACITY - 2)) as u16;
    let endpoints = (first_id..)
        .zip([&mut lab.client, &mut lab.local])
        .map(|(id, pod)| adopt(&lab.node, pod, id, gateway))
        .collect::<Result<_>>()?;
    lab.node.configure(&format!(
        "link add {HOST_DEVICE} arp off type veth peer name cilium_net arp off
         link set cilium_net up
         link set {HOST_DEVICE} up
         address add {gateway} dev {HOST_DEVICE}
         route add {range} {via} dev {HOST_DEVICE}"
    ))?;
    Ok(endpoints)
}

fn adopt(node: &Host, pod: &mut Pod, id: u16, gateway: IpAddr) -> Result<Endpoint> {
    let (old, new) = (&pod.veth, format!("lxc{:012x}", hash(&pod.name) >> 16));
    node.configure(&format!(
        "link set {old} down
         address flush dev {old}
         link set {old} name {new}
         link set {new} up"
    ))?;
    let property = |name| node.read(&format!("/sys/class/net/{new}/{name}"));
    let (host_side_mac, ifindex) = (property("address")?, property("ifindex")?.trim().parse()?);
    if gateway.is_ipv6() {
        // Cilium's program answers neighbour solicitations, but the stand-in's knows only ARP.
        pod.configure(&format!(
            "neighbour replace {gateway} dev eth0 lladdr {host_side_mac}"
        ))?;
    }
    pod.veth = new;
    Ok(Endpoint {
        id,
        pod: pod.clone(),
        ifindex,
        mac: parse_mac(&pod.read("/sys/class/net/eth0/address")?)?,
        host_side_mac: parse_mac(&host_side_mac)?,
        queries_forwarded: 0,
        queries_denied: 0,
    })
}

fn parse_mac(text: &str) -> Result<[u8; 6]> {
    let bytes = text
        .trim()
        .split(':')
        .map(|byte| u8::from_str_radix(byte, 16));
    let bytes: Vec<_> = bytes.collect::<Result<_, _>>()?;
    bytes.try_into().ok().context("not a MAC address")
}
