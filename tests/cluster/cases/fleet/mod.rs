//! `nettrace fleet`, with the image of `cargo xtask dist` running as a DaemonSet.

mod absences;
mod changes;
pub mod checking;
mod faults;
pub mod installing;
mod lifecycle;
mod monitoring;
mod proxies;
mod removal;
mod urls;
mod watching;

use super::Body;

/// In the order that restarts the agents least.
pub const ALL: [(&str, Body); 21] = [
    ("fleet_install", lifecycle::install),
    ("fleet_bad_input", lifecycle::bad_input),
    ("fleet_healthy", faults::healthy),
    ("fleet_bridge_netfilter_off", faults::bridge_netfilter_off),
    ("fleet_firewall_on_the_peer", faults::firewall_on_the_peer),
    ("fleet_no_endpoints", faults::no_endpoints),
    ("fleet_draining_and_local", faults::draining_and_local),
    ("fleet_proxies", proxies::on_the_way),
    ("fleet_targets_as_typed", urls::targets_as_typed),
    (
        "fleet_url_names_the_failing_step",
        urls::the_failing_step_is_named,
    ),
    ("fleet_probe_limit", faults::probe_limit),
    ("fleet_watch", watching::watch),
    ("fleet_watch_everything", watching::everything),
    ("fleet_client_killed", watching::client_killed),
    ("fleet_no_exec_rights", absences::no_exec_rights),
    ("fleet_other_version", absences::other_version),
    ("fleet_agent_killed", absences::agent_killed),
    ("fleet_exec_blocked", absences::exec_blocked),
    ("fleet_service_rules_gone", faults::service_rules_gone),
    ("fleet_monitor_dns", monitoring::dns),
    ("fleet_monitor_healed_service", monitoring::healed_service),
];
