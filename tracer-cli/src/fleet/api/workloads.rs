//! The workloads that make a namespace's pods. Their full types would add much to the binary and
//! to the time to parse them, so one small type reads all three kinds.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use kube::api::{ApiResource, ListParams, Object, ObjectMeta};
use kube::{Api, ResourceExt};
use serde::Deserialize;
use tracer_model::record::Workload;
use tracer_model::text::Quote;

use super::cluster::Cluster;

pub struct PodMaker {
    pub workload: Workload,
    pub labels: BTreeMap<String, String>,
    pub wanted: i32,
    pub failure: Option<Quote>,
}

type Listed = Object<Spec, Status>;

#[derive(Clone, Debug, Deserialize)]
struct Spec {
    replicas: Option<i32>,
    template: Template,
}

#[derive(Clone, Debug, Deserialize)]
struct Template {
    metadata: Option<ObjectMeta>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    /// A DaemonSet's, which has no `replicas`.
    desired_number_scheduled: Option<i32>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Condition {
    r#type: String,
    message: Option<String>,
}

impl Cluster {
    /// A kind that the user may not list is left out.
    pub(super) async fn pod_makers(&self, namespace: &str) -> Vec<PodMaker> {
        let mut all = Vec::new();
        for kind in [
            ApiResource::erase::<Deployment>(&()),
            ApiResource::erase::<StatefulSet>(&()),
            ApiResource::erase::<DaemonSet>(&()),
        ] {
            let api = Api::<Listed>::namespaced_with(self.client().clone(), namespace, &kind);
            let page = async |filter: &ListParams| api.list(filter).await;
            let keep = |listed| PodMaker::of(&kind.kind, namespace, listed);
            let purpose = format!("list {}", kind.plural);
            let found = self.pages(&purpose, ListParams::default(), page, keep);
            all.extend(found.await.into_iter().flatten().flatten());
        }
        all
    }
}

impl PodMaker {
    fn of(kind: &str, namespace: &str, listed: Listed) -> Option<Self> {
        let workload = Workload {
            kind: kind.into(),
            name: format!("{namespace}/{}", listed.name_any()).into(),
        };
        let (spec, status) = (listed.spec, listed.status.unwrap_or_default());
        let mut conditions = status.conditions.into_iter().flatten();
        let failure = conditions.find(|one| one.r#type == "ReplicaFailure");
        Some(Self {
            workload,
            labels: spec.template.metadata?.labels?,
            wanted: spec.replicas.or(status.desired_number_scheduled)?,
            failure: failure.and_then(|one| one.message).map(Quote::of),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn maker(replicas: Option<i32>, status: Value) -> PodMaker {
        let template = json!({"metadata": {"labels": {"app": "cart"}}, "spec": {"containers": []}});
        let spec = json!({"replicas": replicas, "template": template});
        let listed = json!({"metadata": {"name": "cart"}, "spec": spec, "status": status});
        PodMaker::of("Any", "shop", from_value(listed).unwrap()).unwrap()
    }

    #[test]
    fn each_kind_says_how_many_pods_it_wants_and_why_it_has_none() {
        let idle = maker(Some(0), json!({}));
        assert_eq!((idle.wanted, &*idle.labels["app"]), (0, "cart"));
        assert_eq!(maker(None, json!({"desiredNumberScheduled": 3})).wanted, 3);
        let conditions = json!([
            {"type": "Available", "message": "too few"},
            {"type": "ReplicaFailure", "message": "over quota"},
        ]);
        let refused = maker(Some(2), json!({"conditions": conditions}));
        assert_eq!(refused.failure, Some(Quote::of("over quota")));
    }
}
