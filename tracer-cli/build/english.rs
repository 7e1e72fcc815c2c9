//! Gathers the words of the sentences that nettrace writes into a capture, which `--redact` keeps.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

/// These write no capture, and have examples of names in them.
const SKIPPED: [&str; 7] = ["cli", "diagnose", "fixture", "fixtures", "redact", "report", "tests"];

pub fn gather(path: &Path, words: &mut BTreeSet<String>) -> io::Result<()> {
    if path.file_stem().is_some_and(|stem| SKIPPED.iter().any(|skipped| stem == *skipped)) {
        return Ok(());
    }
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| gather(&entry?.path(), words));
    }
    if path.extension().is_some_and(|extension| extension == "rs") {
        let source = fs::read_to_string(path)?;
        let without_tests = source.split("mod tests {").next().unwrap_or_default();
        let pieces = without_tests.split(|c: char| c.is_whitespace() || "\"'`()[]{},;=".contains(c));
        let is_word = |word: &&str| word.starts_with('/') || word.chars().all(|c| c.is_ascii_alphabetic() || "-_".contains(c));
        let pieces = pieces.map(|piece| piece.trim_end_matches(['.', ':']));
        words.extend(pieces.filter(is_word).map(str::to_ascii_lowercase));
    }
    Ok(())
}
