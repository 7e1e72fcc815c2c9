//! The reading of the node that `doctor` judges.

use anyhow::Result;

use crate::diagnose::needs_every_service;
use crate::netfilter::Interest;
use crate::node::{Focus, Survey};

/// A large node's Services take seconds to read in full, so that is done only where it can matter.
pub fn survey_for_doctor(focus: &Focus) -> Result<Survey> {
    let survey = Survey::take(focus)?;
    if !needs_every_service(&survey.node) {
        return Ok(survey);
    }
    drop(survey);
    Survey::take(&Focus {
        interest: Interest::in_everything(),
        ..focus.clone()
    })
}
