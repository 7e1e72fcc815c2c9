//! The search for a process's resolver, on the fuzzer's input.

use std::io::Cursor;

use super::library::{in_maps, is_go};

/// The bytes stand for the program, the list of its mappings, and its C library.
pub fn library(bytes: &[u8]) {
    is_go(Cursor::new(bytes));
    in_maps(&String::from_utf8_lossy(bytes), |_| bytes.to_vec());
}
