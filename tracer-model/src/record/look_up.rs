//! What a pod's resolver goes by. With the probes' replies, this says how its look-up ends.

use std::net::IpAddr;

use crate::node::NetnsId;
use crate::resolver::{Resolver, Settings};
use crate::text::{DnsName, HostName, Redact};

#[derive(Clone, Debug, Redact)]
pub struct LookUp {
    pub source: HostName,
    pub netns: NetnsId,
    /// As typed.
    pub name: DnsName,
    /// `None` if nothing tells which the pod has.
    pub resolver: Option<Resolver>,
    /// Its image has glibc, so only a static program there could have musl.
    pub has_glibc: bool,
    /// Its resolv.conf, as each resolver reads it.
    pub settings: Vec<(Resolver, Settings)>,
    /// What its hosts file gives for the name. With any, no query is sent.
    pub from_hosts: Vec<IpAddr>,
    /// The application's user, if that may not read resolv.conf.
    pub unreadable_by: Option<u32>,
}
