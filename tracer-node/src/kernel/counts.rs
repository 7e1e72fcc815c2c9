//! Counts what the programs could not report.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{MapData, PerCpuArray};
use tracer_common::filter::counter;
use tracer_model::record::Missed;

use super::filter::take_map;

pub struct Counts {
    map: PerCpuArray<MapData, u64>,
    /// The kernel's account of each program, which has the runs that it skipped.
    accounts: Vec<String>,
    so_far: Missed,
    without_room: u64,
}

impl Counts {
    pub fn take(ebpf: &mut Ebpf, programs: &[&str]) -> Result<Self> {
        let descriptors = programs
            .iter()
            .filter_map(|name| ebpf.program(name)?.fd().ok());
        let account = |descriptor| format!("/proc/self/fdinfo/{descriptor}");
        Ok(Self {
            accounts: descriptors
                .map(|one| account(one.as_fd().as_raw_fd()))
                .collect(),
            map: take_map(ebpf, "COUNTS")?,
            so_far: Missed::default(),
            without_room: 0,
        })
    }

    pub fn since_last_time(&mut self) -> (Missed, bool) {
        let total = |counter| {
            self.map
                .get(&counter, 0)
                .map_or(0, |counts| counts.iter().sum())
        };
        let without_room = total(counter::LOST);
        let now = Missed {
            events: without_room
                + self
                    .accounts
                    .iter()
                    .filter_map(|path| skipped_runs(path))
                    .sum::<u64>(),
            unread: total(counter::UNREAD),
            skipped: total(counter::SKIPPED),
            turned_away: total(counter::TURNED_AWAY),
        };
        let before = std::mem::replace(&mut self.so_far, now);
        let has_overflowed = without_room > std::mem::replace(&mut self.without_room, without_room);
        let missed = Missed {
            events: now.events.saturating_sub(before.events),
            unread: now.unread.saturating_sub(before.unread),
            skipped: now.skipped.saturating_sub(before.skipped),
            turned_away: now.turned_away.saturating_sub(before.turned_away),
        };
        (missed, has_overflowed)
    }
}

/// A program does not run for a packet that interrupts it.
fn skipped_runs(account: &str) -> Option<u64> {
    let text = std::fs::read_to_string(account).ok()?;
    text.lines()
        .find_map(|line| line.strip_prefix("recursion_misses:"))?
        .trim()
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipped_runs_come_from_the_kernels_account() {
        let read = |text: &str| {
            let account = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&account, text).unwrap();
            skipped_runs(account.path().to_str().unwrap())
        };
        let before_5_12 = "prog_type:\t26\nrun_time_ns:\t0\nrun_cnt:\t0\n";
        assert_eq!(read(before_5_12), None);
        assert_eq!(
            read(&format!(
                "{before_5_12}recursion_misses:\t17\nverified_insns:\t4829\n"
            )),
            Some(17)
        );
    }
}
