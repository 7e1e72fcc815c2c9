//! What lets agents run on OpenShift: an account of their own, which may use the privileged SCC.

use anyhow::Result;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::RoleBinding;

use super::agent_set::remove;
use super::{AgentSet, Installation, document};

const SOURCE: &str = include_str!("../../../../deploy/openshift/grant.yaml");
pub const DEFAULT_ACCOUNT: &str = "default";

/// Both objects have the name of the DaemonSet that they are for.
pub struct Grant {
    pub account: ServiceAccount,
    pub binding: RoleBinding,
}

impl Grant {
    pub const LABELS: &str =
        "app.kubernetes.io/name=nettrace,app.kubernetes.io/component=openshift-grant";

    pub fn to(agents: &Installation) -> Result<Self> {
        let mut grant = Self {
            account: document(SOURCE, 0)?,
            binding: document(SOURCE, 1)?,
        };
        for metadata in [&mut grant.account.metadata, &mut grant.binding.metadata] {
            metadata.name = Some(agents.name.clone());
            metadata.namespace = Some(agents.namespace.clone());
        }
        for subject in grant.binding.subjects.iter_mut().flatten() {
            subject.name = agents.name.clone();
            subject.namespace = Some(agents.namespace.clone());
        }
        Ok(grant)
    }
}

impl AgentSet {
    pub fn account(&self) -> &str {
        let named = self.template()["spec"]["serviceAccountName"].as_str();
        named.unwrap_or(DEFAULT_ACCOUNT)
    }

    pub fn run_as(&mut self, account: &str) {
        if self.account() != account {
            let pod = &mut self.template_mut()["spec"];
            pod["serviceAccountName"] = account.into();
            // The API server's copy of it, under its old name.
            remove(pod, "serviceAccount");
        }
    }
}
