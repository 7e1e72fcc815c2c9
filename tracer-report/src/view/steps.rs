//! The steps from a name to a response, a row each.

use std::time::Duration;

pub use tracer_diagnose::report::StepStatus;
use tracer_diagnose::report::{Report, Step};
use tracer_model::text::span;

pub struct StepView {
    pub status: StepStatus,
    pub mark: char,
    pub name: String,
    pub text: String,
    pub time: String,
}

impl StepView {
    pub(super) fn all(report: &Report) -> Vec<Self> {
        report.steps.iter().map(Self::of).collect()
    }

    fn of(step: &Step) -> Self {
        let time = step.time_us.map(Duration::from_micros).map(span);
        let (mark, text) = match step.status {
            StepStatus::Ok => ('✓', step.text.to_string()),
            StepStatus::Failed => ('✗', step.text.to_string()),
            StepStatus::Inconclusive => ('?', step.text.to_string()),
            StepStatus::NotReached => ('·', "not reached".to_owned()),
        };
        Self {
            status: step.status,
            mark,
            name: step.name.to_string(),
            text,
            time: time.unwrap_or_default().to_string(),
        }
    }
}
