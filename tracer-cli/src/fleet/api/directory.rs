//! Pods and workloads, read a namespace at a time and only where something needs explaining.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use anyhow::Result;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{Event, PodTemplateSpec};
use kube::ResourceExt;
use kube::api::ListParams;
use tracer_model::net::Protocol;
use tracer_model::record::Workload;
use tracer_model::text::{HostName, Quote};

use super::clock::ApiTime;
use super::cluster::{Cluster, Object};
use super::resident::Resident;

pub struct Directory<'a> {
    pub(super) cluster: &'a Cluster,
    now: ApiTime,
    pods: HashMap<String, Rc<[Resident]>>,
    makers: HashMap<String, Rc<[PodMaker]>>,
}

pub struct PodMaker {
    pub workload: Workload,
    pub labels: BTreeMap<String, String>,
    pub wanted: i32,
    pub failure: Option<Quote>,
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

    /// A kind that the user may not list is left out.
    pub(super) async fn makers(&mut self, namespace: &str) -> Rc<[PodMaker]> {
        if !self.makers.contains_key(namespace) {
            let deployments = self.makers_of(namespace, |it: &Deployment| {
                let conditions = it
                    .status
                    .iter()
                    .flat_map(|status| &status.conditions)
                    .flatten();
                let failure = conditions.filter(|one| one.type_ == "ReplicaFailure");
                let spec = it.spec.as_ref()?;
                Some((
                    &spec.template,
                    spec.replicas?,
                    failure.flat_map(|one| &one.message).next(),
                ))
            });
            let mut all = deployments.await;
            all.extend(
                self.makers_of(namespace, |it: &StatefulSet| {
                    it.spec
                        .as_ref()
                        .and_then(|spec| Some((&spec.template, spec.replicas?, None)))
                })
                .await,
            );
            all.extend(
                self.makers_of(namespace, |it: &DaemonSet| {
                    Some((
                        &it.spec.as_ref()?.template,
                        it.status.as_ref()?.desired_number_scheduled,
                        None,
                    ))
                })
                .await,
            );
            self.makers.insert(namespace.to_owned(), all.into());
        }
        self.makers[namespace].clone()
    }

    async fn makers_of<K: Object<Scope = k8s_openapi::NamespaceResourceScope>>(
        &self,
        namespace: &str,
        parts: impl Fn(&K) -> Option<(&PodTemplateSpec, i32, Option<&String>)>,
    ) -> Vec<PodMaker> {
        let keep = |object: K| {
            let (template, wanted, failure) = parts(&object)?;
            Some(PodMaker {
                workload: Workload {
                    kind: (*K::kind(&())).into(),
                    name: format!("{namespace}/{}", object.name_any()).into(),
                },
                labels: template.metadata.clone()?.labels?,
                wanted,
                failure: failure.map(Quote::of),
            })
        };
        let api = self.cluster.within(namespace);
        let all = self.cluster.list(&api, ListParams::default(), keep).await;
        all.into_iter().flatten().flatten().collect()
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
