//! Lines: jobs that start one after another, each only when the one before it has ended.
//!
//! # Model
//!
//! A lock is held for one attempt, so it cannot keep later jobs waiting through a retry. A line can. One job is at
//! its *front*, and goes through the queue like any other. The rest are in the stage `Behind`, which no claim reads.
//!
//! ```text
//!   joins ─▶ Behind, by id ─▶ front: queued, running, or awaiting a retry ─▶ ends
//! ```
//!
//! In a line of runs, the front is a whole [`Run`]. Each of its jobs passes through, and it stays until all have ended.
//!
//! # Invariants
//!
//! 1. A transaction that adds a job to a line, or takes one out, *advances* the line before it commits, under the
//!    lock of the line's row. So of two that race, the later one sees what the earlier one did.
//! 2. What the front's own row says counts for more than the line's row. An older release ends jobs without advancing
//!    their lines, and the Reaper repairs that.
//! 3. A job passes its lines in one order: that of its run, of its unique key, and of its lock key. So no two lines
//!    wait for each other.
//!
//! [`Run`]: crate::domain::flow::run::Run

use crate::domain::flow::run::OverlapScope;
use crate::domain::gate::name::GateName;
use crate::domain::{ids::JobId, time::Time};
use std::collections::{BTreeMap, HashMap, HashSet};

/// The variants stand in the order in which a job joins them, and in which their rows are locked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Line {
    /// Under the `overlap` of a declared flow: its runs.
    Runs(OverlapScope),
    /// Under `on_duplicate = "replace"`: a job that has started, and the job that follows it up. The key has its
    /// type's name in front.
    Unique(String),
    /// Under `ordered`: the jobs with one lock key.
    Ordered(String),
}

impl Line {
    pub fn of_unique_key(stored: &[u8]) -> Self {
        Self::Unique(String::from_utf8_lossy(stored).into_owned())
    }

    pub fn of_lock(lock: &GateName) -> Option<Self> {
        match lock {
            GateName::Lock(key) => Some(Self::Ordered(key.clone())),
            _ => None,
        }
    }

    /// The name of its row. No gate's name begins like it, since a job keeps either in the same column.
    pub fn stored(&self) -> String {
        match self {
            Self::Runs(scope) => format!("line:runs:{}", scope.0),
            Self::Unique(key) => format!("line:unique:{key}"),
            Self::Ordered(key) => format!("line:ordered:{key}"),
        }
    }

    pub fn from_stored(name: &str) -> Option<Self> {
        match name.strip_prefix("line:")?.split_once(':')? {
            ("runs", scope) => Some(Self::Runs(OverlapScope(scope.parse().ok()?))),
            ("unique", key) => Some(Self::Unique(key.to_owned())),
            ("ordered", key) => Some(Self::Ordered(key.to_owned())),
            _ => None,
        }
    }

    /// `front` is left out if that job has ended, or has left the line.
    pub fn next_step(&self, front: Option<Front>, first_behind: Option<JobId>) -> LineStep {
        match (front, first_behind) {
            (None, None) => LineStep::Close,
            (None, Some(next)) => LineStep::Release { next, sent_back: None },
            // An earlier job can come late, since it joins only once it is admitted and due.
            (Some(front), Some(next))
                if next < front.id && !front.is_running && matches!(self, Self::Ordered(_)) =>
            {
                LineStep::Release { next, sent_back: Some(front.id) }
            }
            (Some(_), _) => LineStep::Wait,
        }
    }
}

/// The lines that a transaction must advance. One may come with a started job, which is its front if it has no other.
pub type Lines = BTreeMap<Line, Option<JobId>>;

pub type LineStates = HashMap<Line, LineState>;

/// What a line's row says.
#[derive(Clone, Copy, Debug)]
pub struct LineState {
    pub front: Option<JobId>,
    /// When that job came to the front.
    pub moved_at: Time,
}

#[derive(Clone, Copy)]
pub struct Front {
    pub id: JobId,
    pub is_running: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineStep {
    Wait,
    /// `next` comes to the front. `sent_back` stood there, and now waits behind it.
    Release {
        next: JobId,
        sent_back: Option<JobId>,
    },
    /// The line has no jobs left.
    Close,
}

pub fn add_lines(lines: &mut Lines, more: impl IntoIterator<Item = Line>) {
    for line in more {
        lines.entry(line).or_default();
    }
}

/// Keeps a batch from taking a job ahead of an earlier one of its line, which another transaction is working on.
#[derive(Default)]
pub struct HeldUp(HashSet<Line>);

impl HeldUp {
    /// Must be asked of every job in turn. `is_ours` says whether this transaction has locked its row.
    pub fn lets_pass(&mut self, lines: impl Iterator<Item = Line>, is_ours: bool) -> bool {
        let lines: Vec<Line> = lines.collect();
        let passes = is_ours && !lines.iter().any(|line| self.0.contains(line));
        if !passes {
            self.0.extend(lines);
        }
        passes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_job_passes_only_an_ordered_front_that_is_not_running() {
        let (ordered, unique) = (Line::Ordered("k".into()), Line::Unique("a/k".into()));
        let (front, early) = (|is_running| Some(Front { id: JobId(7), is_running }), Some(JobId(5)));
        let passes = LineStep::Release { next: JobId(5), sent_back: Some(JobId(7)) };
        assert_eq!(ordered.next_step(front(false), early), passes);
        assert_eq!(ordered.next_step(front(true), early), LineStep::Wait);
        assert_eq!(ordered.next_step(front(false), Some(JobId(9))), LineStep::Wait);
        assert_eq!(unique.next_step(front(false), early), LineStep::Wait);
    }

    #[test]
    fn a_name_reads_back_whatever_its_key() {
        for line in
            [Line::Ordered("unique:a:".into()), Line::Unique("a:b/".into()), Line::Runs(OverlapScope(-7))]
        {
            assert_eq!(Line::from_stored(&line.stored()), Some(line));
        }
    }
}
