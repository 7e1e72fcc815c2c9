//! The agents' namespace. Deleting one deletes all that is in it, so any doubt keeps it.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, Preconditions};
use tracer_model::text::{Quote, list};

use super::APPLIED_ANNOTATION;
use super::uninstall::Removal;
use crate::fleet::api::{Cluster, Kind};
use crate::fleet::manifest::{EPHEMERAL_LABEL, NAME, NAME_LABEL, managers};

const NAME_LABEL_FIELD: &str = "/f:metadata/f:labels/f:app.kubernetes.io~1name";
/// By kind and name: what controllers put into every namespace.
const FURNITURE: [(&str, &str); 3] = [
    ("ServiceAccount", "default"),
    ("ConfigMap", "kube-root-ca.crt"),
    ("ConfigMap", "istio-ca-root-cert"),
];
const OPENSHIFT_FURNITURE: [(&str, &str); 6] = [
    ("ServiceAccount", "builder"),
    ("ServiceAccount", "deployer"),
    ("ConfigMap", "openshift-service-ca.crt"),
    ("RoleBinding", "system:deployers"),
    ("RoleBinding", "system:image-builders"),
    ("RoleBinding", "system:image-pullers"),
];
/// OpenShift makes Secrets for each account, and names it in one of these.
const ACCOUNT_ANNOTATIONS: [&str; 2] = [
    "openshift.io/internal-registry-auth-token.service-account",
    "kubernetes.io/service-account.name",
];

pub async fn find(cluster: &Cluster, name: &str) -> Result<Option<Namespace>> {
    cluster.get(&cluster.all(), name).await
}

/// Fails if it is on its way out.
pub async fn is_there(cluster: &Cluster, name: &str) -> Result<bool> {
    let found = find(cluster, name).await?;
    ensure!(
        !found.as_ref().is_some_and(is_being_deleted),
        "namespace {name} is still being deleted; wait, or name another with -n"
    );
    Ok(found.is_some())
}

/// One that exists is left as it is: its Pod Security level is not ours to lower.
pub async fn provide(cluster: &Cluster, namespace: Namespace) -> Result<()> {
    let name = namespace.name_any();
    if is_there(cluster, &name).await? {
        return Ok(());
    }
    let (namespaces, as_us) = (cluster.all::<Namespace>(), PatchParams::apply(NAME));
    let patch = Patch::Apply(namespace);
    let create = namespaces.patch_metadata(&name, &as_us, &patch);
    cluster
        .call("create the agents' namespace", create)
        .await
        .map(drop)
}

pub fn is_being_deleted(namespace: &Namespace) -> bool {
    namespace.metadata.deletion_timestamp.is_some()
}

pub fn is_for_one_run(namespace: &Namespace) -> bool {
    is_ours(namespace) && namespace.labels().contains_key(EPHEMERAL_LABEL)
}

/// nettrace writes to a namespace only to create it, and the API server records who wrote what.
/// The labels prove nothing, as `deploy/` has them too.
pub fn is_ours(namespace: &Namespace) -> bool {
    let owners = managers(&namespace.metadata, NAME_LABEL_FIELD).filter(|(_, has_it)| *has_it);
    owners.map(|(who, _)| who).eq([NAME])
        && !namespace.annotations().contains_key(APPLIED_ANNOTATION)
}

/// Deletes one that [`is_ours`], if nothing else is in it.
pub async fn remove(cluster: &Cluster, namespace: &Namespace, removal: &mut Removal) -> Result<()> {
    if is_being_deleted(namespace) {
        return Ok(());
    }
    let name = namespace.name_any();
    let objection = match contents(cluster, &name).await {
        Ok(contents) if contents.is_empty() => None,
        Ok(contents) => Some(format!(
            "it also holds {}",
            list(contents.iter().map(Quote::of))
        )),
        Err(error) => Some(format!("it may hold something else ({error:#})")),
    };
    if let Some(why) = objection {
        removal.kept.push((format!("namespace {name}"), why));
        return Ok(());
    }
    let this_one = DeleteParams::background().preconditions(Preconditions {
        uid: namespace.uid(),
        resource_version: None,
    });
    let namespaces = cluster.all::<Namespace>();
    let delete = namespaces.delete_opt(&name, &this_one);
    let deleted = cluster.call("delete the agents' namespace", delete).await?;
    removal
        .removed
        .extend(deleted.map(|_| format!("namespace {name}")));
    Ok(())
}

