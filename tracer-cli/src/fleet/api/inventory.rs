//! The kinds that this cluster has, and all that a namespace holds of them.

use std::collections::HashSet;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use kube::Api;
use kube::api::{DynamicObject, ListParams, ObjectMeta};
use kube::discovery::ApiResource;

use super::cluster::Cluster;

pub type Kind = ApiResource;

impl Cluster {
    /// Whether it has security context constraints.
    pub async fn is_openshift(&self) -> Result<bool> {
        let groups = self.call("list the API's groups", self.client().list_api_groups());
        let groups = groups.await?.groups;
        Ok(groups.iter().any(|it| it.name == "security.openshift.io"))
    }

    /// Those whose objects would be deleted with their namespace. Fails if any group is silent.
    pub async fn namespaced_kinds(&self) -> Result<Vec<Kind>> {
        let client = self.client();
        let core = client.list_core_api_resources("v1");
        let mut lists = vec![self.call("list the kinds of v1", core).await?];
        let groups = self.call("list the API's groups", client.list_api_groups());
        for group in groups.await?.groups {
            // A kind need not be served in its group's preferred version.
            for version in group.versions {
                let purpose = format!("list the kinds of {}", version.group_version);
                let list = client.list_api_group_resources(&version.group_version);
                lists.push(self.call(&purpose, list).await?);
            }
        }
        let mut kinds: Vec<_> = lists.into_iter().flat_map(stored_kinds).collect();
        let mut seen = HashSet::new();
        kinds.retain(|kind| seen.insert((kind.group.clone(), kind.plural.clone())));
        Ok(kinds)
    }

    /// Only their metadata is sent, and so no Secret's data.
    pub async fn objects(&self, kind: &Kind, namespace: &str) -> Result<Vec<ObjectMeta>> {
        let api = Api::<DynamicObject>::namespaced_with(self.client().clone(), namespace, kind);
        let page = async |filter: &ListParams| api.list_metadata(filter).await;
        let (purpose, all) = (format!("list {}", kind.plural), ListParams::default());
        self.pages(&purpose, all, page, |object| object.metadata)
            .await
    }
}

fn stored_kinds(list: APIResourceList) -> Vec<Kind> {
    let api_version = &list.group_version;
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let is_stored = |resource: &&APIResource| {
        let is_deletable = resource.verbs.iter().any(|verb| verb.starts_with("delete"));
        resource.namespaced && is_deletable && !resource.name.contains('/')
    };
    let kind = |resource: &APIResource| Kind {
        group: group.to_owned(),
        version: version.to_owned(),
        api_version: api_version.clone(),
        kind: resource.kind.clone(),
        plural: resource.name.clone(),
    };
    list.resources.iter().filter(is_stored).map(kind).collect()
}
