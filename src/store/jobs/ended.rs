//! The columns of a job that has ended.

use crate::domain::job::end::JobEnd;
use crate::domain::job::state::{Reason, Stage};
use crate::domain::time::Time;
use entity::jobs;
use sea_orm::ActiveValue::Set;

pub fn end_columns(end: &JobEnd, at: Time, others: jobs::ActiveModel) -> jobs::ActiveModel {
    ended_at(at, final_columns(end.stage(), end.reason(), end.detail(), others))
}

/// What every final state writes, apart from the time. Each of them frees the job's unique key.
pub fn final_columns(
    stage: Stage,
    reason: Option<Reason>,
    detail: Option<String>,
    others: jobs::ActiveModel,
) -> jobs::ActiveModel {
    jobs::ActiveModel {
        stage: Set(stage),
        status: Set(stage.status()),
        reason: Set(reason.map(|reason| reason.to_string())),
        detail: Set(detail),
        unique_slot: Set(None),
        awaited_lock: Set(None),
        parked_at: Set(None),
        start_by: Set(None),
        ..others
    }
}

/// Ended jobs stand in the order in which they ended, which is the order in which they are pruned.
pub fn ended_at(at: Time, others: jobs::ActiveModel) -> jobs::ActiveModel {
    jobs::ActiveModel { place: Set(at.0), finished_at: Set(Some(at.0)), ..others }
}
