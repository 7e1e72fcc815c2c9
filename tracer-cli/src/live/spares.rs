//! Runs a check from each source, and from another pod when a picked one turns out to be no
//! ordinary client. The analysis later decides, from the records, whose probes count.

use anyhow::Result;
use tracer_diagnose::evidence::Case;
use tracer_diagnose::finding::Isolation;
use tracer_diagnose::journey::Exchange;
use tracer_model::record::Role;
use tracer_model::text::text;
use tracer_node::probe::Source;

use super::controls::looking_into;
use super::picking::no_client_pod;
use super::prober::Pace;
use super::session::Session;
use super::source::Sources;
use crate::interrupt::Interrupt;

/// How many pods stand in for ones that a rule or a policy singles out.
const MAX_SPARES: usize = 3;
/// Further tries, which tell a pod that is cut off from one that met a rare loss.
const RETRIES: usize = 4;

impl Session {
    pub(super) async fn with_each_source(
        &mut self,
        sources: &Sources,
        mut check: impl AsyncFnMut(&mut Self, &Source) -> Result<Vec<Exchange>>,
    ) -> Result<()> {
        self.interrupt = Interrupt::on_signals()?;
        sources
            .notes
            .iter()
            .for_each(|note| self.note(note.clone()));
        let baseline = self.survey.node.clone();
        let (mut spares, mut spares_left) = (Vec::from_iter(&sources.spares), MAX_SPARES);
        let mut queue: Vec<_> = sources.chosen.iter().rev().collect();
        let (mut suspects, mut have_all_ended) = (Vec::new(), true);
        while let Some(source) = queue.pop() {
            if let Some(note) = sources.notes_on_use.get(&source.netns.id) {
                self.note(note.clone());
            }
            for shortfall in &source.application().shortfalls {
                self.note(text!(
                    "The probes may fare otherwise than {} does: {shortfall}.",
                    source.name
                ));
            }
            let seen = check(self, source).await?;
            if self.first_failure(&seen).is_some() {
                self.survey_again()?;
            }
            let node = self.survey.node.clone();
            let failures = self.failures(&seen).into_iter();
            let mut cases = failures.map(|failure| Case::new(failure, &node, &baseline, &seen));
            let failure = cases.find(|case| !case.was_to_a_removed_endpoint());
            let has_ended = failure.as_ref().is_some_and(Case::has_lost_its_client);
            have_all_ended &= has_ended;
            let Some(case) = failure else {
                for (suspect, failure) in std::mem::take(&mut suspects) {
                    self.compare(suspect, source, &failure).await?;
                }
                continue;
            };
            let isolation = case.diagnose().and_then(|finding| case.isolation(&finding));
            let cost = match isolation {
                _ if !source.picked => break,
                _ if has_ended => 0,
                Some(Isolation::Declared | Isolation::SingledOut) => 1,
                // Each try may take a time-out, and most such failures are everyone's.
                Some(Isolation::Conceivable) => MAX_SPARES,
                None => break,
            };
            if !has_ended && isolation != Some(Isolation::Declared) {
                suspects.push((source, case.exchange.clone()));
            }
            spares.retain(|spare| node.is_connected_to(spare.netns.id));
            let is_wired_alike = |spare: &&Source| {
                node.wiring_of(spare.netns.id) == baseline.wiring_of(source.netns.id)
            };
            let any_will_do = has_ended || isolation == Some(Isolation::Declared);
            let next = (spares.iter().position(is_wired_alike))
                .or((any_will_do && !spares.is_empty()).then_some(0))
                .filter(|_| has_ended || spares_left > 0);
            spares_left = spares_left.saturating_sub(cost);
            match next {
                Some(index) => queue.push(spares.remove(index)),
                None if !any_will_do => break,
                None if have_all_ended && queue.is_empty() => {
                    self.note(no_client_pod());
                    queue.extend(&sources.last_resort);
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Sends what failed from `suspect` to the same backend again, and from a pod that works.
    async fn compare(
        &mut self,
        suspect: &Source,
        other: &Source,
        failure: &Exchange,
    ) -> Result<()> {
        let from = |source| looking_into(failure, Role::Comparison, source, self.timeout / 2);
        let plans = [vec![from(suspect); RETRIES], vec![from(other); RETRIES]].concat();
        self.send(plans, Pace::Together).await.map(drop)
    }
}
