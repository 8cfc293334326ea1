//! Reads the first jobs at several heads, without locking any, so that free slots can be shared among them.

use super::lanes::jobs_in_turn;
use super::queued::QueuedRow;
use super::rows::{from_head, in_stage, may_run_on, not_set_aside_in};
use super::start::may_start;
use crate::domain::queue::claim_plan::{
    ClaimPlan, MOST_HEADS_READ_APART, QueuedJob, Vacancies, most_in_one_claim,
};
use crate::domain::queue::head::{Head, TypedHead};
use crate::domain::{ids::JobId, job::state::Stage, queue::rank::Rank};
use crate::store::cluster::types::none_is_paused;
use crate::store::db::{error::Result, session::Session};
use crate::store::gates::{held::not_behind_held_gate, lock_order::oldest_at};
use crate::store::parts::DispatcherStore;
use entity::Text;
use entity::jobs::{Column, Entity as Jobs};
use sea_orm::sea_query::ExprTrait;
use sea_orm::{ColumnTrait, FromQueryResult, QueryFilter, QuerySelect, QueryTrait, Select};
use std::collections::HashMap;

#[derive(FromQueryResult)]
struct TypedRow {
    #[sea_orm(from_alias = "type")]
    job_type: Text,
    #[sea_orm(nested)]
    row: QueuedRow,
}

impl DispatcherStore {
    /// Plans the starts that fill `vacancies` on `host`. At each gated head it also reads up to `runners_up` further jobs.
    pub async fn plan(
        &self,
        heads: &[TypedHead],
        vacancies: &Vacancies,
        runners_up: usize,
        host: &str,
    ) -> Result<ClaimPlan> {
        if let Some(plan) = ClaimPlan::without_reading(heads, vacancies) {
            return Ok(plan);
        }
        let (mut heads, mut unread) = (heads, &[][..]);
        if heads.len() > MOST_HEADS_READ_APART && heads.iter().all(TypedHead::is_one_at_a_time) {
            if let Some(jobs) = self.db.read(async |db| all_jobs_at(db, heads, host).await).await? {
                return Ok(self.share_slots(heads, jobs, vacancies, host));
            }
            (heads, unread) = heads.split_at(MOST_HEADS_READ_APART);
        }
        let wanted = |head: &TypedHead| {
            let count = vacancies.for_type(&head.job_type).min(most_in_one_claim(&head.job_type)) + 1;
            count + if head.needs_gated_claim() { runners_up } else { 0 }
        };
        let (fair, by_age): (Vec<_>, Vec<_>) =
            heads.iter().enumerate().partition(|(_, head)| head.job_type.policy.is_fair);
        let read = async |db: &Session| {
            let at_head = |(position, head): &(usize, &TypedHead)| {
                QueuedRow::select(db, first_jobs(db, head, host), *position).limit(wanted(head) as u64)
            };
            let rows: Vec<QueuedRow> = db.fetch_union(by_age.iter().map(at_head)).await?;
            let mut jobs: Vec<QueuedJob> = rows.into_iter().map(QueuedRow::into_job).collect();
            for (position, head) in &fair {
                jobs.extend(jobs_in_turn(db, &head.job_type, *position, wanted(head), host).await?);
            }
            Ok(jobs)
        };
        let mut plan = self.share_slots(heads, self.db.read(read).await?, vacancies, host);
        plan.next_heads.extend(unread.iter().map(|typed| typed.head.clone()));
        Ok(plan)
    }

    fn share_slots(
        &self,
        heads: &[TypedHead],
        jobs: Vec<QueuedJob>,
        vacancies: &Vacancies,
        host: &str,
    ) -> ClaimPlan {
        let plan = ClaimPlan::share_slots(heads, jobs, vacancies.clone(), host);
        let rivals = heads
            .iter()
            .map(|head| &head.job_type)
            .filter(|it| it.policy.is_fair && vacancies.for_type(it) > 0);
        let served = plan.served.iter().map(|(position, priority)| (&*heads[*position].job_type, *priority));
        self.db.turns().note_plan(&Vec::from_iter(rivals.map(|it| &it.name)), &Vec::from_iter(served));
        plan
    }

