//! Goes through the lines of jobs, to advance those whose front has gone unnoticed, as when an older release ended it.

use super::setup::ReaperSetup;
use crate::domain::uptime::Uptime;
use crate::locks::BackendError;
use std::time::Duration;

/// The repair stops after this long in one round, so that recovery never waits long for it.
const REPAIR_FOR: Duration = Duration::from_millis(400);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause between passes is this many times as long as the last one took, which bounds the cost of many lines.
const PAUSE_FACTOR: u32 = 20;

#[derive(Default)]
pub struct LineRepair {
    /// The name after which the pass goes on.
    after: String,
    spent: Duration,
    next_pass: Uptime,
}

impl LineRepair {
    pub fn is_due(&self) -> bool {
        self.next_pass.has_passed()
    }

    pub async fn go_on(&mut self, setup: &ReaperSetup) -> Result<(), BackendError> {
        let began = Uptime::now();
        while let Some(after) = setup.store.repair_lines(&self.after).await? {
            self.after = after;
            if began.elapsed() > REPAIR_FOR {
                self.spent += began.elapsed();
                return Ok(());
            }
        }
        let pause = ((self.spent + began.elapsed()) * PAUSE_FACTOR).max(SHORTEST_PAUSE);
        *self = Self { next_pass: Uptime::now() + pause, ..Self::default() };
        Ok(())
    }
}
