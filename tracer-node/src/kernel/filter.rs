//! Writes the maps that tell the programs what to follow.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use aya::Ebpf;
use aya::maps::{Array, HashMap, Map, MapData, MapError};
use bytemuck::{Zeroable, cast};
use tracer_common::filter::{
    Endpoint, Flow, MAX_NAMESPACES, MAX_TARGETS, PortFlags, namespace, port,
};
use tracer_model::net::Protocol;
use tracer_model::netfilter::ProxyMode;
use tracer_model::node::{Node, TunnelKind};
use tracer_model::record::{Scope, Target};

/// Lets aya store the shared structs, which cannot name aya themselves.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Shared<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` asks for.
unsafe impl<T: bytemuck::Pod> aya::Pod for Shared<T> {}

pub struct Following {
    namespaces: HashMap<MapData, u32, u32>,
    ports: Array<MapData, Shared<PortFlags>>,
    /// What `ports` holds, unless any port is taken.
    port_flags: Box<Shared<PortFlags>>,
    /// A proxy may dial any port, so for a moment no TCP packet is turned away by its ports.
    takes_any_port: bool,
    targets: HashMap<MapData, Shared<Endpoint>, u32>,
    flows: HashMap<MapData, Shared<Endpoint>, Shared<Flow>>,
}

pub fn take_map<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M> {
    Ok(ebpf
        .take_map(name)
        .with_context(|| format!("no map {name}"))?
        .try_into()?)
}

impl Following {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            namespaces: take_map(ebpf, "NAMESPACES")?,
            ports: take_map(ebpf, ".bss.ports")?,
            port_flags: Box::new(Shared([0; _])),
            takes_any_port: false,
            targets: take_map(ebpf, "TARGETS")?,
            flows: take_map(ebpf, "FLOWS")?,
        })
    }

    /// Limits the programs to this node, and has them follow whoever talks to the scope's targets.
    pub fn set_scope(&mut self, node: &Node, scope: &Scope) -> Result<()> {
        ensure_room(node, scope)?;
        // The kernel hands a dead namespace's number to the next one, which may be another node's.
        let gone = self
            .namespaces
            .keys()
            .flatten()
            .filter(|id| node.namespace(*id).is_none());
        for id in gone.collect::<Vec<_>>() {
            self.namespaces.remove(&id)?;
        }
        for id in node.namespaces().map(|namespace| namespace.id) {
            let role = if id == node.host.id {
                namespace::NODE
            } else {
                0
            };
            let watched = if scope.covers(id) {
                namespace::WATCHED
            } else {
                0
            };
            let proxying = u32::from(scope.proxies.contains(&id)) * namespace::PROXYING;
            self.namespaces.insert(id, role | watched | proxying, 0)?;
        }
        if std::mem::replace(&mut self.takes_any_port, !scope.proxies.is_empty())
            != self.takes_any_port
        {
            self.write_port_flags()?;
        }
        for tunnel in node.host.links.iter().filter_map(|link| link.tunnel) {
            match tunnel.kind {
                TunnelKind::Vxlan => self.flag_port(tunnel.port, port::VXLAN)?,
                TunnelKind::Geneve => self.flag_port(tunnel.port, port::GENEVE)?,
            }
        }

        let keeps_ports = is_plain(node);
        // A Service's backends come and go during a watch.
        let wanted: HashSet<[u32; 5]> = (scope.targets.iter())
            .map(|one| cast(key_of(one).0))
            .collect();
        let is_stale = |key: &Shared<Endpoint>| !wanted.contains(&cast::<_, [u32; 5]>(key.0));
        for key in Vec::from_iter(self.targets.keys().flatten().filter(is_stale)) {
            self.targets.remove(&key)?;
        }
        scope
            .targets
            .iter()
            .try_for_each(|target| self.add_target(target, keeps_ports))
    }

    /// Follows every packet of one probe.
    pub fn add_client(
        &mut self,
        protocol: Protocol,
        client: SocketAddr,
        is_dns: bool,
    ) -> Result<()> {
        let flow = Flow {
            flags: Flow::PROBE | dns_flag(is_dns),
            ..Flow::zeroed()
        };
        self.flows.insert(
            endpoint(protocol, Some(client.ip()), client.port()),
            Shared(flow),
            0,
        )?;
        self.flag_port(client.port(), port::client(protocol.number(client.ip())))
    }

    fn add_target(&mut self, target: &Target, is_plain: bool) -> Result<()> {
        // The programs were told of those as they were loaded.
        if *target == Target::every(target.protocol) {
            return Ok(());
        }
        let key = key_of(target);
        let keeps_its_port = if is_plain { Flow::KEEPS_ITS_PORT } else { 0 };
        self.targets
            .insert(key, dns_flag(target.is_dns()) | keeps_its_port, 0)?;
        self.flag_port(target.port, port::TARGET)
    }

    fn flag_port(&mut self, port: u16, flag: u8) -> Result<()> {
        let flags = &mut self.port_flags.0[usize::from(port::index(port))];
        if *flags & flag == 0 {
            *flags |= flag;
            self.write_port_flags()?;
        }
        Ok(())
    }

    fn write_port_flags(&mut self) -> Result<()> {
        let mut flags = self.port_flags.clone();
        if self.takes_any_port {
            let tcp = port::client(libc::IPPROTO_TCP as u8);
            flags.0.iter_mut().for_each(|flags| *flags |= tcp);
        }
        Ok(self.ports.set(0, flags.as_ref(), 0)?)
    }
}

