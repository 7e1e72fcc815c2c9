//! The reading of the node that `doctor` judges.

use anyhow::Result;
use tracer_diagnose::diagnose::{has_stuck_flows, needs_every_service};
use tracer_model::netfilter::Interest;
use tracer_node::survey::{Focus, Survey};

use super::former_endpoints::CLEAN_UP;

/// A large node's Services take seconds to read in full, so that is done only where it can matter.
pub fn survey_for_doctor(focus: &Focus) -> Result<Survey> {
    let mut survey = Survey::take(focus)?;
    if has_stuck_flows(&survey.node, &survey.node.dns_service(), &[]) {
        std::thread::sleep(CLEAN_UP);
        survey = Survey::take(focus)?;
    }
    if !needs_every_service(&survey.node) {
        return Ok(survey);
    }
    drop(survey);
    Survey::take(&Focus {
        interest: Interest::in_everything(),
        ..focus.clone()
    })
}