    /// How many jobs could start at each head, up to `most`.
    pub async fn count_at_heads(&self, heads: &[TypedHead], most: usize, host: &str) -> Result<Vec<usize>> {
        self.db
            .read(async |db| {
                let mut counts = Vec::new();
                for typed in heads {
                    let name = &typed.job_type.name;
                    // A hold may concern only some of a gated head's jobs, and it takes a claim to park those.
                    let startable = match typed.needs_gated_claim() {
                        true => not_set_aside_in(db, name).add(none_is_paused(db, [name.as_str()])),
                        false => may_start(db, name),
                    };
                    let mut parts = vec![typed.head.clone()];
                    if typed.job_type.policy.is_fair {
                        let whole = |stage| Head { rank: Rank::FIRST, job_type: name.clone(), stage };
                        parts = vec![whole(Stage::Ready), whole(Stage::Gated)];
                    }
                    let (limit, mut count) = (most.min(typed.job_type.most_at_once()), 0);
                    for head in parts {
                        let jobs = from_head(db, &head).filter(may_run_on(host)).filter(startable.clone());
                        count += db.column::<JobId, _>(jobs.limit(limit as u64), Column::Id).await?.len();
                    }
                    counts.push(count.min(limit));
                }
                Ok(counts)
            })
            .await
    }
}

/// Reads many heads in one scan, as when many schedules are due at once. `None` if they have too many jobs for that.
async fn all_jobs_at(db: &Session, heads: &[TypedHead], host: &str) -> Result<Option<Vec<QueuedJob>>> {
    let (mut jobs, most) = (Vec::new(), 2 * heads.len());
    for stage in [Stage::Ready, Stage::Gated] {
        let in_this_stage = heads.iter().enumerate().filter(|(_, typed)| typed.head.stage == stage);
        let positions: HashMap<&str, usize> =
            in_this_stage.map(|(position, typed)| (&*typed.head.job_type, position)).collect();
        if positions.is_empty() {
            continue;
        }
        let queued = in_stage(db, stage)
            .filter(db.is_among(Column::JobType, positions.keys().copied()))
            .filter(may_run_on(host));
        let rows: Vec<TypedRow> = db
            .fetch(QueuedRow::select(db, queued, 0).column(Column::JobType).limit(most as u64).as_query())
            .await?;
        if rows.len() == most {
            return Ok(None);
        }
        jobs.extend(rows.into_iter().filter_map(|TypedRow { job_type, row }| {
            Some(QueuedJob { head: *positions.get(&*job_type)?, ..row.into_job() })
        }));
    }
    Ok(Some(jobs))
}

fn first_jobs(
    db: &Session,
    TypedHead { head, job_type, freed_lock }: &TypedHead,
    host: &str,
) -> Select<Jobs> {
    if let Some(lock) = freed_lock {
        return db
            .select(Jobs)
            .filter(Column::Id.into_expr().eq(oldest_at(db, lock.into())))
            .filter(Column::ParkedAt.eq(lock))
            .filter(Column::JobType.eq(&job_type.name))
            .filter(may_run_on(host));
    }
    // Jobs that run one at a time must keep their order, even if this node missed the wake for an earlier one,
    // or has set that one aside.
    let head = if job_type.has_overlap_locks() { &Head { rank: Rank::FIRST, ..head.clone() } } else { head };
    let jobs = match job_type.policy.one_at_a_time && !job_type.has_runtime_schedules() {
        true => from_head(db, head),
        false => from_head(db, head)
            .filter(not_set_aside_in(db, &job_type.name))
            .filter(not_behind_held_gate(db, job_type)),
    };
    jobs.filter(may_run_on(host))
}
