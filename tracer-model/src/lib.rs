//! What nettrace knows, as data: records, snapshots of a node, rules, and their file format.

// The macros name this crate.
extern crate self as tracer_model;

mod answer;
pub mod capture;
pub mod errno;
pub mod net;
pub mod netfilter;
pub mod node;
pub mod record;
pub mod resolver;
pub mod text;
