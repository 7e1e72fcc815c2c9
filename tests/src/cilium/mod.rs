//! A stand-in for Cilium on the lab's node: its maps, programs, agent and DNS proxy.
//!
//! It is written from Cilium's source, and shares nothing with nettrace's reader. `path@commit`
//! names a file of cilium/cilium, or of a fork. It knows one IP family at a time, and ClusterIPs
//! only, and a pod cannot reach itself through a Service that tc translates.

mod agent;
mod api;
mod classic_tc;
mod compiler;
mod datapath;
mod dns_proxy;
mod entries;
mod map;
mod model;
mod options;
mod pins;
mod policy;
mod wiring;

use std::net::SocketAddr;

use anyhow::{Result, ensure};

pub use self::agent::SOCKET;
pub use self::options::{Balancer, Options, Release, UnknownLayout};
pub use self::policy::{Action, Direction, Policy};

use self::agent::Agent;
use self::datapath::Datapath;
use self::map::{CAPACITY, Entries, Map};
use self::model::{Model, SharedModel};
use self::pins::Pins;
use crate::cgroup::Cgroup;
use crate::cluster::Lab;
use crate::plan::Family;
use crate::proxy::Service;
use crate::question::Question;
use crate::report::Report;
use crate::server::Server;

/// bpf/lib/drop_reasons.h@111fe8bf.
#[derive(Clone, Copy, Debug)]
pub enum DropReason {
    NotAllowed = 133,
    NoBackend = 158,
    Denied = 181,
}

pub struct Cilium {
    model: SharedModel,
    pins: Pins,
    agent: Option<Agent>,
    _dns_proxy: Option<[Server; 2]>,
    _datapath: Datapath,
    _cgroup: Cgroup,
}

impl Cilium {
    /// Takes over the node's pods and Services from the network plugin and kube-proxy, and returns
    /// once clients get through. The peer stays as it is.
    pub fn install(lab: &mut Lab, options: Options) -> Result<Self> {
        let (family, shape) = (lab.family(), lab.shape);
        ensure!(
            shape.wiring.routed && !shape.dual_stack,
            "Cilium needs routed pods in one family"
        );
        let services = std::mem::take(&mut lab.proxy.services);
        lab.sync()?;
        let model = Model {
            options,
            endpoints: wiring::rewire(lab)?,
            remote_pod: lab.remote.clone(),
            host_addresses: [lab.node.ip(), wiring::gateway(lab)],
            remote_node: lab.peer.ip(),
            services,
            terminating: Vec::new(),
            policies: Vec::new(),
        };
        let pins = lab.node.enter(|| Pins::create(&model, family))?;
        entries::write(&model, &pins)?;
        let cgroup = Cgroup::around(lab)?;
        let root = cgroup.open()?;
        let datapath = lab
            .node
            .enter(|| Datapath::attach(&model, &pins, family, &root))?;
        let (model, has_agent) = (SharedModel::new(model), !options.without_agent);
        let agent = has_agent.then(|| Agent::start(&lab.node, model.clone()));
        let dns_proxy = (has_agent && family == Family::V4).then(|| dns_proxy::start(lab, &model));
        let cilium = Self {
            model,
            pins,
            agent: agent.transpose()?,
            _dns_proxy: dns_proxy.transpose()?,
            _datapath: datapath,
            _cgroup: cgroup,
        };
        lab.dns().wait_until_it_works()?;
        lab.web().wait_until_it_works()?;
        Ok(cilium)
    }

    /// Changes every port of the Service called `name`.
    pub fn edit_service(&self, name: &str, edit: impl Fn(&mut Service)) -> Result<()> {
        self.change(|model| {
            let services = model.services.iter_mut();
            services
                .filter(|service| service.name == name)
                .for_each(edit);
        })
    }

    /// The agent lists it, but failed to write it. The next change writes it again.
    pub fn remove_from_the_maps(&self, name: &str) -> Result<()> {
        let all = self.model.lock().services.clone();
        self.change(|model| model.services.retain(|service| service.name != name))?;
        self.model.lock().services = all;
        Ok(())
    }

    /// It stays in the maps, but is chosen only if its Service has no other.
    pub fn terminate(&self, backend: SocketAddr) -> Result<()> {
        self.change(|model| model.terminating.push(backend))
    }

    pub fn apply(&self, policy: &Policy) -> Result<()> {
        self.change(|model| model.policies.push(policy.clone()))
    }

    /// Checks that the client fails, and that `cilium_metrics` gives this reason.
    pub fn ensure_drops(
        &self,
        question: &Question,
        reason: DropReason,
        direction: Direction,
    ) -> Result<()> {
        ensure!(
            !question.works(),
            "the fault did not stop an ordinary client"
        );
        let wanted = [
            reason as u8,
            if direction == Direction::Ingress {
                1
            } else {
                2
            },
        ];
        let counted = self
            .pins
            .metrics
            .entries()?
            .keys()
            .any(|key| key.starts_with(&wanted));
        ensure!(counted, "no {direction:?} drop was counted as {reason:?}");
        Ok(())
    }

    /// [`Lab::diagnose`], which must also leave Cilium alone.
    pub fn diagnose(&self, lab: &Lab, question: &Question) -> Result<Report> {
        self.undisturbed_by(|| lab.diagnose(question))
    }

    /// Checks that `run` writes to no map, opens no reader of events, and only GETs from the agent.
    pub fn undisturbed_by<T>(&self, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let contents =
            || -> Result<Vec<Entries>> { self.pins.configuration().map(Map::entries).collect() };
        let before = contents()?;
        let result = run()?;
        ensure!(contents()? == before, "Cilium's maps changed");
        for cpu in 0..CAPACITY {
            let had_a_reader = self.pins.events.remove(&cpu.to_ne_bytes())?;
            ensure!(
                !had_a_reader,
                "a reader took the agent's place in cilium_events"
            );
        }
        for request in self.agent.iter().flat_map(Agent::take_requests) {
            ensure!(
                request.starts_with("GET "),
                "the agent was sent `{request}`"
            );
        }
        Ok(result)
    }

    fn change(&self, edit: impl FnOnce(&mut Model)) -> Result<()> {
        let mut model = self.model.lock();
        edit(&mut model);
        entries::write(&model, &self.pins)
    }
}
