//! Pods and workloads, read a namespace at a time and only where something needs explaining.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use tracer_model::net::Protocol;
use tracer_model::text::{HostName, Quote};

use super::clock::ApiTime;
use super::cluster::Cluster;
use super::resident::Resident;
use super::workloads::PodMaker;

pub struct Directory<'a> {
    pub(super) cluster: &'a Cluster,
    now: ApiTime,
    pods: HashMap<String, Rc<[Resident]>>,
    makers: HashMap<String, Rc<[PodMaker]>>,
}

impl<'a> Directory<'a> {
    pub async fn new(cluster: &'a Cluster) -> Self {
        Self {
            cluster,
            now: cluster.now().await,
            pods: HashMap::new(),
            makers: HashMap::new(),
        }
    }

    pub async fn pods(&mut self, namespace: &str) -> Result<Rc<[Resident]>> {
        if !self.pods.contains_key(namespace) {
            let (api, all) = (self.cluster.within(namespace), ListParams::default());
            let pods = self
                .cluster
                .list(&api, all, |pod| Resident::of(pod, self.now))
                .await?;
            self.pods.insert(namespace.to_owned(), pods.into());
        }
        Ok(self.pods[namespace].clone())
    }

    /// None, if the pod cannot be read.
    pub async fn declared_ports(&mut self, pod: &HostName, protocol: Protocol) -> Vec<u16> {
        let neighbours = self
            .pods(pod.split('/').next().unwrap_or_default())
            .await
            .unwrap_or_default();
        let ports = neighbours
            .iter()
            .filter(|it| it.name == *pod)
            .flat_map(|it| &it.ports);
        ports
            .filter(|port| port.0 == protocol)
            .map(|port| port.1)
            .collect()
    }

    pub(super) async fn makers(&mut self, namespace: &str) -> Rc<[PodMaker]> {
        if !self.makers.contains_key(namespace) {
            let all = self.cluster.pod_makers(namespace).await;
            self.makers.insert(namespace.to_owned(), all.into());
        }
        self.makers[namespace].clone()
    }

    /// What kubelet last said of a probe of the pod's, where Events may be read.
    pub(super) async fn probe_failure(&self, pod: &HostName, kind: &str) -> Option<Quote> {
        let (namespace, name) = pod.parts()?;
        let filter =
            ListParams::default().fields(&format!("involvedObject.name={name},reason=Unhealthy"));
        let keep = |event: Event| {
            let (start, said) = event.message.as_ref()?.split_once(" probe ")?;
            let said = said.split_once(':').map_or("", |(_, why)| why);
            let said = said.lines().next().unwrap_or_default().trim().to_owned();
            start
                .eq_ignore_ascii_case(kind)
                .then_some((event.last_timestamp.map(|it| it.0), said))
        };
        let events = self
            .cluster
            .list(&self.cluster.within(&namespace), filter, keep)
            .await
            .ok()?;
        let (_, said) = events.into_iter().flatten().max()?;
        (!said.is_empty()).then(|| said.into())
    }
}
