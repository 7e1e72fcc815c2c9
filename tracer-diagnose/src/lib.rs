//! Folds records into a report. It does no I/O and reads no clock.

pub mod analysis;
pub mod diagnose;
pub mod journey;
pub mod report;
