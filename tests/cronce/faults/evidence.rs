//! What is known of a run. Ticks are Unix seconds, and other times are Unix milliseconds on the true clock.

use std::collections::HashMap;
use std::{ops::Range, time::Duration};

#[derive(Default)]
pub struct Evidence {
    /// The lines that `job.sh` wrote, in order.
    pub history: Vec<String>,
    /// The names of the `url` jobs whose requests arrived.
    pub requests: Vec<String>,
    /// Acknowledged jobs that have attempts enough to succeed.
    pub promised: Vec<String>,
    /// Jobs whose transaction was rolled back.
    pub withdrawn: Vec<String>,
    pub max_attempts: HashMap<String, usize>,
    /// The acknowledged requests for the types `ordered` and `replaced`.
    pub updates: Vec<Update>,
    pub flows: Vec<Flow>,
    /// How many jobs of the type `doomed` failed, and how many jobs its `on_failure` made.
    pub failures: usize,
    pub hooks: usize,

    /// Whether each host has a database of its own.
    pub shares_only_redis: bool,
    pub schedules: Vec<Schedule>,
    /// The ticks to judge. Every schedule is due every second.
    pub due_ticks: Range<i64>,
    pub scheduled_jobs: Vec<ScheduledJob>,
    pub skip_records: Vec<SkipRecord>,

    pub stored_starts: Vec<StoredStart>,
    pub seen_starts: Vec<SeenStart>,

    pub standstills: Vec<Standstill>,
}

/// A request whose number is higher than that of each one before it.
#[derive(Clone, Copy)]
pub struct Update {
    pub job_type: &'static str,
    pub key: usize,
    pub number: usize,
}

impl Update {
    /// Under which its job writes the history.
    pub fn name(self) -> String {
        format!("{}-{}-{}", self.job_type, self.key, self.number)
    }
}

/// A flow that was asked for. Its steps write the history as `NAME.STEP`.
pub struct Flow {
    pub name: String,
    pub database: usize,
    /// If so, `overlap` keeps it apart from the other declared ones.
    pub is_declared: bool,
    /// Whether its step `left` fails for good.
    pub is_doomed: bool,
    pub is_acknowledged: bool,
    /// Whether a later request for a job after its root was acknowledged.
    pub has_late_job: bool,
}

/// A look at `status` while no job started or ended, although ticks are due every second.
#[derive(Clone)]
pub struct Standstill {
    /// How long that had lasted when the look began. It lasted until after the look, too.
    pub lasted: Duration,
    /// The kinds of the problems, from every database.
    pub problems: Vec<String>,
}

/// What a type's config says about the ticks that it may skip.
pub struct Schedule {
    pub job_type: String,
    pub catches_up_all: bool,
    pub skips_overlaps: bool,
}

/// The job that a tick made.
pub struct ScheduledJob {
    pub database: usize,
    pub job_type: String,
    pub tick: i64,
    /// When the test first saw that the job's row had ended, if it did while the faults lasted.
    pub seen_ended_at_ms: Option<i64>,
}

/// A row that gives a reason why consecutive ticks did not run.
pub struct SkipRecord {
    pub database: usize,
    pub job_type: String,
    pub ticks: Range<i64>,
    pub reason: String,
    /// Whether the row is a job that was waiting for a retry, and was ended in favour of a later tick.
    pub gave_way: bool,
    /// When the last of the ticks was added to the row.
    pub written_at_ms: i64,
}

/// An attempt of the throttled type, as cronce stored it.
pub struct StoredStart {
    pub database: usize,
    pub name: String,
    pub attempt: i64,
    pub enqueued_at_ms: i64,
    pub at_ms: i64,
}

/// An attempt of the throttled type, as its own process saw it.
pub struct SeenStart {
    pub name: String,
    pub attempt: i64,
    pub at_ms: i64,
}