/// kube-proxy's rules change a packet only through conntrack, where the programs see it.
pub(super) fn is_plain(node: &Node) -> bool {
    node.ebpf_datapath.is_none()
        && (node.services().mode).is_some_and(|mode| mode != ProxyMode::Ipvs)
}

/// With its IP version.
pub(super) fn words_of(address: IpAddr) -> (u8, [u32; 4]) {
    match address {
        IpAddr::V4(address) => (4, [u32::from_ne_bytes(address.octets()), 0, 0, 0]),
        IpAddr::V6(address) => (6, cast(address.octets())),
    }
}

fn ensure_room(node: &Node, scope: &Scope) -> Result<()> {
    let namespaces = node.namespaces().count();
    ensure!(
        namespaces <= MAX_NAMESPACES as usize,
        "this node has {namespaces} network namespaces, and the limit is {MAX_NAMESPACES}"
    );
    let targets = scope.targets.len();
    ensure!(
        targets <= MAX_TARGETS as usize,
        "there are {targets} ports and endpoints to watch, and the limit is {MAX_TARGETS}; give one port, or one endpoint's address"
    );
    Ok(())
}

fn key_of(target: &Target) -> Shared<Endpoint> {
    endpoint(target.protocol, target.address, target.port)
}

fn dns_flag(is_dns: bool) -> u32 {
    if is_dns { Flow::DNS } else { 0 }
}

fn endpoint(protocol: Protocol, address: Option<IpAddr>, port: u16) -> Shared<Endpoint> {
    let (version, words) = address.map(words_of).unwrap_or_default();
    let protocol = protocol.number(address.unwrap_or([0; 4].into()));
    Shared(Endpoint {
        address: words,
        port,
        protocol,
        version,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_than_the_maps_hold_is_refused_with_the_limit() {
        let refusal = |pods, targets| {
            let mut node = Node::default();
            node.pods.resize(pods, Default::default());
            let scope = Scope {
                targets: vec![Target::ANY_DNS[0]; targets],
                ..Scope::default()
            };
            ensure_room(&node, &scope)
                .err()
                .map(|error| error.to_string())
        };
        assert_eq!(refusal(4095, 2048), None);
        assert!(refusal(4096, 1).unwrap().contains("the limit is 4096"));
        assert!(refusal(1, 2049).unwrap().contains("the limit is 2048"));
    }
}
