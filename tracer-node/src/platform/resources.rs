//! What a process can run out of, told apart from what a kernel lacks or forbids.

use std::io;

use anyhow::{Result, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// The usual soft limit on open files is 1,024, and each pod takes one.
pub fn raise_to_the_hard_limit(resource: Resource) {
    if let Err(error) = getrlimit(resource).and_then(|(_, hard)| setrlimit(resource, hard, hard)) {
        log::debug!("{resource:?} stays as it is: {error}");
    }
}

/// What ran out and what to do, if `error` is of that kind.
pub fn shortage(error: &io::Error) -> Option<String> {
    Some(match error.raw_os_error()? {
        libc::EMFILE => {
            let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
            format!(
                "the limit of {limit} open files is too low, since each pod takes one; \
                 raise it with `ulimit -n`, or with LimitNOFILE for a service or container runtime"
            )
        }
        libc::ENFILE => "this machine has run out of open files; raise fs.file-max".to_owned(),
        libc::ENOMEM => "memory ran out; free some, or raise this process's limit".to_owned(),
        _ => return None,
    })
}

/// Keeps a shortage, which is an error, apart from any other failure, which gives `None`.
pub fn unless_short<T>(outcome: io::Result<T>) -> Result<Option<T>> {
    match outcome.as_ref().err().and_then(shortage) {
        Some(shortage) => bail!(shortage),
        None => Ok(outcome.ok()),
    }
}

/// For work that takes whatever it cannot open to be absent, and would then say so.
pub fn require_spare_files(count: usize) -> Result<()> {
    let opened = (0..count.div_ceil(2)).map(|_| io::pipe());
    unless_short(opened.collect::<io::Result<Vec<_>>>()).map(drop)
}
