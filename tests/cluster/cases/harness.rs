//! This test program itself.

use std::env;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cluster::Cluster;
use crate::fleet::{expect_words, finished};

pub fn never_skips(_: &mut Cluster) -> Result<()> {
    let hindrances = [
        ("outside_name", "the cluster tests cannot run"),
        ("no_such_test", "no cluster test matches"),
    ];
    for (filter, reason) in hindrances {
        let mut again = Command::new(env::current_exe()?);
        again.env_clear().env("NETTRACE_KUBERNETES", "/nowhere");
        let run = finished(again.arg(filter).output()?)?;
        ensure!(run.code == Some(1), "its exit status is {:?}", run.code);
        expect_words(&run.stderr, &[reason])?;
    }
    Ok(())
}
