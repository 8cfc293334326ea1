//! The ended jobs of some types over time. They are picked by the index of stages, so few rows are read.

use super::counts::start_of_span;
use crate::domain::ids::JobId;
use crate::domain::job::state::{Stage, State};
use crate::domain::time::Time;
use crate::store::db::{error::Result, session::Session};
use crate::store::jobs::rows::in_stage;
use crate::store::parts::OpsStore;
use entity::Text;
use entity::jobs::{Column, Entity as Jobs, Index};
use sea_orm::sea_query::{Asterisk, Expr, ExprTrait, Func};
use sea_orm::{
    ColumnTrait, DerivePartialModel, FromQueryResult, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
    Select,
};
use std::{collections::HashMap, time::Duration};

/// A sample has this many jobs of each stage from each of its parts of the span.
const SAMPLE_PARTS: u32 = 48;
const FROM_EACH_PART: u64 = 3;
const SAMPLE_SIZE: usize = SAMPLE_PARTS as usize * FROM_EACH_PART as usize;

#[derive(Clone, Copy, Debug, FromQueryResult)]
pub struct EndedJob {
    pub id: JobId,
    pub stage: Stage,
    #[sea_orm(from_alias = "place")]
    pub ended_at: Time,
}

/// The jobs of one type that ended in one stage during one span.
#[derive(Clone, Debug)]
pub struct EndedGroup {
    pub job_type: String,
    pub stage: Stage,
    pub count: i64,
    pub first_job: JobId,
    /// That of the first job.
    pub tick: Option<Time>,
    /// When the first job last started or was due, or else its tick.
    pub from: Time,
    pub until: Time,
}

#[derive(FromQueryResult)]
struct GroupRow {
    #[sea_orm(from_alias = "type")]
    job_type: Text,
    stage: Stage,
    count: i64,
    first_job: JobId,
    last_end: Time,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct BeginningRow {
    id: JobId,
    tick: Option<Time>,
    #[sea_orm(from_expr = "beginning()")]
    began_at: Time,
}

impl OpsStore {
    /// The last jobs of a type to end, oldest first.
    pub async fn recent_results(&self, job_type: &str, count: usize) -> Result<Vec<EndedJob>> {
        let read = async |db: &Session| {
            db.fetch_union(final_stages().map(|stage| newest_first(db, job_type, stage).limit(count as u64)))
                .await
        };
        let mut results: Vec<EndedJob> = self.db.read(read).await?;
        results.sort_unstable_by_key(|result| (result.ended_at, result.id));
        Ok(results.split_off(results.len().saturating_sub(count)))
    }

    /// Newest first.
    pub async fn last_failed(&self, job_type: &str, count: usize) -> Result<Vec<EndedJob>> {
        let read = async |db: &Session| {
            db.fetch(newest_first(db, job_type, Stage::Failed).limit(count as u64).as_query()).await
        };
        self.db.read(read).await
    }

    /// The jobs of a type that succeeded or failed in a span, and whether those are all. Of many it takes a few from each
    /// part of the span.
    pub async fn sample_of_ended(
        &self,
        job_type: &str,
        from: Time,
        until: Time,
    ) -> Result<(Vec<EndedJob>, bool)> {
        let read = async |db: &Session| {
            let (mut sample, mut is_whole) = (Vec::new(), true);
            for stage in [Stage::Succeeded, Stage::Failed] {
                let since = |time: Time| newest_first(db, job_type, stage).filter(Column::Place.gte(time));
                let newest: Vec<EndedJob> =
                    db.fetch(since(from).limit(SAMPLE_SIZE as u64 + 1).as_query()).await?;
                if newest.len() <= SAMPLE_SIZE {
                    sample.extend(newest);
                    continue;
                }
                let width = until.since(from) / SAMPLE_PARTS + Duration::from_millis(1);
                let starts = (0..SAMPLE_PARTS).map(|part| from + width * part);
                let parts = starts
                    .map(|start| since(start).filter(Column::Place.lt(start + width)).limit(FROM_EACH_PART));
                sample.extend(db.fetch_union::<EndedJob>(parts).await?);
                is_whole = false;
            }
            Ok((sample, is_whole))
        };
        self.db.read(read).await
    }

    /// The jobs of a few types that ended since `since`, grouped by spans of `width`.
    pub async fn ended_groups(
        &self,
        types: &[String],
        since: Time,
        width: Duration,
    ) -> Result<Vec<EndedGroup>> {
        let read = async |db: &Session| {
            let query = db
                .select_via(Jobs, Index::ByStage)
                .filter(Column::Stage.is_in(final_stages()))
                .filter(Column::JobType.is_in(types))
                .filter(Column::Place.gte(since))
                .columns([Column::JobType, Column::Stage])
                .column_as(start_of_span(width), "span")
                .column_as(Expr::col(Asterisk).count(), "count")
                .column_as(Column::Id.min(), "first_job")
                .column_as(Column::Place.max(), "last_end")
                .group_by(Column::Stage)
                .group_by(Column::JobType)
                .group_by(Expr::col("span"));
            let groups: Vec<GroupRow> = db.fetch(query.as_query()).await?;
            let first_jobs = groups.iter().map(|group| group.first_job);
            let firsts: Vec<BeginningRow> =
                db.rows_among(db.select_via_primary_key(Jobs), Column::Id, first_jobs).await?;
            let firsts: HashMap<JobId, _> = firsts.into_iter().map(|row| (row.id, row)).collect();
            let group = |GroupRow { job_type, stage, count, first_job, last_end }| EndedGroup {
                job_type: job_type.0,
                stage,
                count,
                first_job,
                tick: firsts.get(&first_job).and_then(|first| first.tick),
                from: firsts.get(&first_job).map_or(last_end, |first| Ord::min(first.began_at, last_end)),
                until: last_end,
            };
            Ok(groups.into_iter().map(group).collect())
        };
        self.db.read(read).await
    }
}

fn final_stages() -> impl Iterator<Item = Stage> {
    Stage::known().filter(|stage| State::of(*stage).is_final())
}

fn newest_first(db: &Session, job_type: &str, stage: Stage) -> Select<Jobs> {
    in_stage(db, stage)
        .filter(Column::JobType.eq(job_type))
        .columns([Column::Place, Column::Id, Column::Stage])
        .order_by_desc(Column::Place)
        .order_by_desc(Column::Id)
}

fn beginning() -> Expr {
    Func::coalesce(
        [Column::StartedAt, Column::ReadyAt, Column::Tick, Column::Place].map(|column| column.into_expr()),
    )
    .into()
}
