//! Past capacity, follows fewer exchanges, so that those it follows stay whole.

use std::time::{Duration, Instant};

const MAX_HALVINGS: u32 = 12;
/// Events from before a change take a while to drain, and say nothing about the new share.
const SETTLING: Duration = Duration::from_millis(200);
const CALM: Duration = Duration::from_secs(10);

pub struct Sampling {
    halvings: u32,
    changed: Instant,
    strained: Instant,
}

impl Sampling {
    pub fn new(now: Instant) -> Self {
        Self {
            halvings: 0,
            changed: now,
            strained: now,
        }
    }

    /// The new number of halvings, if it should change.
    pub fn adjust(&mut self, is_full: bool, now: Instant) -> Option<u32> {
        if is_full {
            self.strained = now;
        }
        let wanted = match is_full {
            true if now - self.changed >= SETTLING => (self.halvings + 1).min(MAX_HALVINGS),
            false if now - self.strained.max(self.changed) >= CALM => {
                self.halvings.saturating_sub(1)
            }
            _ => self.halvings,
        };
        (wanted != self.halvings).then(|| {
            (self.halvings, self.changed) = (wanted, now);
            wanted
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_halves_while_overflowing_and_recovers_in_steps() {
        let start = Instant::now();
        let mut sampling = Sampling::new(start);
        let mut at = |milliseconds, overflow| {
            sampling.adjust(overflow, start + Duration::from_millis(milliseconds))
        };
        let steps = [
            at(300, true),
            at(400, true),
            at(600, true),
            at(9000, false),
            at(10_600, false),
            at(11_000, false),
            at(20_600, false),
            at(99_000, false),
        ];
        assert_eq!(
            steps,
            [Some(1), None, Some(2), None, Some(1), None, Some(0), None]
        );
    }
}
