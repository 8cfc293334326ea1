//! The arguments of `cronce exec`, `pause`, `resume`, `unlock` and `audit`.

use super::format::Format;
use crate::domain::time::parse_duration;
use clap::Args;
use std::time::Duration;

#[derive(Args)]
pub struct ExecArgs {
    /// A [jobs.NAME] of the config
    #[arg(value_name = "TYPE")]
    pub job_type: String,
    /// The payload, or - to read it from stdin [default: the type's `payload`, or else null]
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    pub payload: Option<String>,
    /// The value of CRONCE_TICK, e.g. "2026-01-31 03:00" in the schedule's zone [default: now, if it has a schedule]
    #[arg(long, value_name = "TIME")]
    pub tick: Option<String>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct TypesToChange {
    /// A job type
    #[arg(value_name = "TYPE", required_unless_present = "all")]
    pub job_type: Option<String>,
    /// Every type; a pause spares those that send alerts
    #[arg(long, conflicts_with = "job_type")]
    pub all: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct PauseArgs {
    #[command(flatten)]
    pub types: TypesToChange,
    /// Resume by itself after this long, e.g. 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    pub length: Option<Duration>,
    /// Why, for `cronce status` and `cronce audit` to show
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

#[derive(Args)]
pub struct UnlockArgs {
    /// As it was given to `cronce lock`
    pub key: String,
    /// Take the holder for dead, as after its host was lost; if it is not, two commands may run at once
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct AuditArgs {
    /// Only what was done to this type
    #[arg(long = "type", value_name = "TYPE")]
    pub job_type: Option<String>,
    /// Only entries with a lower id than this
    #[arg(long, value_name = "ID")]
    pub before: Option<i64>,
    /// At most this many, the newest
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: u32,
    #[command(flatten)]
    pub format: Format,
}
