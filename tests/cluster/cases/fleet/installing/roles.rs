//! The roles in `deploy/rbac`, each with a ServiceAccount that has no more.

use anyhow::{Result, ensure};
use lab::nettrace::Run;

use crate::cases::fleet::lifecycle::DEPLOY;
use crate::cluster::Cluster;
use crate::fleet::{expect_words, finished, import_image};
use crate::setup::wait::until;

/// Both the asker and the installer run each of these, and it must exit with 0.
const QUESTIONS: &[&str] = &[
    "check",
    "dns --node node-1",
    "service default/web --pod default/client-1",
];
const EPHEMERAL: &str = "doctor --ephemeral --node node-2";

pub fn are_enough(cluster: &mut Cluster) -> Result<()> {
    cluster.nodes.iter().try_for_each(import_image)?;
    cluster.fleet_exits(0, "uninstall --deadline 120s")?;
    cluster.control.kubectl("create namespace nettrace")?;
    for (name, roles) in [("asker", &["ask"][..]), ("installer", &["ask", "install"])] {
        cluster.account(name)?;
        bind(cluster, "nettrace", name, roles)?;
    }
    let as_user = |user: &str, command: &str| {
        format!("{command} --deadline 120s --kubeconfig /run/{user}.conf")
    };
    let run = |user, code, command: &str| cluster.fleet_exits(code, &as_user(user, command));
    let succeeds = |user, command| {
        let said = run(user, 0, command)?;
        ensure!(!said.contains("forbidden"), "{user} lacks a right: {said}");
        Ok(())
    };

    succeeds("installer", "install --dry-run")?;
    succeeds("installer", "install")?;
    for user in ["asker", "installer"] {
        for question in QUESTIONS {
            succeeds(user, question)?;
        }
    }
    // Whoever may make namespaces and DaemonSets anywhere need not have exec there.
    let verbs = "get,list,create,patch,delete";
    cluster.user("maker", verbs, "namespaces,daemonsets")?;
    bind(cluster, "nettrace", "maker", &["ask"])?;
    let start = |user| cluster.start_fleet(&as_user(user, EPHEMERAL));
    for client in [start("installer")?, start("maker")?] {
        let Run { code, stderr, .. } = finished(client.wait_with_output()?)?;
        ensure!(code == Some(0) && !stderr.contains("forbidden"), "{stderr}");
        expect_words(&stderr, &["removing DaemonSet nettrace/nettrace-"])?;
    }
    let said = run("maker", 2, &format!("{EPHEMERAL} -n default"))?;
    expect_words(&said, &["you do not have both in namespace default"])?;
    ensure!(!said.contains("installing"), "it began: {said}");

    expect_words(&run("asker", 2, EPHEMERAL)?, &["nettrace-install"])?;
    for change in ["install --monitor", "uninstall"] {
        expect_words(&run("asker", 2, change)?, &["forbidden"])?;
    }
    expect_no_reach_beyond_the_namespace(cluster)?;
    let said = run("installer", 0, "uninstall")?;
    expect_words(&said, &["Removed DaemonSet nettrace/nettrace."])?;
    cluster.administer("kubectl delete namespace nettrace --wait=false")?;
    Ok(())
}

/// Gives an account in `default` nettrace-read and these `roles`, as the manual says to.
pub fn bind(cluster: &Cluster, namespace: &str, account: &str, roles: &[&str]) -> Result<()> {
    let subject = format!("--serviceaccount=default:{account}");
    let mut script = format!(
        "sed 's/namespace: nettrace$/namespace: {namespace}/' {DEPLOY}/rbac/roles.yaml >/run/roles
         kubectl create clusterrolebinding {account}-reads --clusterrole=nettrace-read {subject} \
             --dry-run=client -o yaml | sed '1i---' >>/run/roles
         kubectl apply -f /run/roles\n"
    );
    for role in roles {
        script += &format!(
            "kubectl -n {namespace} create rolebinding {account}-{role} --role=nettrace-{role} {subject}\n"
        );
    }
    cluster.administer(&script)?;
    let verb = match roles.last() {
        Some(&"install") => "create daemonsets",
        Some(&"install-openshift") => "create rolebindings",
        _ => "create pods --subresource=exec",
    };
    until("it has its rights", || {
        cluster.administer(&format!(
            "kubectl -n {namespace} --kubeconfig /run/{account}.conf auth can-i {verb}"
        ))
    })
    .map(drop)
}

/// Outside the agents' namespace there is only reading, and of no Secret.
fn expect_no_reach_beyond_the_namespace(cluster: &Cluster) -> Result<()> {
    let list = "kubectl --kubeconfig /run/installer.conf -n default auth can-i --list --no-headers";
    let rights = cluster.administer(list)?;
    expect_words(&rights, &["networkpolicies", "statefulsets"])?;
    for right in rights.lines().filter(|it| !it.starts_with("selfsubject")) {
        let verbs = ["[get]", "[list]", "[get list]"];
        let is_reading = verbs.iter().any(|it| right.trim_end().ends_with(it));
        let is_sensitive = right.starts_with("secrets") || right.starts_with("pods/");
        ensure!(is_reading && !is_sensitive, "the installer may: {right}");
    }
    Ok(())
}
