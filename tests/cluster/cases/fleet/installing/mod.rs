//! The tests that replace or remove the agents, and so come last.

mod agreement;
mod dry_run;
mod helm;
mod openshift;
mod roles;

use super::{Body, absences, changes, lifecycle, removal};

pub const ALL: [(&str, Body); 12] = [
    ("fleet_install_again", changes::install_again),
    ("fleet_uninstall", removal::uninstall),
    ("fleet_uninstall_made_by_others", removal::made_by_others),
    ("fleet_ephemeral", lifecycle::ephemeral),
    ("fleet_roles", roles::are_enough),
    ("fleet_manifests_agree", agreement::manifests_agree),
    ("fleet_dry_run", dry_run::piped_to_kubectl),
    ("fleet_helm", helm::release),
    ("fleet_openshift", openshift::grant),
    ("fleet_agents_cannot_start", absences::agents_cannot_start),
    ("fleet_kubectl_debug_node", lifecycle::kubectl_debug_node),
    ("fleet_resolv_conf_missing", absences::resolv_conf_missing),
];
