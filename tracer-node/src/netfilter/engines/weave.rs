//! Weave's policy controller. Its rules have selectors, and no policy's name.
//!
//! From weaveworks/weave `npc/rule.go@04d277d9`, and the rules shown in its issues 3411 and 3452.

use tracer_model::netfilter::{Entry, Purpose, Step, Table};

/// It denies ingress by a bare drop in FORWARD, for the same interface as its jump.
pub fn label(table: &mut Table) -> Option<()> {
    let rules = &mut table.chains.get_mut("FORWARD")?.rules;
    let is_the_jump =
        |entry: &Entry| entry.steps.last().and_then(Step::target_chain) == Some("WEAVE-NPC");
    let (before, after) = rules
        .iter()
        .position(is_the_jump)
        .map(|at| rules.split_at_mut(at + 1))?;
    let jump = before.last()?;
    let is_its_drop = |entry: &&mut Entry| {
        entry.steps.last() == Some(&Step::Drop) && entry.conditions().eq(jump.conditions())
    };
    after.iter_mut().find(is_its_drop)?.purpose = Some(Purpose::DeniesIngress);
    Some(())
}
