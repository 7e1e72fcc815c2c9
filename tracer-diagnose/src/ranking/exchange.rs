//! Names the cause of one exchange's failure.

use tracer_model::net::{Protocol, Tuple};
use tracer_model::record::{Mishap, Response};
use tracer_model::text::{Text, text};

use super::{by_rank, dependencies, first};
use crate::causes::packet_dropped;
use crate::evidence::{Case, History};
use crate::finding::{Cause, Confidence, Finding, Subject, Trait, advice};
use crate::journey::Outcome;

impl Case<'_> {
    /// Why the exchange failed, or `None` if it did not.
    pub fn diagnose(&self) -> Option<Finding> {
        let finding = explain(self)?;
        let finding = finding.evidence(self.when_it_struck());
        let rests_on_absence = !self.fate.outcome.is_final();
        if self.exchange.is_lossy && rests_on_absence {
            let doubt = text!(
                "Events were lost meanwhile, so the packet may have gone further than was seen."
            );
            return Some(finding.at_most(Confidence::Possible).evidence([doubt]));
        }
        // A socket that is refused a port sends nothing, and that is all there is to see.
        let was_seen = self.fate.outcome != Outcome::Unseen
            || matches!(self.exchange.response, None | Some(Response::NoPort(_)));
        Some(finding.likely_unless(was_seen))
    }

    fn when_it_struck(&self) -> Option<Text> {
        let exchange = Some(self.exchange)
            .filter(|it| it.is_midstream && self.fate.outcome != Outcome::Reset)?;
        Some(match (exchange.protocol, exchange.mishap()) {
            (
                Protocol::Tcp,
                Some(Mishap::Resent {
                    times: times @ 2.., ..
                }),
            ) => {
                text!(
                    "The connection was open already, and its sender has timed out {times} times in a row."
                )
            }
            (Protocol::Tcp, _) => text!("The connection was open already."),
            _ => text!("The flow was under way already."),
        })
    }

    /// What earlier queries make of a watched one, whose own finding is `so_far`.
    pub fn in_the_light_of(&self, history: &History, so_far: Option<&Finding>) -> Option<Finding> {
        let is_vague = |one: &Finding| one.cause.is_any(&[Trait::Symptom, Trait::Unexplained]);
        let may_say_more =
            self.exchange.is_dns() && !self.exchange.is_lossy && so_far.is_none_or(is_vague);
        may_say_more.then(|| first(|checks| checks.history?(self, history)))?
    }
}

fn explain(case: &Case) -> Option<Finding> {
    let is_stalled = case.exchange.stall(case.node).is_some();
    let is_midstream = case.exchange.is_midstream;
    if is_midstream && !is_stalled && case.exchange.protocol == Protocol::Tcp {
        return first(|checks| checks.open_connection?(case));
    }
    if is_midstream && !is_stalled && case.exchange.is_uneventful(case.node) {
        return None;
    }
    if is_stalled {
        let as_any_drop = || {
            case.loss()
                .filter(|_| is_midstream)
                .and_then(|_| first(|checks| checks.failure?(case)))
        };
        let finding = first(|checks| checks.stall?(case)).or_else(as_any_drop);
        return Some(finding.unwrap_or_else(|| packet_dropped::last_seen(case)));
    }
    let finding = match case.fate.outcome.is_success() {
        true => {
            let own = first(|checks| checks.reply?(case));
            match dependencies::past_the_proxy(case, own.as_ref()) {
                Some(onward) => return Some(onward),
                None => own?,
            }
        }
        false => first(|checks| checks.failure?(case))
            .or_else(|| refused_elsewhere(case))
            .or_else(|| predicted(case))
            .unwrap_or_else(|| packet_dropped::last_seen(case)),
    };
    Some(match root_of(case, &finding) {
        Some(root) => root.behind(finding),
        None => finding,
    })
}

fn refused_elsewhere(case: &Case) -> Option<Finding> {
    let is_refused = case.fate.outcome == Outcome::Refused;
    let finding = is_refused.then(|| first(|checks| checks.refusal?(case)))??;
    let backend = case.exchange.backend();
    let finding = finding
        .at_most(Confidence::Likely)
        .about(Subject::Port(backend));
    Some(finding.fix(text!(
        "To see why, run {} on the machine that holds {}.",
        advice::watch_there(case.exchange),
        backend.ip()
    )))
}

/// Without eBPF there is only the probe's result and the node's state.
fn predicted(case: &Case) -> Option<Finding> {
    let exchange = Some(case.exchange).filter(|_| case.fate.outcome == Outcome::Unseen)?;
    let backends = match case.node.endpoints(exchange.protocol, exchange.server) {
        [] => &[exchange.server],
        endpoints => endpoints,
    };
    let finding = backends.iter().find_map(|&destination| {
        let request = Tuple {
            source: exchange.client,
            destination,
        };
        first(|checks| checks.untraced?(case, request))
    })?;
    Some(finding.evidence([text!(
        "The probe to {} failed; its packets could not be traced.",
        case.describe(exchange.server)
    )]))
}

/// Another cause, or a failure of something that the server needs. Where there is neither, the
/// finding's own cause may have more to say.
fn root_of(case: &Case, finding: &Finding) -> Option<Finding> {
    let behind = |cause: &Cause| cause.checks.behind?(case, finding);
    let mut others = by_rank().filter(|cause| *cause != finding.cause);
    (others.find_map(behind))
        .or_else(|| dependencies::at_fault(case, finding))
        .or_else(|| behind(finding.cause))
}
