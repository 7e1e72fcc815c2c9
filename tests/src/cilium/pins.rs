//! The maps that each release pins: their names, types and sizes.

use std::fs;

use anyhow::Result;

use super::map::{DIRECTORY, Map, Type};
use super::model::Model;
use super::options::{Release, UnknownLayout};
use crate::plan::Family;
use crate::sandbox::mount_new;

pub struct Pins {
    pub services: Map,
    pub backends: Map,
    pub reverse_nat: Map,
    pub reverse_sockets: Map,
    pub endpoints: Map,
    pub ipcache: Map,
    /// One for each endpoint, in the model's order.
    pub policies: Vec<Map>,
    pub policy_calls: Map,
    pub tcp_connections: Map,
    pub other_connections: Map,
    pub metrics: Map,
    pub events: Map,
}

impl Pins {
    /// Mounts a BPF file system in the calling thread's namespace, and fills it with empty maps.
    /// The names are those of pkg/datapath/maps/maps_generated.go@00977acb, and the sizes those of
    /// bpf/lib/common.h@f3dd25f6 and bpf/lib/eps.h@057312d1.
    pub fn create(model: &Model, family: Family) -> Result<Self> {
        mount_new("bpf", "/sys/fs/bpf")?;
        fs::create_dir_all(DIRECTORY)?;
        let release = model.options.release;
        let (version, address) = family.pick((4, 4), (6, 16));
        let balancer = |name: &str, kind, key, value| {
            Map::create(&format!("cilium_lb{version}_{name}"), kind, key, value)
        };
        let connections = |name| {
            let name = format!("cilium_{name}{version}_global");
            Map::create(&name, Type::LruHash, 2 * address + 6, 56)
        };
        let (services, service_size) = match model.options.unknown_layout {
            None => ("services_v2", 12),
            Some(UnknownLayout::VersionSuffix) => ("services_v3", 16),
            Some(UnknownLayout::ValueSize) => ("services_v2", 16),
        };
        let (backends, backend_size) = match release {
            Release::Oldest => ("backends_v2", address + 4),
            _ => ("backends_v3", address + 8),
        };
        let (ipcache, ipcache_size) = match release {
            Release::Oldest | Release::Older => ("cilium_ipcache", 12),
            Release::Current | Release::Newest => ("cilium_ipcache_v2", 24),
        };
        let policies = (model.endpoints.iter()).map(|endpoint| policy_map(release, endpoint.id));
        Ok(Self {
            services: balancer(services, Type::Hash, address + 8, service_size)?,
            backends: balancer(backends, Type::Hash, 4, backend_size)?,
            reverse_nat: balancer("reverse_nat", Type::Hash, 2, address + 2)?,
            reverse_sockets: balancer(
                "reverse_sk",
                Type::LruHash,
                family.pick(16, 32),
                address + 4,
            )?,
            endpoints: Map::create("cilium_lxc", Type::Hash, 20, 48)?,
            ipcache: Map::create(ipcache, Type::PrefixTrie, 24, ipcache_size)?,
            policies: policies.collect::<Result<_>>()?,
            policy_calls: Map::create("cilium_call_policy", Type::ProgramArray, 4, 4)?,
            tcp_connections: connections("ct")?,
            other_connections: connections("ct_any")?,
            metrics: Map::create("cilium_metrics", Type::PerCpuHash, 8, 16)?,
            events: Map::create("cilium_events", Type::PerfEventArray, 4, 4)?,
        })
    }

    /// Those that only the agent writes to.
    pub fn configuration(&self) -> impl Iterator<Item = &Map> {
        let shared = [
            &self.services,
            &self.backends,
            &self.reverse_nat,
            &self.endpoints,
            &self.ipcache,
        ];
        shared.into_iter().chain(&self.policies)
    }
}

fn policy_map(release: Release, endpoint: u16) -> Result<Map> {
    let (version, kind, key, value) = match release {
        // bpf/lib/policy.h@3b0ef6a0
        Release::Oldest => ("", Type::Hash, 8, 24),
        // bpf/lib/common.h@f3dd25f6
        Release::Older => ("", Type::PrefixTrie, 12, 24),
        // bpf/lib/policy.h@010e7c21
        Release::Current => ("v2_", Type::PrefixTrie, 12, 12),
        // pkg/maps/policymap/policymap.go@07722a59
        Release::Newest => ("v3_", Type::PrefixTrie, 12, 12),
    };
    Map::create(
        &format!("cilium_policy_{version}{endpoint:05}"),
        kind,
        key,
        value,
    )
}
