//! Unpacks an input into a node's tree, and reads that. A line `-- PATH` starts each file.

use std::path::{Component, Path};
use std::{fs, io};

use tracer_node::host::Root;

/// Making directories is slow, and teaches the fuzzer nothing.
const MAX_DEPTH: usize = 12;

pub fn read(bytes: &[u8]) -> io::Result<()> {
    let tree = tempfile::tempdir()?;
    let lines = Vec::from_iter(bytes.split_inclusive(|byte| *byte == b'\n'));
    for file in lines.chunk_by(|_, next| !next.starts_with(b"-- ")) {
        write(tree.path(), file[0], &file[1..].concat());
    }
    tracer_node::kubernetes::fuzzing::node(&Root::at(tree.path()));
    tree.close()
}

fn write(tree: &Path, heading: &[u8], contents: &[u8]) -> Option<()> {
    let path = Path::new(str::from_utf8(heading).ok()?.strip_prefix("-- ")?.trim());
    let stays_inside = path
        .components()
        .all(|it| matches!(it, Component::Normal(_)));
    let is_shallow = path.components().count() <= MAX_DEPTH;
    let path = (stays_inside && is_shallow).then(|| tree.join(path))?;
    fs::create_dir_all(path.parent()?).ok()?;
    fs::write(path, contents).ok()
}
