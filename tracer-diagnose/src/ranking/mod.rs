//! The one place that decides between causes: which checks are asked, in which order, and which
//! of the findings comes first. It goes by each cause's rank and traits.

mod across;
mod dependencies;
mod exchange;
mod faults;
mod look_ups;
mod node;
mod probes;
mod set_aside;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

pub use across::{
    Sighting, behind_a_far_proxy, examine_the_cluster, examine_together, explain_absence,
    explain_across, root_on_another_node, with_the_api,
};
pub use faults::{Findings, rank};
pub use node::{examine, warnings};
pub use probes::{TRIES_FOR_A_LONE_LOSS, conclude, falls_back_at_once};

use crate::causes;
use crate::finding::{Cause, Checks};

/// The causes from the highest rank down.
fn by_rank() -> impl Iterator<Item = &'static Cause> {
    static RANKED: LazyLock<Vec<&Cause>> = LazyLock::new(|| {
        let mut all = causes::ALL.to_vec();
        all.sort_by_key(|cause| cause.rank);
        all
    });
    RANKED.iter().copied()
}

/// What the highest cause that fits says.
fn first<T>(ask: impl Fn(&Checks) -> Option<T>) -> Option<T> {
    by_rank().find_map(|cause| ask(&cause.checks))
}
