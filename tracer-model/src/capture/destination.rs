//! Opens the files that nettrace writes. A capture may be the only record of a fault that has
//! passed, so nothing but a live run's own capture takes its place.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::reader::holds_a_capture;

/// Creates or empties a file that only its owner may read, unless it holds a capture.
pub fn create_private(path: &Path) -> Result<File> {
    refuse_a_capture(path)?;
    let file = open_untouched(path)?;
    make_empty_and_private(&file)?;
    Ok(file)
}

pub fn refuse_a_capture(path: &Path) -> Result<()> {
    ensure!(
        !holds_a_capture(path).context("cannot tell whether it holds a capture")?,
        "it holds a capture, which would be lost; name another file"
    );
    Ok(())
}

pub(super) fn open_untouched(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create(true).truncate(false);
    options.mode(0o600).open(path)
}

pub(super) fn make_empty_and_private(file: &File) -> io::Result<()> {
    if file.metadata()?.is_file() {
        // A file that was there already keeps its old mode otherwise.
        file.set_permissions(Permissions::from_mode(0o600))?;
        file.set_len(0)?;
    }
    Ok(())
}
