//! nf_tables: reading and decoding its rules, and writing nettrace's own.

pub mod batch;
mod comparison;
mod dump;
mod kind;
mod lookup;
mod machine;
mod nat;
mod operand;
mod requests;
mod sets;
mod statement;
mod tables;
pub mod uapi;

pub use dump::{Memo, read};
#[cfg(any(test, feature = "fuzzing"))]
pub use tables::Dump;
#[cfg(any(test, feature = "fuzzing"))]
pub use tables::decode;

use crate::platform::c_string;

/// Starts the name of each of nettrace's temporary tables.
pub const OWN_TABLE_PREFIX: &str = "nettrace";

/// The comment among the records that `nft` keeps with a rule or element.
fn comment_in(mut user_data: &[u8]) -> Option<String> {
    const COMMENT: u8 = 0;
    while let [kind, len, rest @ ..] = user_data {
        let (value, after) = rest.split_at_checked(usize::from(*len))?;
        if *kind == COMMENT {
            return Some(c_string(value));
        }
        user_data = after;
    }
    None
}
