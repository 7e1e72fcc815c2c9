//! Retraces a packet's way to a rule that it is known to have met: the policies that it went
//! through, and the sets that it was looked up in.
//!
//! Engines pass verdicts along in the mark, whose value on the way is not known. So a test of the
//! mark never turns the packet away here.

use super::course::Course;
use super::facts::PacketFacts;
use super::judge::{Judge, Truth};
use crate::net::Hook;
use crate::netfilter::condition::{Condition, Field};
use crate::netfilter::ipset::Ipsets;
use crate::netfilter::policy::Policy;
use crate::netfilter::rule::Rule;
use crate::netfilter::table::{Entry, Step, Table};
use crate::text::{ChainName, SetName};

/// The kernel allows 16, and a capture file can hold anything.
const MAX_DEPTH: usize = 16;
const MAX_RULES: usize = 200_000;

#[derive(Debug, Default)]
pub struct Trail {
    /// The rule's own chain first, then those that led there.
    pub chains: Vec<ChainName>,
    /// The rule's own policy, or those that its chain went through first.
    pub policies: Vec<Policy>,
    /// Those that took the packet to the rule.
    pub selecting: Vec<SetLookUp>,
    /// Those that alone kept it from an earlier rule that would not have dropped it.
    pub missed: Vec<SetLookUp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SetLookUp {
    pub set: SetName,
    pub key: Vec<Field>,
    pub is_held: bool,
    /// That of the rule which asked.
    pub policy: Option<Policy>,
}

struct Tracker<'a> {
    judge: Judge<'a>,
    course: Course,
    goal: &'a Rule,
    trail: Trail,
    rules_left: usize,
}

/// `first_chain` is where the packet entered the table, if that is known.
pub fn retrace(
    (table, ipsets): (&Table, &Ipsets),
    first_chain: Option<&str>,
    goal: &Rule,
    hook: Hook,
    packet: &PacketFacts,
) -> Trail {
    let mut course = Course::of(packet);
    course.forget(Field::Mark);
    let from = |chain: &str| {
        let mut tracker = Tracker {
            judge: Judge {
                packet,
                table,
                ipsets,
                hook,
                priority: 0,
            },
            course,
            goal,
            trail: Trail::default(),
            rules_left: MAX_RULES,
        };
        tracker.reaches(chain, None, 0).then_some(tracker.trail)
    };
    (first_chain.and_then(from))
        .or_else(|| from(&goal.chain))
        .unwrap_or_default()
}

impl<'a> Tracker<'a> {
    fn reaches(&mut self, name: &str, outer: Option<&'a Policy>, depth: usize) -> bool {
        let Some(chain) = self
            .judge
            .table
            .chains
            .get(name)
            .filter(|_| depth < MAX_DEPTH)
        else {
            return false;
        };
        let is_the_goals = self.goal.chain == name;
        if is_the_goals {
            self.forget_the_policies();
        }
        let policy = chain.policy.as_ref().or(outer);
        let is_new = |policy: &&Policy| !self.trail.policies.contains(policy);
        self.trail.policies.extend(policy.filter(is_new).cloned());
        for (index, entry) in chain.rules.iter().enumerate() {
            self.rules_left = self.rules_left.saturating_sub(1);
            if self.rules_left == 0 {
                return false;
            }
            let (truth, look_ups) = self.test(entry, policy);
            let is_the_goal = is_the_goals && self.goal.position == Some(index + 1);
            let targets = match truth {
                Truth::No => Vec::new(),
                _ => self.targets(entry),
            };
            if is_the_goal || (targets.iter()).any(|next| self.reaches(next, policy, depth + 1)) {
                self.trail.selecting.extend(look_ups);
                self.trail.chains.push(name.into());
                return true;
            }
            if truth == Truth::No && !self.only_stops_or_selects(entry) {
                self.trail.missed.extend(look_ups);
            }
            if is_the_goals && chain.policy.is_none() && entry.steps.contains(&Step::Drop) {
                self.forget_the_policies();
            }
            let ends_the_chain =
                |step: &Step| matches!(step, Step::Accept | Step::Return | Step::Goto(_));
            if truth == Truth::Yes && !is_the_goals && entry.steps.iter().any(ends_the_chain) {
                return false;
            }
        }
        is_the_goals && self.goal.position.is_none()
    }

    /// Those of the other pod, of the other direction or of an earlier tier have let it pass.
    fn forget_the_policies(&mut self) {
        self.trail.policies.clear();
        self.trail.missed.retain(|missed| missed.policy.is_none());
    }

    /// Whether the rule takes the packet, and the look-ups that settled that by themselves.
    fn test(&self, entry: &Entry, policy: Option<&Policy>) -> (Truth, Vec<SetLookUp>) {
        let (mut all, mut passed, mut failed) = (Truth::Yes, Vec::new(), Vec::new());
        for condition in entry.conditions() {
            let truth = self.judge.holds(condition, &self.course);
            all = all.min(truth);
            let (set, key) = match condition.positive().0 {
                Condition::InIpset(ends, set) => (set, self.judge.ipset_key(set, ends)),
                // nft names the sets that are written inside a rule so.
                Condition::InSet(key, set) if !set.starts_with("__") => (set, key.clone()),
                _ if truth == Truth::No => return (Truth::No, Vec::new()),
                _ => continue,
            };
            let look_up = SetLookUp {
                set: set.clone(),
                key,
                is_held: (truth == Truth::Yes) != condition.positive().1,
                policy: policy.cloned(),
            };
            match truth {
                Truth::Yes => passed.push(look_up),
                Truth::No => failed.push(look_up),
                Truth::Maybe => {}
            }
        }
        match failed.len() {
            0 => (all, passed),
            1 => (all, failed),
            _ => (all, Vec::new()),
        }
    }

    fn targets(&self, entry: &'a Entry) -> Vec<&'a str> {
        let verdicts = entry.steps.iter().flat_map(|step| match step {
            Step::VerdictMap(fields, set) => {
                let found = self.judge.candidates(fields, set, &self.course).into_iter();
                found.filter_map(|(_, one)| one.verdict.as_ref()).collect()
            }
            step => vec![step],
        });
        verdicts.filter_map(Step::target_chain).collect()
    }

    /// To have missed such a rule is not what got the packet dropped.
    fn only_stops_or_selects(&self, entry: &Entry) -> bool {
        let is_a_policys =
            |name| (self.judge.table.chains.get(name)).is_some_and(|it| it.policy.is_some());
        entry.steps.iter().any(|step| {
            matches!(step, Step::Drop | Step::Reject | Step::Queue)
                || step.target_chain().is_some_and(is_a_policys)
        })
    }
}
