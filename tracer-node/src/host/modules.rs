//! Which parts of the kernel are there already. Asking for an absent one would load it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

/// Whether `module` is loaded or built in. `function` is one that only it defines.
pub fn is_present(module: &str, function: &str) -> bool {
    static BUILT_IN: Mutex<BTreeMap<String, bool>> = Mutex::new(BTreeMap::new());
    // A built-in module has no directory unless it takes parameters.
    Path::new("/sys/module").join(module).exists() || {
        let mut known = BUILT_IN.lock().unwrap_or_else(PoisonError::into_inner);
        *known
            .entry(function.to_owned())
            .or_insert_with(|| is_built_in(function))
    }
}

/// The kernel's BTF is much quicker to search than its symbols, and is not hidden as they can be.
fn is_built_in(function: &str) -> bool {
    let (file, entry) = match std::fs::read("/sys/kernel/btf/vmlinux") {
        Ok(types) => (types, format!("\0{function}\0")),
        Err(_) => (
            std::fs::read("/proc/kallsyms").unwrap_or_default(),
            format!(" {function}\n"),
        ),
    };
    memchr::memmem::find(&file, entry.as_bytes()).is_some()
}
