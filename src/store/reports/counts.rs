//! Counts and summaries. Nearly all are read from the index of stages alone.

use crate::domain::job::state::Stage;
use crate::domain::queue::rank::PLACES_PER_PRIORITY;
use crate::domain::time::{Time, earliest, millis};
use crate::store::db::{dialect::literal, error::Result, session::Session};
use crate::store::jobs::rows::{in_stage, readable_stage};
use crate::store::parts::OpsStore;
use entity::Text;
use entity::jobs::{Column, Entity as Jobs, Index};
use sea_orm::sea_query::{Asterisk, Expr, ExprTrait, Func};
use sea_orm::{ColumnTrait, DerivePartialModel, FromQueryResult, QueryFilter, QuerySelect, QueryTrait};
use std::time::Duration;

/// The jobs of one type in one stage.
#[derive(Clone, Debug, DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
pub struct Tally {
    pub job_type: Text,
    #[sea_orm(from_expr = "readable_stage()")]
    pub stage: Stage,
    #[sea_orm(from_expr = "Expr::col(Asterisk).count()")]
    pub count: i64,
    /// The earliest due time of pending jobs, or finishing time of ended ones.
    #[sea_orm(from_expr = "time_in_place().min()")]
    pub earliest: Time,
    /// The latest finishing time, for final stages.
    #[sea_orm(from_expr = "Column::Place.max()")]
    pub latest: Time,
}

/// The jobs of one type in one stage that belong to one host, or to none.
#[derive(Clone, Debug, DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
pub struct HostTally {
    pub host: Option<String>,
    #[sea_orm(nested)]
    pub tally: Tally,
}

/// The jobs that ended in one stage during one span.
#[derive(Clone, Copy, Debug, FromQueryResult)]
pub struct Bucket {
    pub start: Time,
    pub stage: Stage,
    pub count: i64,
}

/// The jobs of one type that have not ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct OpenJobs {
    pub due: i64,
    pub delayed: i64,
    pub running: i64,
    pub oldest_due_at: Option<Time>,
}

#[derive(FromQueryResult)]
struct OpenCount {
    counts_as: Stage,
    count: i64,
    oldest: Option<Time>,
}

#[derive(FromQueryResult)]
struct BehindRow {
    #[sea_orm(from_alias = "type")]
    job_type: Text,
    host: Option<String>,
    count: i64,
    earliest: Time,
}

impl OpsStore {
    /// A job counts as due from its time on, whether or not a node has admitted or queued it yet. All are counted in one
    /// statement, which a job that moves on meanwhile cannot slip through.
    pub async fn open_jobs(&self, job_type: &str, now: Time) -> Result<OpenJobs> {
        let read = async |db: &Session| {
            let count = |(counts_as, stages, condition, due_at): (Stage, &[Stage], Expr, Expr)| {
                db.select_via(Jobs, Index::ByStage)
                    .filter(Column::Stage.is_in(stages.iter().copied()))
                    .filter(Column::JobType.eq(job_type))
                    .filter(condition)
                    .column_as(db.dialect.to_i64(literal(counts_as)), "counts_as")
                    .column_as(Expr::col(Asterisk).count(), "count")
                    .column_as(due_at.min(), "oldest")
            };
            let (run_at, no_time) = (Func::coalesce([Column::RunAt.into_expr(), literal(0)]), || {
                db.dialect.to_i64(literal(None::<i64>))
            });
            let parts: [(Stage, &[Stage], Expr, Expr); 9] = [
                (Stage::Ready, &[Stage::Ready, Stage::Gated, Stage::Parked], literal(true), time_in_place()),
                (Stage::Ready, &[Stage::Delayed], Column::Place.lte(now), time_in_place()),
                (Stage::Ready, &[Stage::Behind], Column::ReadyAt.lte(now), Column::ReadyAt.into_expr()),
                (Stage::Ready, &[Stage::New], run_at.clone().lte(now.seconds()), no_time()),
                (Stage::Delayed, &[Stage::Delayed], Column::Place.gt(now), no_time()),
                (Stage::Delayed, &[Stage::Behind], Column::ReadyAt.gt(now), no_time()),
                (Stage::Delayed, &[Stage::New], run_at.gt(now.seconds()), no_time()),
                (Stage::Delayed, &[Stage::Waiting], literal(true), no_time()),
                (Stage::Running, &[Stage::Running], literal(true), no_time()),
            ];
            db.fetch_union::<OpenCount>(parts.into_iter().map(count)).await
        };
        let mut open = OpenJobs::default();
        for OpenCount { counts_as, count, oldest } in self.db.read(read).await? {
            match counts_as {
                Stage::Ready => open.due += count,
                Stage::Running => open.running += count,
                _ => open.delayed += count,
            }
            open.oldest_due_at = earliest(open.oldest_due_at, oldest);
        }
        Ok(open)
    }

