//! Which parts of the kernel are there already. Asking for an absent one would load it.

use std::path::Path;

/// Whether `module` is loaded or built in. `function` is one that only it defines.
pub fn is_present(module: &str, function: &str) -> bool {
    // A built-in module has no directory unless it takes parameters.
    Path::new("/sys/module").join(module).exists() || is_built_in(function)
}

fn is_built_in(function: &str) -> bool {
    let symbols = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    symbols
        .lines()
        .any(|line| line.split_whitespace().nth(2) == Some(function))
}
