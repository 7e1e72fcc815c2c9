//! Sentences.

mod words;

pub use words::{count, list, sorted_set};
