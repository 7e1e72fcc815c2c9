//! The programs' object file, fitted to the running kernel.
//!
//! aya cannot link a call to a kernel function, so the programs call a placeholder, and the call is
//! rewritten here.

use std::io::Read;

use flate2::bufread::DeflateDecoder;
use tracer_common::layout::CAST_PLACEHOLDER;

static DEFLATED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/programs.deflate"));

const HELPER: u8 = 0;
const KERNEL_FUNCTION: u8 = 2;

/// In words, which keeps it aligned for the ELF reader. `cast_function` is a BTF id.
pub fn with_casts(cast_function: Option<u32>) -> Vec<u64> {
    let mut object = Vec::new();
    (DeflateDecoder::new(DEFLATED).read_to_end(&mut object)).expect("the build deflated it");
    let mut words = vec![0; object.len().div_ceil(8)];
    bytemuck::cast_slice_mut(&mut words)[..object.len()].copy_from_slice(&object);
    if let Some(function) = cast_function {
        let placeholders = words
            .iter_mut()
            .filter(|word| **word == call(HELPER, CAST_PLACEHOLDER));
        placeholders.for_each(|word| *word = call(KERNEL_FUNCTION, function));
    }
    words
}

/// The instruction, as a little-endian machine reads it.
fn call(kind: u8, callee: u32) -> u64 {
    0x85 | u64::from(kind) << 12 | u64::from(callee) << 32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_placeholder_is_left() {
        let count = |words: &[u64]| {
            let bytes = bytemuck::cast_slice(words);
            memchr::memmem::find_iter(bytes, &CAST_PLACEHOLDER.to_le_bytes()).count()
        };
        assert!(count(&with_casts(None)) > 0);
        assert_eq!(count(&with_casts(Some(7))), 0);
    }
}
