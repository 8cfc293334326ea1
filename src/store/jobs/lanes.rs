//! Finds the jobs of a fair type whose turn it is. [`crate::domain::queue::fair`] has the model.
//!
//! The index of parked jobs also holds the lanes, each oldest first. A read takes the start of a lane and jumps over the
//! rest, so its cost does not grow with a backlog.

use super::lane_probe::probe_lanes;
use super::queued::QueuedRow;
use super::rows::{in_order, may_run_on, not_set_aside_in};
use crate::domain::ids::JobId;
use crate::domain::job::{job_type::JobType, state::Stage};
use crate::domain::queue::claim_plan::QueuedJob;
use crate::domain::queue::fair::{FairKey, MOST_FAIR_JOBS_AT_ONCE, round_after};
use crate::domain::queue::rank::Rank;
use crate::store::db::dialect::{Dialect, unindexed};
use crate::store::db::{error::Result, session::Session};
use crate::store::gates::held::not_behind_held_gate;
use entity::jobs::{Column, Entity as Jobs, Index};
use sea_orm::sea_query::ExprTrait;
use sea_orm::{ColumnTrait, Condition, QueryFilter, QueryOrder, QuerySelect, QueryTrait, Select};

/// Up to `count` jobs, with ranks that stand for their turns. `head` is as for [`QueuedRow::select`].
pub async fn jobs_in_turn(
    db: &Session,
    job_type: &JobType,
    head: usize,
    count: usize,
    host: &str,
) -> Result<Vec<QueuedJob>> {
    let (name, count) = (&job_type.name, count.min(MOST_FAIR_JOBS_AT_ONCE + 1));
    let passed_over = db.shared.turns().passed_over();
    let may_be_tried = Condition::all()
        .add(may_run_on(host))
        .add(not_set_aside_in(db, name))
        .add(not_behind_held_gate(db, job_type))
        .add_option(
            (!passed_over.is_empty()).then(|| db.dialect.is_among(unindexed(Column::Id), passed_over).not()),
        );
    let page = |jobs: Select<Jobs>| {
        QueuedRow::select(db, jobs.filter(may_be_tried.clone()), head).limit(count as u64)
    };

    // The oldest jobs tell which priorities get slots. Only the last of those can have jobs that are not among them.
    let mut rows: Vec<QueuedRow> = db.fetch(page(in_order(db, Stage::Gated, name)).as_query()).await?;
    let cut_off = rows.get(count - 1).map(|last| last.lane().priority);
    rows.extend(db.fetch(page(in_order(db, Stage::Ready, name)).as_query()).await?);
    rows.sort_unstable_by_key(QueuedRow::rank);
    let oldest: Vec<Rank> = rows.iter().map(QueuedRow::rank).collect();
    if let Some(priority) = cut_off {
        rows.retain(|row| row.lane().priority != priority || row.lane().key == FairKey::NONE);
        rows.extend(match db.dialect {
            Dialect::Postgres => probe_lanes(db, name, priority, count, head, &may_be_tried).await?,
            _ => starts_of_lanes(db, name, priority, count, page).await?,
        });
    }

    let turns = db.shared.turns();
    let with_turn = |(turn, row): (usize, QueuedRow)| {
        let priority = row.lane().priority;
        let oldest = oldest.iter().find(|rank| rank.priority() == priority).copied().unwrap_or(row.rank());
        let place = turns.place_when_giving_way(name, priority).unwrap_or(oldest.place);
        QueuedJob { rank: Rank { place, id: JobId(turn as i64) }, ..row.into_job() }
    };
    Ok(turns.deal(name, rows, QueuedRow::lane).into_iter().take(count).enumerate().map(with_turn).collect())
}

/// The first jobs of the next `count` lanes, or of all if there are fewer. `page` reads up to `count` rows.
async fn starts_of_lanes(
    db: &Session,
    job_type: &str,
    priority: i64,
    count: usize,
    page: impl Fn(Select<Jobs>) -> Select<Jobs>,
) -> Result<Vec<QueuedRow>> {
    let lane = |key: FairKey| key.lane(job_type, priority).into_bytes();
    let (mut rows, mut lanes) = (Vec::new(), 0);
    let last_started = db.shared.turns().last_started(job_type, priority);
    for mut keys in round_after(last_started) {
        while lanes < count && !keys.is_empty() {
            let in_lanes = db
                .select_via(Jobs, Index::ByParkedAt)
                .filter(Column::ParkedAt.gt(lane(keys.start)))
                .filter(Column::ParkedAt.lte(lane(keys.end)))
                .order_by_asc(Column::ParkedAt)
                .order_by_asc(Column::Place)
                .order_by_asc(Column::Id);
            let mut found: Vec<QueuedRow> = db.fetch(page(in_lanes).as_query()).await?;
            keys.start = match (found.first(), found.get(count - 1)) {
                // The last lane of a full page may be cut short, so the next page begins with it.
                (Some(first), Some(last)) if first.lane() != last.lane() => {
                    let cut_short = last.lane();
                    found.retain(|row| row.lane() != cut_short);
                    FairKey(cut_short.key.0 - 1)
                }
                (_, Some(last)) => last.lane().key,
                (_, None) => keys.end,
            };
            lanes += found.chunk_by(|a, b| a.lane() == b.lane()).count();
            rows.extend(found);
        }
    }
    Ok(rows)
}
