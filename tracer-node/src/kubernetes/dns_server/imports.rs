//! The files that a Corefile imports, which is how k3s's users add their own zones.

use std::path::{Path, PathBuf};

use crate::host::Root;

const MAX_IMPORTS: usize = 32;
/// No file is imported into a text that is longer already.
const MAX_LEN: usize = 1 << 20;

/// The Corefile's text, with each file's after the line that imports it. Their own imports are
/// not followed.
pub fn read_with(root: &Root, corefile: &Path) -> Option<String> {
    let (mut text, mut allowed) = (String::new(), MAX_IMPORTS);
    for line in root.read_decoded(corefile).ok()?.lines() {
        text.extend([line, "\n"]);
        let mut words = line.split_whitespace();
        if allowed > 0
            && text.len() <= MAX_LEN
            && let (Some("import"), Some(pattern)) = (words.next(), words.next())
        {
            let pattern = corefile.with_file_name(pattern.trim_matches('"'));
            for path in matching(root, &pattern).into_iter().take(allowed) {
                if text.len() > MAX_LEN {
                    break;
                }
                allowed -= 1;
                text.extend([&root.read_decoded(path).unwrap_or_default(), "\n"]);
            }
        }
    }
    Some(text)
}

/// The file's name may have one `*`.
fn matching(root: &Root, pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().and_then(|name| name.to_str());
    let Some((start, end)) = name.and_then(|name| name.split_once('*')) else {
        return vec![pattern.to_owned()];
    };
    let fits = |name: &String| name.strip_prefix(start).is_some_and(|it| it.ends_with(end));
    let names = root.list(pattern.with_file_name("")).into_iter();
    names
        .filter(fits)
        .map(|name| pattern.with_file_name(name))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::super::super::fixture::Files;
    use super::*;

    #[test]
    fn imports_are_relative_to_the_corefile_and_go_one_deep() {
        let files = Files::new();
        files
            .write("/c/Corefile", "import more/*.server\nimport snippet\n")
            .write("/c/more/a.server", "import /c/Corefile")
            .write("/c/more/b.override", "other");
        assert_eq!(
            read_with(&files.root, "/c/Corefile".as_ref()).unwrap(),
            "import more/*.server\nimport /c/Corefile\nimport snippet\n\n"
        );
    }

    #[test]
    fn imports_only_so_many_files() {
        let files = Files::new();
        files
            .write("/Corefile", "import a\n".repeat(100))
            .write("/a", "#");
        let text = read_with(&files.root, "/Corefile".as_ref()).unwrap();
        assert_eq!(text.matches('#').count(), MAX_IMPORTS);
    }
}
