//! Gathers the words of nettrace's own sentences, which `--redact` leaves readable.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use proc_macro2::{TokenStream, TokenTree};

/// These have examples of names in them, and nothing that a report says.
const SKIPPED: [&str; 3] = ["cli", "fixture", "tests"];

pub fn gather(path: &Path, words: &mut BTreeSet<String>) -> io::Result<()> {
    if SKIPPED
        .iter()
        .any(|skipped| path.file_stem() == Some(skipped.as_ref()))
    {
        return Ok(());
    }
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| gather(&entry?.path(), words));
    }
    // What does not parse is for the compiler to report.
    if path.extension() == Some("rs".as_ref())
        && let Ok(tokens) = fs::read_to_string(path)?.parse()
    {
        from_strings(tokens, words);
    }
    Ok(())
}

fn from_strings(tokens: TokenStream, words: &mut BTreeSet<String>) {
    let mut is_skipping = false;
    for token in tokens {
        match token {
            // The next token but for `=` is a comment's text, or a module of tests.
            TokenTree::Ident(name) => is_skipping = name == "doc" || name == "tests",
            TokenTree::Group(group) if !is_skipping => from_strings(group.stream(), words),
            TokenTree::Literal(literal) if !is_skipping => {
                let text = literal.to_string().replace("\\n", " ").to_ascii_lowercase();
                let pieces =
                    text.split(|c: char| c.is_whitespace() || "\"'`()[]{},;=\\".contains(c));
                let pieces = pieces.map(|piece| piece.trim_end_matches(['.', ':']));
                let could_be_an_address = |piece: &str| {
                    piece.starts_with(|c: char| c.is_ascii_digit()) || piece.contains("::")
                };
                words.extend(
                    pieces
                        .filter(|piece| !could_be_an_address(piece))
                        .map(str::to_owned),
                );
            }
            _ => {}
        }
    }
}