    pub async fn tallies(&self) -> Result<Vec<Tally>> {
        self.db
            .read(async |db| {
                let all =
                    db.select_via(Jobs, Index::ByStage).group_by(Column::Stage).group_by(Column::JobType);
                let mut tallies: Vec<Tally> = db.rows(all).await?;
                if tallies.extract_if(.., |tally| tally.stage == Stage::Behind).count() > 0 {
                    tallies.extend(behind_tallies(db, false).await?.into_iter().map(|it| it.tally));
                }
                Ok(tallies)
            })
            .await
    }

    /// For `per_host` types.
    pub async fn host_tallies(&self, types: &[String]) -> Result<Vec<HostTally>> {
        self.db
            .read(async |db| {
                let query = db
                    .select_via(Jobs, Index::ByStage)
                    .filter(Column::Stage.is_in(Stage::known()))
                    .group_by(Column::Stage)
                    .group_by(Column::JobType)
                    .group_by(Column::Host);
                let mut tallies: Vec<HostTally> = db.rows_among(query, Column::JobType, types).await?;
                if tallies.extract_if(.., |it| it.tally.stage == Stage::Behind).count() > 0 {
                    let behind = behind_tallies(db, true).await?.into_iter();
                    tallies.extend(behind.filter(|it| types.contains(&it.tally.job_type.0)));
                }
                Ok(tallies)
            })
            .await
    }

    /// Counts the successes and failures since `since`, in spans of `width`.
    pub async fn buckets(&self, since: Time, width: Duration) -> Result<Vec<Bucket>> {
        self.db
            .read(async |db| {
                let query = db
                    .select_via(Jobs, Index::ByStage)
                    .filter(Column::Stage.is_in([Stage::Succeeded, Stage::Failed]))
                    .filter(Column::Place.gte(since))
                    .column(Column::Stage)
                    .column_as(start_of_span(width), "start")
                    .column_as(Expr::col(Asterisk).count(), "count")
                    .group_by(Column::Stage)
                    .group_by(Expr::col("start"));
                db.fetch(query.as_query()).await
            })
            .await
    }
}

/// The jobs that wait in lines have no time in their place, so their rows are read. Those that are not due are counted
/// as delayed.
async fn behind_tallies(db: &Session, by_host: bool) -> Result<Vec<HostTally>> {
    let mut tallies = Vec::new();
    let is_due = || Column::ReadyAt.into_expr().lte(db.dialect.now());
    for (stage, condition) in [(Stage::Behind, is_due()), (Stage::Delayed, is_due().not())] {
        let query = in_stage(db, Stage::Behind)
            .filter(condition)
            .column(Column::JobType)
            .column_as(Expr::col(Asterisk).count(), "count")
            .column_as(Column::ReadyAt.min(), "earliest")
            .column_as(Column::Host.min(), "host")
            .group_by(Column::JobType)
            .apply_if(by_host.then_some(Column::Host), QuerySelect::group_by);
        for BehindRow { job_type, host, count, earliest } in db.fetch(query.as_query()).await? {
            tallies.push(HostTally {
                host,
                tally: Tally { job_type, stage, count, earliest, latest: earliest },
            });
        }
    }
    Ok(tallies)
}

/// The start of the span in which a job ended, if time is cut into spans of `width`.
pub fn start_of_span(width: Duration) -> Expr {
    Column::Place.into_expr().sub(Column::Place.into_expr().modulo(literal(millis(width))))
}

/// A job's `place` without the priority that a pending job has in its high bits.
fn time_in_place() -> Expr {
    let low_bits = |number: Expr| number.modulo(literal(PLACES_PER_PRIORITY));
    // The remainder of a negative number is negative in SQL, so it is taken twice.
    let due_time = low_bits(low_bits(Column::Place.into_expr()).add(literal(PLACES_PER_PRIORITY)));
    Expr::case(Column::Stage.lt(Stage::Running), due_time).finally(Column::Place.into_expr()).into()
}
