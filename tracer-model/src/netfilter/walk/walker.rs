//! Takes all of a packet's possible courses through the chains together.

use std::collections::HashSet;
use std::mem::take;

use super::course::{Course, merge};
use super::facts::{ConntrackState, PacketFacts};
use super::judge::{Judge, Truth};
use super::order::{BaseChain, base_chains};
use super::{Stop, Walk};
use crate::net::Hook;
use crate::netfilter::condition::{Condition, Field};
use crate::netfilter::ipset::Ipsets;
use crate::netfilter::rule::Verdict;
use crate::netfilter::table::{Step, Table};

/// The kernel refuses loops, but a capture file can hold anything.
const MAX_DEPTH: usize = 64;
/// Counted in steps and set elements, for each course.
const MAX_WORK: usize = 5_000_000;

pub fn walk(rules: (&[Table], &Ipsets), hook: Hook, packet: &PacketFacts) -> Walk {
    let mut walk = Walk::default();
    let mut courses = vec![Course::of(packet)];
    let (mut work_left, mut is_in_doubt) = (MAX_WORK, false);
    for peers in base_chains(rules, hook, packet).chunk_by(|one, other| one.rank == other.rank) {
        let (first_stop, was_in_doubt) = (walk.stops.len(), is_in_doubt);
        let (mut stopping_peers, mut is_stopped) = (0, false);
        for base_chain in peers {
            let stops_before = walk.stops.len();
            let mut walker = Walker {
                judge: base_chain.judge,
                walk: &mut walk,
                work_left: &mut work_left,
                path: Vec::new(),
                accepted: Vec::new(),
                stopped_at: HashSet::new(),
                is_in_doubt: was_in_doubt,
            };
            let survivors = walker.base_chain(base_chain, &courses);
            is_in_doubt |= walker.is_in_doubt;
            stopping_peers += usize::from(walk.stops.len() > stops_before);
            // A peer may have run first, so it is walked even if this chain stops everything.
            if survivors.is_empty() {
                is_stopped = true
            } else {
                courses = survivors
            }
        }
        if stopping_peers > 1 {
            walk.stops
                .iter_mut()
                .skip(first_stop)
                .for_each(|stop| stop.certain = false);
        }
        if is_stopped {
            break;
        }
    }
    walk
}

/// Walks one base chain.
struct Walker<'a, 'w> {
    judge: Judge<'a>,
    walk: &'w mut Walk,
    work_left: &'w mut usize,
    path: Vec<&'a str>,
    /// The courses that have left this base chain for the next.
    accepted: Vec<Course>,
    stopped_at: HashSet<(&'a str, usize)>,
    /// Some course has ended or was lost from sight, so nothing later is certain.
    is_in_doubt: bool,
}

/// A chain being walked.
struct Frame<'a> {
    chain: &'a str,
    index: usize,
    /// No course waits in a calling chain.
    has_all: bool,
    /// The courses that go on to the next rule.
    onward: Vec<Course>,
    /// Those that go back to the calling chain.
    returned: Vec<Course>,
}

