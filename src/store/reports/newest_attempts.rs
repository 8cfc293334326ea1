//! The newest attempt of each of some jobs, whether it is on the job's own row or in the history.

use super::job::is_last_attempt;
use crate::domain::job::state::{Outcome, Stage, State};
use crate::domain::job::{cause::Cause, newest_attempt::NewestAttempt, usage::UsageByAttempt};
use crate::domain::{ids::JobId, time::Time};
use crate::store::db::session::{MOST_LISTED, Session};
use crate::store::db::{dialect::literal, error::Result};
use crate::store::jobs::rows::{readable_stage, size_of_text};
use crate::store::parts::OpsStore;
use entity::jobs::{Column, Entity as Jobs};
use entity::{Flag, attempts};
use sea_orm::sea_query::{Expr, ExprTrait, Func, JoinType};
use sea_orm::{ColumnTrait, FromQueryResult, QueryFilter, QuerySelect, QueryTrait};
use std::collections::HashMap;

#[derive(FromQueryResult)]
struct NewestAttemptRow {
    id: JobId,
    stage: Stage,
    attempts: i64,
    attempts_forgiven: i64,
    ready_at: Option<Time>,
    reason: Option<String>,
    detail: Option<String>,
    cancel_requested: Flag,
    attempt_usage: Option<String>,
    started_on_row: Option<Time>,
    finished_on_row: Option<Time>,
    // The rest is from the history.
    started_at: Option<Time>,
    finished_at: Option<Time>,
    outcome: Option<String>,
    error: Option<String>,
    code: Option<i64>,
    output: Option<Vec<u8>>,
}

impl OpsStore {
    pub async fn newest_attempts(&self, ids: &[JobId]) -> Result<HashMap<JobId, NewestAttempt>> {
        self.db.read(async |db| newest_attempts(db, ids).await).await
    }
}

pub async fn newest_attempts(db: &Session, ids: &[JobId]) -> Result<HashMap<JobId, NewestAttempt>> {
    use attempts::Column as Attempt;
    let mut attempts = HashMap::new();
    for ids in ids.chunks(MOST_LISTED) {
        let mut query = db
            .select_via_primary_key(Jobs)
            .filter(db.is_among(Column::Id, ids.iter().copied()))
            .columns([Column::Id, Column::Attempts, Column::AttemptsForgiven, Column::ReadyAt])
            .columns([Column::Reason, Column::Detail, Column::CancelRequested, Column::AttemptUsage])
            .column_as(readable_stage(), "stage")
            .column_as(Column::StartedAt, "started_on_row")
            .column_as(Column::FinishedAt, "finished_on_row")
            .into_query();
        query
            .exprs(
                [Attempt::StartedAt, Attempt::FinishedAt, Attempt::Outcome, Attempt::Error]
                    .map(|it| it.into_expr()),
            )
            .expr_as(Func::coalesce([Attempt::ExitCode.into_expr(), Attempt::HttpStatus.into_expr()]), "code")
            .expr_as(end_of_output(db), "output")
            .join(JoinType::LeftJoin, db.aliased(attempts::Entity), is_last_attempt());
        attempts.extend(
            db.fetch::<NewestAttemptRow>(&query).await?.into_iter().map(|row| (row.id, row.newest_attempt())),
        );
    }
    Ok(attempts)
}

impl NewestAttemptRow {
    fn newest_attempt(&self) -> NewestAttempt {
        let (started_at, finished_at) = match self.stage {
            Stage::Running | Stage::Succeeded => (self.started_on_row, self.finished_on_row),
            _ => (self.started_at, self.finished_at),
        };
        let usage = UsageByAttempt::from_stored(self.attempt_usage.as_deref()).of(self.attempts);
        NewestAttempt {
            due_at: self.ready_at,
            started_at,
            finished_at,
            peak_memory: usage.map(|usage| usage.peak_memory),
            cause: self.cause(),
            is_cancelling: self.stage == Stage::Running && self.cancel_requested == Flag::Yes,
        }
    }

    fn cause(&self) -> Option<Cause> {
        let has_snoozed = self.outcome.as_deref() == Some(Outcome::Snoozed.as_str());
        let of_attempt = || {
            let output = String::from_utf8_lossy(self.output.as_deref().unwrap_or_default());
            self.error.as_ref().filter(|_| !has_snoozed).map(|error| Cause::new(error, self.code, &output))
        };
        let of_job = || self.detail.as_ref().map(|detail| Cause::new(detail, None, ""));
        match State::of(self.stage) {
            // A job with a reason, such as `invalid`, was not failed by its attempt.
            State::Failed if self.reason.is_some() => of_job(),
            State::Failed => of_attempt().or_else(of_job),
            State::Pending if self.attempts > self.attempts_forgiven => of_attempt(),
            _ => None,
        }
    }
}

/// A command's error is only its exit code. What went wrong is at the end of its output.
const END_OF_OUTPUT: i32 = 4 << 10;

/// The end of the output of an attempt in the history.
pub fn end_of_output(db: &Session) -> Expr {
    let output = || attempts::Column::Output.into_expr();
    let before_end = size_of_text(db.dialect, output()).sub(literal(END_OF_OUTPUT - 1));
    let start = db.dialect.to_position(Func::greatest([before_end, literal(1)]).into());
    Func::cust("substr").args([output(), start]).into()
}
