//! Holds the two rules of `docs/architecture.md` that the compiler does not.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

const PURE_CRATES: [&str; 3] = ["tracer-model", "tracer-diagnose", "tracer-report"];
const FOR_MACHINES: [&str; 3] = ["aya", "kube", "tokio"];

/// From a module to those beside it that it uses. Each is a path such as `crate-name/src/a/b`.
type Uses = BTreeMap<String, BTreeSet<String>>;

pub fn check(sh: &Shell) -> Result<()> {
    for package in PURE_CRATES {
        let tree = cmd!(
            sh,
            "cargo tree --package {package} --edges normal --prefix none"
        )
        .read()?;
        let mut names = tree.lines().filter_map(|line| line.split(' ').next());
        let found = names.find(|name| FOR_MACHINES.contains(name));
        ensure!(
            found.is_none(),
            "{package} depends on {}",
            found.unwrap_or_default()
        );
    }
    let mut uses = Uses::new();
    for file in cmd!(sh, "git ls-files tracer-*/src/*.rs").read()?.lines() {
        add_uses(&mut uses, file, &sh.read_file(file)?);
    }
    let cycles = cycles(&uses, |module| sh.current_dir().join(module).is_dir());
    ensure!(
        cycles.is_empty(),
        "folders that use each other:\n{}",
        cycles.join("\n")
    );
    Ok(())
}

fn add_uses(uses: &mut Uses, file: &str, source: &str) {
    let own = file.trim_end_matches(".rs").trim_end_matches("/mod");
    let own: Vec<_> = own.split('/').collect();
    if own.iter().any(|part| ["tests", "testing"].contains(part)) {
        return;
    }
    let product = source
        .split("#[cfg(test)]\nmod tests {")
        .next()
        .unwrap_or_default();
    for word in product.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)) {
        let mut parts = word.split("::");
        let mut used = match parts.next() {
            Some("crate") => own[..2].to_vec(),
            Some("super") => own[..own.len() - 1].to_vec(),
            _ => continue,
        };
        used.extend(parts);
        // Where the two paths part, they name two modules of one folder.
        if let Some(fork) = own.iter().zip(&used).position(|(one, other)| one != other) {
            let from = uses.entry(own[..=fork].join("/")).or_default();
            from.insert(used[..=fork].join("/"));
        }
    }
}

fn cycles(uses: &Uses, is_a_folder: impl Fn(&str) -> bool) -> Vec<String> {
    let folders = Vec::from_iter(uses.keys().filter(|module| is_a_folder(module)));
    let pairs = folders
        .iter()
        .flat_map(|one| folders.iter().map(move |other| (one, other)));
    pairs
        .filter(|(one, other)| {
            one < other && reaches(uses, one, other) && reaches(uses, other, one)
        })
        .map(|(one, other)| format!("{one} and {other}"))
        .collect()
}

fn reaches(uses: &Uses, from: &str, to: &str) -> bool {
    let (mut seen, mut waiting) = (BTreeSet::new(), vec![from]);
    while let Some(module) = waiting.pop() {
        let used = uses.get(module).into_iter().flatten().map(String::as_str);
        waiting.extend(used.filter(|next| seen.insert(*next)));
    }
    seen.contains(to)
}
