//! The tests that replace or remove the agents, and so come last.

use super::{Body, absences, changes, lifecycle, removal};

pub const ALL: [(&str, Body); 7] = [
    ("fleet_install_again", changes::install_again),
    ("fleet_uninstall", removal::uninstall),
    ("fleet_uninstall_made_by_others", removal::made_by_others),
    ("fleet_ephemeral", lifecycle::ephemeral),
    ("fleet_agents_cannot_start", absences::agents_cannot_start),
    ("fleet_kubectl_debug_node", lifecycle::kubectl_debug_node),
    ("fleet_resolv_conf_missing", absences::resolv_conf_missing),
];