async fn contents(cluster: &Cluster, namespace: &str) -> Result<Vec<String>> {
    let (mut found, is_openshift) = (Vec::new(), cluster.is_openshift().await?);
    for kind in cluster.namespaced_kinds().await? {
        if !is_event(&kind) {
            let objects = cluster.objects(&kind, namespace).await?;
            let objects = objects.into_iter().filter(|object| {
                counts(&kind, object) && !(is_openshift && is_openshifts_own(&kind, object))
            });
            found
                .extend(objects.map(|it| format!("{} {}", kind.kind, it.name.unwrap_or_default())));
        }
    }
    Ok(found)
}

fn is_event(kind: &Kind) -> bool {
    kind.kind == "Event" && ["", "events.k8s.io"].contains(&&*kind.group)
}

fn is_openshifts_own(kind: &Kind, object: &ObjectMeta) -> bool {
    let name = object.name.as_deref().unwrap_or_default();
    // It serves each RoleBinding in a group of its own as well.
    let groups = [
        "",
        "rbac.authorization.k8s.io",
        "authorization.openshift.io",
    ];
    let mut annotations = object.annotations.iter().flatten();
    let is_of_account = kind.kind == "Secret"
        && annotations.any(|(key, account)| {
            let prefixes = ["dockercfg", "token"].map(|it| format!("{account}-{it}-"));
            ACCOUNT_ANNOTATIONS.contains(&&**key) && prefixes.iter().any(|it| name.starts_with(it))
        });
    groups.contains(&&*kind.group)
        && (is_of_account || OPENSHIFT_FURNITURE.contains(&(&kind.kind, name)))
}

fn counts(kind: &Kind, object: &ObjectMeta) -> bool {
    let name = object.name.as_deref().unwrap_or_default();
    let is_furniture = kind.group.is_empty() && FURNITURE.contains(&(&kind.kind, name));
    // These go with their DaemonSet. If that is still there, it counts itself.
    let mut owners = object.owner_references.iter().flatten();
    let label = object.labels.as_ref().and_then(|all| all.get(NAME_LABEL));
    let is_of_agents = ["Pod", "ControllerRevision"].contains(&&*kind.kind)
        && label.is_some_and(|is| is == NAME)
        && owners.any(|owner| owner.kind == "DaemonSet");
    !is_furniture && !is_of_agents
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn is_ours_when_written_by(entries: &[(&str, &str)]) -> bool {
        let entry = |(manager, label): &(&str, &str)| {
            let labels = json!({format!("f:{label}"): {}});
            json!({"manager": manager, "fieldsV1": {"f:metadata": {"f:labels": labels}}})
        };
        let entries: Vec<Value> = entries.iter().map(entry).collect();
        let metadata = json!({"labels": {NAME_LABEL: NAME}, "managedFields": entries});
        is_ours(&serde_json::from_value(json!({"metadata": metadata})).unwrap())
    }

    #[test]
    fn a_namespace_is_ours_if_we_made_it_and_nobody_has_adopted_it() {
        let (made, adopted) = ((NAME, NAME_LABEL), ("kustomize-controller", NAME_LABEL));
        assert!(is_ours_when_written_by(&[made]));
        assert!(is_ours_when_written_by(&[made, ("kubectl-label", "team")]));
        assert!(!is_ours_when_written_by(&[made, adopted]));
        assert!(!is_ours_when_written_by(&[adopted]));
        assert!(!is_ours_when_written_by(&[]));
    }
}
