//! A limit on the probes of one run.

/// Without its control probes, a failure could be put down to the wrong cause.
const RESERVE: usize = 8;

pub struct ProbeBudget {
    left: usize,
    reserve: usize,
}

impl ProbeBudget {
    pub fn of(probes: usize) -> Self {
        let reserve = probes.min(RESERVE);
        Self {
            left: probes - reserve,
            reserve,
        }
    }

    /// How many of `wanted` may be sent.
    pub(super) fn spend(&mut self, wanted: usize) -> usize {
        let granted = wanted.min(self.left);
        self.left -= granted;
        granted
    }

    /// How many may go on what the run can do without.
    pub(super) fn spare(&self) -> usize {
        self.left / 2
    }

    pub(super) fn open_the_reserve(&mut self) {
        self.left += std::mem::take(&mut self.reserve);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_cannot_use_up_the_control_probes() {
        let mut budget = ProbeBudget::of(20);
        let repeats = budget.spend(500);
        budget.open_the_reserve();
        assert_eq!((repeats, budget.spend(500)), (20 - RESERVE, RESERVE));
        budget.open_the_reserve();
        assert_eq!(budget.spend(1), 0);
    }
}
