//! The grant, against a stand-in for OpenShift: its API group, its ClusterRole, and an admission
//! policy that asks RBAC what its SCC admission asks, and refuses in its words.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::roles::bind;
use crate::cases::fleet::lifecycle::DEPLOY;
use crate::cluster::Cluster;
use crate::fleet::{await_line, expect_words, finished, import_image};
use crate::setup::wait::until;

const REFUSAL: &str = "unable to validate against any security context constraint";
const WATCH: &str = "dns --watch --ephemeral --deadline 120s --node node-2 --json";

pub fn grant(cluster: &mut Cluster) -> Result<()> {
    cluster.nodes.iter().try_for_each(import_image)?;
    cluster.control.create(&stand_in())?;
    let outcome = lasting(cluster).and_then(|()| ephemeral(cluster));
    // No other test could start an agent otherwise.
    let kinds = "validatingadmissionpolicybindings,validatingadmissionpolicies,crds,clusterroles";
    cluster.administer(&format!(
        "kubectl delete {kinds} -l stand-in; kubectl delete namespace shift --wait=false"
    ))?;
    outcome
}

fn lasting(cluster: &Cluster) -> Result<()> {
    let user = cluster.account("shifter")?;
    let kubectl = |arguments: &str| cluster.control.kubectl(&format!("-n shift {arguments}"));
    kubectl("create namespace shift")?;
    bind(cluster, "shift", "shifter", &["ask", "install"])?;
    until("the stand-in refuses", || {
        let pod = r#"{"spec": {"hostPID": true}}"#;
        let run = format!("run a --image=a --dry-run=server --overrides='{pod}'");
        kubectl(&format!("{run} 2>&1 | grep '{REFUSAL}'"))
    })?;
    let chart = format!("helm template {DEPLOY} --dry-run=server");
    for manifest in [&chart, "nettrace fleet install --dry-run -n shift"] {
        let printed = cluster.administer(manifest)?;
        expect_words(
            &printed,
            &["serviceAccountName: nettrace", "scc:privileged"],
        )?;
    }

    let as_user = format!("-n shift --kubeconfig {user}");
    let install = format!("install --node node-2 {as_user}");
    let mut client = cluster.start_fleet(&format!("{install} --deadline 1day"))?;
    until("it gives up before its deadline", || {
        client.try_wait()?.context("it still waits")
    })?;
    let run = finished(client.wait_with_output()?)?;
    ensure!(run.code == Some(2), "its exit status is {:?}", run.code);
    let reason = [REFUSAL, "ServiceAccount shift/default"];
    expect_words(&run.stderr, &reason)?;
    expect_words(
        &cluster.fleet_exits(2, &format!("doctor {as_user}"))?,
        &reason,
    )?;

    bind(cluster, "shift", "shifter", &["install-openshift"])?;
    // Somebody else's account of that name must not get the SCC.
    kubectl("create serviceaccount nettrace")?;
    let said = cluster.fleet_exits(2, &format!("{install} --openshift"))?;
    expect_words(&said, &["already exists"])?;
    ensure!(kubectl("get rolebinding nettrace").is_err(), "it was bound");
    kubectl("delete serviceaccount nettrace")?;

    let said = cluster.fleet_exits(0, &format!("{install} --deadline 120s"))?;
    expect_words(&said, &["default → nettrace", "Agents run on 1 of 1"])?;
    let said = cluster.fleet_exits(0, &format!("uninstall --deadline 120s {as_user}"))?;
    expect_words(
        &said,
        &["RoleBinding shift/nettrace and ServiceAccount shift/nettrace."],
    )?;
    let left = kubectl("get serviceaccounts,rolebindings -o name")?;
    ensure!(!left.contains("/nettrace\n"), "it left {left}");
    Ok(())
}

/// Its namespace goes, though OpenShift has furnished it.
fn ephemeral(cluster: &Cluster) -> Result<()> {
    let mut run = cluster.start_fleet(WATCH)?;
    await_line(&mut run, "watching")?;
    cluster.administer(
        "namespace=$(kubectl get daemonsets -A -l nettrace/ephemeral -o jsonpath={..metadata.namespace})
         create() { kubectl -n $namespace create \"$@\"; }
         create serviceaccount builder
         create configmap openshift-service-ca.crt
         create rolebinding system:image-pullers --clusterrole=system:image-puller
         create secret generic builder-dockercfg-abcde
         kubectl -n $namespace annotate secret builder-dockercfg-abcde \
             openshift.io/internal-registry-auth-token.service-account=builder",
    )?;
    cluster.signal_fleet("HUP", "--json")?;
    let said = finished(run.wait_with_output()?)?.stderr;
    expect_words(
        &said,
        &[
            "RoleBinding nettrace-",
            "ServiceAccount nettrace-",
            "and namespace nettrace-",
        ],
    )
}

fn stand_in() -> [Value; 4] {
    let (group, resource) = ("security.openshift.io", "securitycontextconstraints");
    let named = |name: &str| json!({"name": name, "labels": {"stand-in": "openshift"}});
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let is_admitted = format!(
        "!object.spec.?hostPID.orValue(false) || authorizer\
         .serviceAccount(request.namespace, object.spec.serviceAccountName)\
         .group('{group}').resource('{resource}').namespace(request.namespace).name('privileged')\
         .check('use').allowed()"
    );
    let pods = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"],
    });
    [
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": named(&format!("{resource}.{group}")),
            "spec": {
                "group": group, "scope": "Cluster",
                "names": {"kind": "SecurityContextConstraints", "plural": resource},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        }),
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
            "metadata": named("system:openshift:scc:privileged"),
            "rules": [{
                "apiGroups": [group], "resources": [resource], "resourceNames": ["privileged"],
                "verbs": ["use"],
            }],
        }),
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy",
            "metadata": named("scc"),
            "spec": {
                "matchConstraints": {"resourceRules": [pods]},
                "validations": [{"expression": is_admitted, "message": REFUSAL, "reason": "Forbidden"}],
            },
        }),
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingAdmissionPolicyBinding", "metadata": named("scc"),
            "spec": {"policyName": "scc", "validationActions": ["Deny"]},
        }),
    ]
}
