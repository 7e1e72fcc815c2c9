//! Asks the API server what this user may do, before anything is made that would be of no use.

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::api::PostParams;

use crate::fleet::api::Cluster;

pub async fn may_exec(cluster: &Cluster, namespace: &str) -> bool {
    // A WebSocket starts as a GET. Only some versions of Kubernetes want `create` besides.
    let exec = ResourceAttributes {
        subresource: Some("exec".to_owned()),
        ..action("get", "", "pods", namespace)
    };
    may(cluster, exec).await
}

pub async fn may_on_daemon_sets(cluster: &Cluster, verb: &str, namespace: &str) -> bool {
    may(cluster, action(verb, "apps", "daemonsets", namespace)).await
}

fn action(verb: &str, group: &str, resource: &str, namespace: &str) -> ResourceAttributes {
    ResourceAttributes {
        verb: Some(verb.to_owned()),
        group: Some(group.to_owned()),
        resource: Some(resource.to_owned()),
        namespace: Some(namespace.to_owned()),
        ..ResourceAttributes::default()
    }
}

/// With no answer it is worth trying: the request itself will then say what is wrong.
async fn may(cluster: &Cluster, action: ResourceAttributes) -> bool {
    let review = SelfSubjectAccessReview {
        spec: SelfSubjectAccessReviewSpec {
            resource_attributes: Some(action),
            ..SelfSubjectAccessReviewSpec::default()
        },
        ..SelfSubjectAccessReview::default()
    };
    let (reviews, plainly) = (cluster.all(), PostParams::default());
    let answer = cluster.call("check your rights", reviews.create(&plainly, &review));
    let status = answer.await.ok().and_then(|review| review.status);
    status.is_none_or(|status| status.allowed)
}