impl<'a> Walker<'a, '_> {
    fn base_chain(&mut self, base_chain: &BaseChain<'a>, courses: &[Course]) -> Vec<Course> {
        let mut entering = courses.to_vec();
        sift(&mut entering, &mut self.accepted, |course| {
            base_chain.is_entered(course)
        });
        let undecided = self.chain(base_chain.chain, entering, true);
        if base_chain.base.policy != Verdict::Drop {
            merge(&mut self.accepted, undecided);
        } else if !undecided.is_empty()
            && let Some(rule) = self.judge.table.policy(base_chain.chain)
        {
            let certain = self.accepted.is_empty() && !self.is_in_doubt;
            self.walk.stops.push(Stop {
                rule,
                chains: vec![base_chain.chain.into()],
                certain,
            });
            self.is_in_doubt = true;
        }
        take(&mut self.accepted)
    }

    /// Gives the courses that come back.
    fn chain(&mut self, chain: &'a str, courses: Vec<Course>, has_all: bool) -> Vec<Course> {
        let table = self.judge.table;
        if self.path.len() >= MAX_DEPTH || !table.chains.contains_key(chain) {
            self.is_in_doubt = true;
            return courses;
        }
        self.path.push(chain);
        let mut frame = Frame {
            chain,
            index: 0,
            has_all,
            onward: courses,
            returned: Vec::new(),
        };
        for (index, entry) in table.rules_of(chain).iter().enumerate() {
            if frame.onward.is_empty() || !self.spend(frame.onward.len() * (1 + entry.steps.len()))
            {
                break;
            }
            frame.index = index;
            let mut matching = take(&mut frame.onward);
            for step in &entry.steps {
                if !matching.is_empty() {
                    self.step(step, &mut matching, &mut frame);
                }
            }
            merge(&mut frame.onward, matching);
        }
        self.path.pop();
        merge(&mut frame.returned, frame.onward);
        frame.returned
    }

    fn spend(&mut self, work: usize) -> bool {
        *self.work_left = self.work_left.saturating_sub(work);
        self.is_in_doubt |= *self.work_left == 0;
        *self.work_left > 0
    }

    /// Leaves in `matching` the courses that go on to the rule's next step.
    fn step(&mut self, step: &'a Step, matching: &mut Vec<Course>, frame: &mut Frame<'a>) {
        let judge = self.judge;
        self.record_change(step, frame);
        match step {
            Step::If(condition) => {
                if let (Condition::InSet(_, set), _) = condition.positive() {
                    self.spend(matching.len() * judge.table.elements_of(set).len());
                }
                sift(matching, &mut frame.onward, |course| {
                    judge.holds(condition, course)
                });
            }
            Step::SetMark { keep, flip } => matching
                .iter_mut()
                .for_each(|course| course.set_mark(*keep, *flip)),
            Step::Overwrite(field) => matching.iter_mut().for_each(|course| course.forget(*field)),
            Step::Untrack => matching
                .iter_mut()
                .for_each(|course| course.state = Some(ConntrackState::Untracked)),
            Step::Tproxy => {}
            Step::Unknown => {
                self.is_in_doubt = true;
                merge(&mut frame.onward, matching.iter().copied());
                merge(&mut self.accepted, matching.iter().copied());
            }
            Step::OneOf(verdicts) => {
                let courses = take(matching);
                for verdict in verdicts {
                    self.decide(verdict, courses.clone(), verdicts.len() == 1, frame);
                }
            }
            Step::VerdictMap(fields, set) => self.verdict_map(fields, set, take(matching), frame),
            verdict => self.decide(verdict, take(matching), true, frame),
        }
    }

    fn verdict_map(
        &mut self,
        fields: &[Field],
        set: &str,
        courses: Vec<Course>,
        frame: &mut Frame<'a>,
    ) {
        self.spend(courses.len() * self.judge.table.elements_of(set).len());
        let mut branches = Vec::new();
        for course in courses {
            let candidates = self.judge.candidates(fields, set, &course);
            if candidates
                .last()
                .is_none_or(|(truth, _)| *truth != Truth::Yes)
            {
                merge(&mut frame.onward, [course]);
            }
            let verdicts = candidates
                .into_iter()
                .map(|(_, element)| element.verdict.as_ref().unwrap_or(&Step::Unknown));
            branches.extend(verdicts.map(|verdict| (verdict, course)));
        }
        let groups: Vec<_> = branches.chunk_by(|one, other| one.0 == other.0).collect();
        for group in &groups {
            let mut courses = Vec::new();
            merge(&mut courses, group.iter().map(|(_, course)| *course));
            self.decide(group[0].0, courses, groups.len() == 1, frame);
        }
    }

    fn decide(
        &mut self,
        step: &'a Step,
        mut courses: Vec<Course>,
        is_only_choice: bool,
        frame: &mut Frame<'a>,
    ) {
        let has_all =
            is_only_choice && frame.has_all && frame.onward.is_empty() && frame.returned.is_empty();
        self.record(
            step,
            has_all && self.accepted.is_empty() && !self.is_in_doubt,
            frame,
        );
        match step {
            Step::Accept => merge(&mut self.accepted, courses),
            Step::Drop | Step::Reject => {}
            Step::Queue => {
                // The program behind the queue may let it go on, with any mark.
                courses
                    .iter_mut()
                    .for_each(|course| course.forget(Field::Mark));
                merge(&mut self.accepted, courses);
            }
            Step::Return => merge(&mut frame.returned, courses),
            Step::Continue => merge(&mut frame.onward, courses),
            Step::Jump(chain) => merge(&mut frame.onward, self.chain(chain, courses, has_all)),
            Step::Goto(chain) => merge(&mut frame.returned, self.chain(chain, courses, has_all)),
            Step::Dnat(targets) if !targets.is_empty() => {
                self.spend(targets.len() * courses.len());
                for target in targets {
                    merge(
                        &mut self.accepted,
                        courses.iter().map(|course| course.sent_to(Some(*target))),
                    );
                }
            }
            Step::Dnat(_) | Step::Redirect => merge(
                &mut self.accepted,
                courses.iter().map(|course| course.sent_to(None)),
            ),
            Step::Snat => merge(
                &mut self.accepted,
                courses.iter().map(|course| course.masqueraded()),
            ),
            _ => {
                self.is_in_doubt = true;
                merge(&mut frame.onward, courses);
            }
        }
    }

    fn record_change(&mut self, step: &Step, frame: &Frame<'a>) {
        let is_a_change = matches!(
            step,
            Step::SetMark { .. }
                | Step::Overwrite(Field::Mark)
                | Step::Dnat(_)
                | Step::Redirect
                | Step::Tproxy
        );
        if is_a_change && self.spend(100) {
            let rule = self.judge.table.rule_at(frame.chain, frame.index);
            self.walk
                .changes
                .extend(rule.map(|rule| (rule, step.clone())));
        }
    }

    fn record(&mut self, step: &Step, certain: bool, frame: &Frame<'a>) {
        let verdict = step.verdict();
        let stops = matches!(
            verdict,
            Some(Verdict::Drop | Verdict::Reject | Verdict::Queue)
        );
        let is_new_stop = stops && self.stopped_at.insert((frame.chain, frame.index));
        self.is_in_doubt |= stops;
        if (certain || is_new_stop)
            && let Some(mut rule) = self.judge.table.rule_at(frame.chain, frame.index)
        {
            rule.verdict = verdict;
            if certain {
                // Each record costs memory, which a loop must not exhaust.
                self.spend(100);
                self.walk.matched.push(rule.clone());
            }
            if is_new_stop {
                let chains = self.path.iter().map(|chain| (*chain).into()).collect();
                self.walk.stops.push(Stop {
                    rule,
                    chains,
                    certain,
                });
            }
        }
    }
}

/// Keeps the courses that may pass `test`, and adds to `failing` those that may not.
fn sift(courses: &mut Vec<Course>, failing: &mut Vec<Course>, test: impl Fn(&Course) -> Truth) {
    courses.retain(|course| {
        let truth = test(course);
        merge(failing, (truth != Truth::Yes).then_some(*course));
        truth != Truth::No
    });
}
