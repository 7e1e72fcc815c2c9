//! Every cause needs a scenario that shows it, and a look-alike that must not.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use lab::sandbox::binary_under_test;
use lab::scenario::Scenario;
use libtest_mimic::Trial;

pub fn test(scenarios: &[Scenario]) -> Trial {
    let expectations = scenarios.iter().map(|scenario| &scenario.expectation);
    let named = expectations.map(|one| (one.causes.clone(), one.resembles.clone()));
    let named: Vec<_> = named.collect();
    Trial::test(
        "coverage::every_cause_has_a_scenario_and_a_look_alike",
        move || Ok(check(&named).map_err(|error| format!("{error:#}"))?),
    )
}

/// `named` has each scenario's causes, and those that it only resembles.
fn check(named: &[(Vec<&str>, Vec<&str>)]) -> Result<()> {
    let listing = Command::new(binary_under_test()).arg("explain").output();
    let listing = String::from_utf8(listing.context("cannot run nettrace")?.stdout)?;
    let registered: Vec<_> = listing.lines().collect();
    let mut gaps = Vec::new();
    for cause in &registered {
        if !named.iter().any(|(causes, _)| *causes == [*cause]) {
            gaps.push(format!("{cause} has no scenario"));
        }
        if !named.iter().any(|(_, resembles)| resembles.contains(cause)) {
            gaps.push(format!("{cause} has no look-alike"));
        }
    }
    let all = named
        .iter()
        .flat_map(|(causes, resembles)| causes.iter().chain(resembles));
    let unknown = all.filter(|cause| !registered.contains(cause));
    gaps.extend(unknown.map(|cause| format!("{cause} is not registered")));
    ensure!(gaps.is_empty(), "{}", gaps.join("\n"));
    Ok(())
}
