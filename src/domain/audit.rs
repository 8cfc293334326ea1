//! The audit trail: who did what, and when.

use super::{time::Time, words::word_enum};
use serde::Serialize;

word_enum! {
    AuditAction {
        Pause = "pause",
        Resume = "resume",
        Retry = "retry",
        Cancel = "cancel",
        Trigger = "trigger",
        Backfill = "backfill",
        Unlock = "unlock",
        Rewind = "rewind",
        SetSchedule = "set_schedule",
        DeleteSchedule = "delete_schedule",
        PauseSchedule = "pause_schedule",
        ResumeSchedule = "resume_schedule",
    }
}

/// What is about to be recorded of one type, or of none.
pub struct Deed {
    pub job_type: Option<String>,
    pub detail: String,
}

#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct AuditEntry {
    pub id: i64,
    pub at: Time,
    /// The token's name, or user and host.
    pub by: String,
    /// Text, since a later release may have written it.
    #[schema(value_type = AuditAction)]
    pub action: String,
    #[serde(rename = "type")]
    pub job_type: Option<String>,
    pub detail: String,
}

impl Deed {
    pub fn to(job_type: &str, detail: impl Into<String>) -> Self {
        Self { job_type: Some(job_type.to_owned()), detail: detail.into() }
    }
}
