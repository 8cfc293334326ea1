//! Goes through lines and flows, to find the jobs whose turn has come unnoticed, as when an older release ended the
//! job that they wait for.

use super::setup::ReaperSetup;
use crate::domain::{ids::JobId, job::state::State, uptime::Uptime};
use crate::locks::BackendError;
use crate::store::Result;
use std::time::Duration;

/// Each repair stops after this long in one round, so that recovery never waits long for it.
const REPAIR_FOR: Duration = Duration::from_millis(400);
const OFTEN: Pace = Pace { shortest_pause: Duration::from_secs(1), factor: 20 };
/// A step that has ended changes unnoticed only if an older release retries its job, and history may hold many.
const SELDOM: Pace = Pace { shortest_pause: Duration::from_secs(5), factor: 500 };

/// The pause between passes is `factor` times as long as the last one took, which bounds the cost of many rows.
#[derive(Clone, Copy)]
struct Pace {
    shortest_pause: Duration,
    factor: u32,
}

/// One way through a table, a page at a time. It may take many rounds.
struct Pass<Position> {
    pace: Pace,
    /// Where it goes on.
    after: Position,
    spent: Duration,
    next_pass: Uptime,
}

pub struct Repairs {
    lines: Pass<String>,
    steps: [(State, Pass<JobId>); 4],
    /// The unsettled job after which the next round goes on.
    unsettled_after: JobId,
}

impl<Position: Clone + Default> Pass<Position> {
    fn new(pace: Pace) -> Self {
        Self { pace, after: Position::default(), spent: Duration::ZERO, next_pass: Uptime::default() }
    }

    /// `repair_page` returns where the next page begins.
    async fn go_on(&mut self, repair_page: impl AsyncFn(Position) -> Result<Option<Position>>) -> Result<()> {
        if !self.next_pass.has_passed() {
            return Ok(());
        }
        let began = Uptime::now();
        while let Some(after) = repair_page(self.after.clone()).await? {
            self.after = after;
            if began.elapsed() > REPAIR_FOR {
                self.spent += began.elapsed();
                return Ok(());
            }
        }
        let pause = ((self.spent + began.elapsed()) * self.pace.factor).max(self.pace.shortest_pause);
        *self = Self { next_pass: Uptime::now() + pause, ..Self::new(self.pace) };
        Ok(())
    }
}

impl Repairs {
    pub fn new() -> Self {
        let states = [State::Pending, State::Failed, State::Cancelled, State::Skipped];
        let pass = |state: State| (state, Pass::new(if state.is_final() { SELDOM } else { OFTEN }));
        Self { lines: Pass::new(OFTEN), steps: states.map(pass), unsettled_after: JobId::default() }
    }

    pub async fn repair_lines(&mut self, setup: &ReaperSetup) -> Result<(), BackendError> {
        Ok(self.lines.go_on(async |after| setup.store.repair_lines(&after).await).await?)
    }

    pub async fn repair_flows(&mut self, setup: &ReaperSetup) -> Result<(), BackendError> {
        for (state, pass) in &mut self.steps {
            pass.go_on(async |after| setup.store.repair_steps(*state, after).await).await?;
        }
        Ok(())
    }

    /// Returns whether more may remain.
    pub async fn settle_left_over(&mut self, setup: &ReaperSetup) -> Result<bool, BackendError> {
        let until = Uptime::now() + REPAIR_FOR;
        while let Some(after) =
            setup.store.settle_left_over(std::mem::take(&mut self.unsettled_after)).await?
        {
            self.unsettled_after = after;
            if until.has_passed() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
