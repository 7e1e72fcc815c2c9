//! What a namespace forwards by: routes, `ip rule`s, IPsec policies and hostPorts.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::is_default;
use crate::net::Protocol;
use crate::node::{HostPort, Ipsec, IpsecPolicy, Route, RoutingRule, RuleAction};
use crate::text::{Id, InterfaceName, Term};

encoded_as! {
    struct Route {
        destination: IpNet,
        table: u32,
        metric: u32,
        gateway: Option<IpAddr>,
        devices: Vec<u32>,
        discards: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        kind: Term,
        advertised: bool,
    }

    #[serde(default)]
    struct RoutingRule {
        #[serde(skip_serializing_if = "is_default")]
        ipv6: bool,
        priority: u32,
        #[serde(skip_serializing_if = "is_default")]
        inverted: bool,
        #[serde(skip_serializing_if = "is_default")]
        source: Option<IpNet>,
        #[serde(skip_serializing_if = "is_default")]
        destination: Option<IpNet>,
        #[serde(skip_serializing_if = "is_default")]
        input: Option<InterfaceName>,
        #[serde(skip_serializing_if = "is_default")]
        mark: Option<(u32, u32)>,
        #[serde(skip_serializing_if = "is_default")]
        protocol: Option<u8>,
        #[serde(skip_serializing_if = "is_default")]
        source_ports: Option<(u16, u16)>,
        #[serde(skip_serializing_if = "is_default")]
        destination_ports: Option<(u16, u16)>,
        #[serde(skip_serializing_if = "is_default")]
        users: Option<(u32, u32)>,
        #[serde(skip_serializing_if = "is_default")]
        is_for_special_packets: bool,
        #[serde(skip_serializing_if = "is_default")]
        suppress_prefix_length: Option<u32>,
        action: RuleAction,
    }

    #[serde(rename_all = "snake_case")]
    enum RuleAction {
        Lookup(u32),
        Goto(u32),
        Discard(Term),
        Nothing,
    }

    #[serde(default)]
    struct Ipsec {
        policies: Vec<IpsecPolicy>,
        errors: BTreeMap<Term, u64>,
    }

    #[serde(default)]
    struct IpsecPolicy {
        direction: Term,
        priority: u32,
        source: IpNet,
        destination: IpNet,
        protocol: u8,
        source_port: u16,
        destination_port: u16,
        mark: Option<(u32, u32)>,
        blocks: bool,
        encrypts: bool,
        peer: Option<IpAddr>,
    }

    struct HostPort {
        protocol: Protocol,
        address: Option<IpAddr>,
        port: u16,
        target: SocketAddr,
        pod_uid: Option<Id>,
    }
}
