//! The arguments of `cronce schedules`.

use super::format::Format;
use clap::{Args, Subcommand};

#[derive(Subcommand)]
pub enum SchedulesCommand {
    /// Make or change a schedule; repeating it changes nothing
    Set(SetScheduleArgs),
    /// Show a schedule with its next ticks
    Show(ScheduleArgs),
    /// Stop a schedule's ticks, and leave its jobs
    Delete(ScheduleArgs),
    /// Record a schedule's ticks as skipped, until it is resumed
    Pause(ScheduleArgs),
    /// Let a paused schedule make jobs again
    Resume(ScheduleArgs),
    /// List schedules by type and key
    List {
        /// Only schedules of this type
        #[arg(long = "type", value_name = "TYPE")]
        job_type: Option<String>,
        /// Only those after this key; with no --type, write it TYPE/KEY
        #[arg(long, value_name = "KEY")]
        after: Option<String>,
        /// At most this many
        #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
pub struct ScheduleArgs {
    /// A type with `runtime_schedules = true`
    #[arg(value_name = "TYPE")]
    pub job_type: String,
    /// Your own name for the schedule, e.g. a tenant's id
    pub key: String,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct SetScheduleArgs {
    #[command(flatten)]
    pub schedule: ScheduleArgs,
    /// In quotes, e.g. "30 7 * * mon-fri"
    #[arg(value_name = "EXPRESSION")]
    pub expression: String,
    /// An IANA name [default: the type's, or else the config's]
    #[arg(long, value_name = "ZONE")]
    pub timezone: Option<String>,
    /// The payload of each tick's job, or - to read it from stdin
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    pub payload: Option<String>,
    /// No tick is before this, e.g. "2026-01-31 03:00" in the schedule's zone, or RFC 3339
    #[arg(long, value_name = "TIME")]
    pub starts_at: Option<String>,
    /// No tick is after this
    #[arg(long, value_name = "TIME")]
    pub ends_at: Option<String>,
}
