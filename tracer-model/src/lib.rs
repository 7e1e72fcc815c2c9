//! What nettrace knows, as data: records, snapshots of a node, rules, and their file format.

pub mod capture;
pub mod errno;
pub mod net;
pub mod netfilter;
pub mod node;
pub mod record;
pub mod text;
