//! What nettrace must say about each fault, and about each thing that only looks like one.

mod bridge;
mod cleanup;
mod firewall;
mod journeys;
mod listeners;
mod output;
mod refusals;
mod services;
mod sources;
mod unexplained;
mod watching;

use std::process::ExitCode;

fn main() -> anyhow::Result<ExitCode> {
    let groups = [
        journeys::scenarios(),
        bridge::scenarios(),
        services::scenarios(),
        listeners::scenarios(),
        firewall::scenarios(),
        unexplained::scenarios(),
        sources::scenarios(),
        watching::scenarios(),
        output::scenarios(),
        cleanup::scenarios(),
        refusals::scenarios(),
    ];
    let scenarios: Vec<_> = groups.into_iter().flatten().collect();
    lab::harness::run(&scenarios, Vec::new())
}
