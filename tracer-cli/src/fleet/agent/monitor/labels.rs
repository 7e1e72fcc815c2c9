//! Keeps a label's values bounded, while Services and pods come and go.

use std::collections::HashMap;

/// Stands for all that there is no room for.
pub const OTHER: &str = "other";
/// A value that has been idle for this long gives up its place.
const IDLE_MS: u64 = 3_600_000;

pub struct Labels {
    room: usize,
    last_used_ms: HashMap<String, u64>,
}

impl Labels {
    pub fn with_room_for(room: usize) -> Self {
        Self {
            room,
            last_used_ms: HashMap::new(),
        }
    }

    pub fn admit(&mut self, value: String, now_ms: u64) -> String {
        if value.is_empty() {
            return value;
        }
        if self.last_used_ms.len() >= self.room && !self.last_used_ms.contains_key(&value) {
            return OTHER.to_owned();
        }
        self.last_used_ms.insert(value.clone(), now_ms);
        value
    }

    /// Returns those that have left.
    pub fn retire(&mut self, now_ms: u64) -> Vec<String> {
        let idle = self
            .last_used_ms
            .extract_if(|_, used_ms| now_ms.saturating_sub(*used_ms) >= IDLE_MS);
        idle.map(|(value, _)| value).collect()
    }
}
