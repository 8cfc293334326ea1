//! Watches how much memory a command's processes take together. The kernel keeps a peak only for each one alone.

use super::protocol::Exit;
use crate::domain::uptime::Uptime;
use crate::runner::tree::memory_of_descendants;
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const LOOK_EVERY_UNDER_LIMIT: Duration = Duration::from_millis(50);

pub struct MemoryWatch {
    limit: Option<u64>,
    /// In bytes.
    pub peak: u64,
    pub next_look: Uptime,
}

impl MemoryWatch {
    /// The first look comes only after a while, so that quick commands pay nothing for it.
    pub fn new(limit: Option<u64>) -> Self {
        Self { limit, peak: 0, next_look: next_look(limit) }
    }

    pub fn look_if_due(&mut self) {
        if self.next_look.has_passed() {
            self.peak = self.peak.max(memory_of_descendants());
            self.next_look = next_look(self.limit);
        }
    }

    /// Set once the tree has been seen past its limit.
    pub fn excess(&self) -> Option<Exit> {
        self.limit
            .filter(|limit| self.peak > *limit)
            .map(|limit| Exit::PastMaxMemory { used: self.peak, limit })
    }
}

fn next_look(limit: Option<u64>) -> Uptime {
    Uptime::now() + if limit.is_some() { LOOK_EVERY_UNDER_LIMIT } else { LOOK_EVERY }
}
