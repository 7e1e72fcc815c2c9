//! One run's records, from however many files they are in.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::Reader;
use super::header::Part;
use super::input::Input;
use super::rotation::describes_the_run;
use crate::record::{Note, Record};

pub trait Recording: Sync {
    fn name(&self) -> String;

    /// Hands over each record in order. Joining does this twice.
    fn play(&self, feed: impl FnMut(Record)) -> Result<()>;
}

impl Recording for PathBuf {
    fn name(&self) -> String {
        self.display().to_string()
    }

    fn play(&self, feed: impl FnMut(Record)) -> Result<()> {
        Run(vec![&Input::file(self)]).play(feed)
    }
}

impl Recording for Vec<Record> {
    fn name(&self) -> String {
        "a list of records".to_owned()
    }

    fn play(&self, feed: impl FnMut(Record)) -> Result<()> {
        self.iter().cloned().for_each(feed);
        Ok(())
    }
}

/// Files of which each continues the one before.
pub struct Run<'a>(Vec<&'a Input>);

impl<'a> Run<'a> {
    /// Puts the files of a rotated watch together again, whatever they are called by now.
    pub fn all(inputs: &'a [Input]) -> Result<Vec<Self>> {
        if let [lone] = inputs {
            return Ok(vec![Self(vec![lone])]);
        }
        let mut placed = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            let reader = input.read();
            let reader = reader.with_context(|| format!("cannot replay {}", input.name))?;
            placed.push((reader.part, index));
        }
        placed.sort();
        placed.dedup_by(|(one, _), (other, _)| one.is_some() && one == other);
        let mut runs: Vec<_> = placed
            .chunk_by(|(earlier, _), (later, _)| {
                later.is_some() && earlier.map(Part::next) == *later
            })
            .collect();
        runs.sort_by_key(|run| run[0].1);
        let run =
            |files: &[(_, usize)]| Self(files.iter().map(|(_, index)| &inputs[*index]).collect());
        Ok(runs.into_iter().map(run).collect())
    }
}

impl Recording for Run<'_> {
    fn name(&self) -> String {
        let names: Vec<_> = self.0.iter().map(|input| input.name.as_str()).collect();
        names.join(" and ")
    }

    fn play(&self, mut feed: impl FnMut(Record)) -> Result<()> {
        for (index, input) in self.0.iter().enumerate() {
            let is_continued = index + 1 < self.0.len();
            let outcome = play_part(input.read()?, index > 0, is_continued, &mut feed);
            match self.0.len() {
                1 => outcome?,
                _ => outcome.with_context(|| format!("in {}", input.name))?,
            }
        }
        Ok(())
    }
}

/// Leaves out what rotation added at the seams, which gives back the records of the live run.
fn play_part(
    mut reader: Reader,
    mut is_repeating: bool,
    is_continued: bool,
    feed: &mut impl FnMut(Record),
) -> Result<()> {
    while let Some(record) = reader.next_record()? {
        match &record {
            Record::Note(note) if is_repeating => {
                is_repeating = *note != Note::ContinuesAnotherFile
            }
            _ if is_repeating && describes_the_run(&record) => {}
            Record::Note(Note::GoesOnInAnotherFile) if is_continued => {}
            Record::End { .. } if is_continued => return Ok(()),
            _ => {
                is_repeating = false;
                feed(record);
            }
        }
    }
    // The hole would pass for packets that were lost.
    ensure!(
        !is_continued,
        "it is cut short before the file that continues it; replay them one at a time"
    );
    Ok(())
}
