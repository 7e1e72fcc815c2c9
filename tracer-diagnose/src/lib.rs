//! Folds records into a report. It does no I/O and reads no clock.
//!
//! Each module uses only those before it: `journey`, `evidence`, `finding`, `causes`, `ranking`,
//! `report`, `analysis`.

pub mod analysis;
pub mod causes;
pub mod evidence;
pub mod finding;
pub mod journey;
pub mod ranking;
pub mod report;
#[cfg(test)]
mod testing;
