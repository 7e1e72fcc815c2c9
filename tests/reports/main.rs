//! What a report is like in the programs that read it: Chromium, tshark, Markdown and JSON tools.

mod browser;
mod files;
mod hostile;
mod originals;
mod page;
mod recorded;
mod replaying;
mod run;
mod tarball;

use std::process::ExitCode;

fn main() -> anyhow::Result<ExitCode> {
    let groups = [
        page::scenarios(),
        hostile::scenarios(),
        files::scenarios(),
        tarball::scenarios(),
    ];
    let scenarios: Vec<_> = groups.into_iter().flatten().collect();
    let others = [recorded::tests(), replaying::tests()];
    lab::harness::run(&scenarios, others.into_iter().flatten().collect())
}
