//! Names the function at an address, on a kernel too old to do that for the programs.

use std::cell::OnceCell;
use std::io::{BufRead, BufReader};

const KALLSYMS: &str = "/proc/kallsyms";

/// Reading the table takes a while, so it waits for the first drop.
#[derive(Default)]
pub struct Symbols(OnceCell<Vec<(u64, Box<str>)>>);

impl Symbols {
    pub fn are_visible() -> bool {
        functions().next().is_some_and(|(address, _)| address != 0)
    }

    pub fn function_at(&self, address: u64) -> Option<&str> {
        let table = self.0.get_or_init(|| {
            let mut table: Vec<_> = functions()
                .take_while(|(address, _)| *address != 0)
                .collect();
            table.sort_by_key(|(address, _)| *address);
            table
        });
        let (_, name) = table[..table.partition_point(|(start, _)| *start <= address)].last()?;
        Some(name)
    }
}

fn functions() -> impl Iterator<Item = (u64, Box<str>)> {
    let file = std::fs::File::open(KALLSYMS).into_iter();
    file.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
        .filter_map(|line| {
            let mut fields = line.split_ascii_whitespace();
            let (address, kind, name) = (fields.next()?, fields.next()?, fields.next()?);
            matches!(kind, "t" | "T")
                .then_some((u64::from_str_radix(address, 16).ok()?, name.into()))
        })
}
