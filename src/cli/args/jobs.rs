//! The arguments of `cronce jobs`.

use super::format::Format;
use crate::domain::{ids::FlowId, ids::JobId, time::parse_duration};
use crate::ops::FilterText;
use clap::{Args, Subcommand};
use std::time::Duration;

#[derive(Subcommand)]
pub enum JobsCommand {
    /// List jobs, newest first; 50 unless --limit says otherwise
    List {
        #[command(flatten)]
        filter: FilterArgs,
        #[command(flatten)]
        format: Format,
    },
    /// Show a job with its attempts
    Show {
        /// The job's id
        id: i64,
        /// First wait up to this long for the job to end, e.g. 30s
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        wait: Option<Duration>,
        #[command(flatten)]
        format: Format,
    },
    /// Print what a job's attempts printed
    Logs {
        /// The job's id
        id: i64,
        /// Keep printing until the job has ended
        #[arg(long, short)]
        follow: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Give ended jobs `max_attempts` more starts; filters mean failed jobs unless --state is given
    Retry {
        #[command(flatten)]
        change: ChangeArgs,
        /// Also start the jobs that await their next attempt
        #[arg(long)]
        now: bool,
    },
    /// End pending jobs, and stop running ones on whichever node has them
    Cancel(ChangeArgs),
}

#[derive(Args)]
#[group(id = "filters")]
pub struct FilterArgs {
    /// Only jobs of this type
    #[arg(long = "type", value_name = "TYPE")]
    pub job_type: Option<String>,
    /// pending, running, succeeded, failed, cancelled or skipped
    #[arg(long)]
    pub state: Option<String>,
    /// Only jobs created since this time, or within this duration, e.g. 2026-01-31 or 2h
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,
    /// Only jobs with this unique, lock, idempotency or schedule key, e.g. order:1001
    #[arg(long, allow_negative_numbers = true)]
    pub key: Option<String>,
    /// Only jobs with this text in their label, payload or last error, in any letter case
    #[arg(long, value_name = "TEXT", allow_negative_numbers = true)]
    pub search: Option<String>,
    /// Only the jobs of this flow
    #[arg(long, value_name = "ID")]
    pub flow: Option<i64>,
    /// Only jobs with a lower id than this
    #[arg(long, value_name = "ID")]
    pub before: Option<i64>,
    /// At most this many, the newest
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: Option<u32>,
}

impl FilterArgs {
    pub fn text(&self) -> FilterText<'_> {
        FilterText {
            job_type: self.job_type.as_deref(),
            state: self.state.as_deref(),
            since: self.since.as_deref(),
            key: self.key.as_deref(),
            search: self.search.as_deref(),
            flow: self.flow.map(FlowId),
            before: self.before.map(JobId),
        }
    }
}

#[derive(Args)]
pub struct ChangeArgs {
    /// The jobs; or choose them with the filters
    #[arg(value_name = "ID", conflicts_with = "filters")]
    pub ids: Vec<i64>,
    #[command(flatten)]
    pub filter: FilterArgs,
    /// Say what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub format: Format,
}

impl ChangeArgs {
    pub fn chooses_nothing(&self) -> bool {
        self.ids.is_empty() && self.filter.text() == FilterText::default() && self.filter.limit.is_none()
    }
}
