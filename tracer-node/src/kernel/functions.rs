//! Finds the kernel functions that `--functions` names, among those that take a packet.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Result, ensure};
use tracer_model::text::{Term, list};
use wildmatch::WildMatch;

use super::btf::Btf;
use super::layout::{TYPES, read_module, read_vmlinux};

/// Each slows every packet that passes it, and takes the kernel a while to detach.
pub const MAX_FUNCTIONS: usize = 128;
/// There is a program for each of these places among the arguments.
const ARGUMENTS: u32 = 5;

/// Each function's name, with the place of its packet.
pub type Functions = BTreeMap<String, u32>;

pub fn matching(globs: &[String]) -> Result<Functions> {
    let patterns = Vec::from_iter(globs.iter().map(|glob| WildMatch::new(glob)));
    let is_wanted = |name: &str| patterns.iter().any(|pattern| pattern.matches(name));
    let mut found = Functions::new();
    let mut add = |types: &Btf| {
        let functions = types
            .functions_taking("sk_buff", is_wanted)
            .filter(|(_, place)| *place < ARGUMENTS);
        found.extend(functions.map(|(name, place)| (name.to_owned(), place)));
    };
    let vmlinux = read_vmlinux()?;
    add(&vmlinux);
    for file in fs::read_dir(TYPES)?
        .flatten()
        .filter(|file| file.file_name() != "vmlinux")
    {
        read_module(&file.file_name().to_string_lossy(), &vmlinux)?
            .iter()
            .for_each(&mut add);
    }
    for (glob, pattern) in globs.iter().zip(&patterns) {
        ensure!(
            found.keys().any(|name| pattern.matches(name)),
            "no function of this kernel or its modules matches '{glob}' and takes a packet"
        );
    }
    ensure!(
        found.len() <= MAX_FUNCTIONS,
        "--functions matches {} functions that take a packet, and the limit is {MAX_FUNCTIONS}; they are {}",
        found.len(),
        list(found.keys().map(|name| Term::from(name.as_str())))
    );
    Ok(found)
}
