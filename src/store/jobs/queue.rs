//! Puts jobs in the queue, and tells the nodes of them.

use super::rows::{JobRow, insert_jobs, update_jobs};
use crate::domain::ids::JobId;
use crate::domain::job::state::Stage;
use crate::domain::queue::{head::Head, placement::Placement, rank::Rank};
use crate::domain::time::Time;
use crate::store::db::{error::Result, transaction::Tx, values::gate_bytes};
use entity::jobs;
use sea_orm::ActiveValue::Set;

/// One stored job, and where it is to wait.
pub struct Move<'a> {
    pub id: JobId,
    pub to: Placement<'a>,
    /// Other columns to write in the same statement.
    pub also: jobs::ActiveModel,
}

impl<'a> Move<'a> {
    pub fn new(id: JobId, to: Placement<'a>) -> Self {
        Self { id, to, also: Default::default() }
    }

    /// Back to the queue, with the rank that the job had there.
    pub fn back(row: &'a JobRow) -> Self {
        Self::new(row.id, row.placement())
    }
}

pub async fn move_jobs(tx: &Tx, moves: impl IntoIterator<Item = Move<'_>>) -> Result<()> {
    move_announcing(tx, moves, Tx::announce_job).await
}

pub async fn move_announcing(
    tx: &Tx,
    moves: impl IntoIterator<Item = Move<'_>>,
    announce: fn(&Tx, Head),
) -> Result<()> {
    let mut changes = Vec::new();
    for Move { id, to, also } in moves {
        if let Some(head) = to.head(id, tx.now) {
            announce(tx, head);
        }
        changes.push((id, waiting_columns(&to, tx.now, also)));
    }
    update_jobs(tx, changes).await
}

/// Inserts one job for each placement, with the other columns in `rows`.
pub async fn insert_queued(
    tx: &Tx,
    placements: &[Placement<'_>],
    rows: impl Iterator<Item = jobs::ActiveModel>,
) -> Result<Vec<JobId>> {
    let rows = placements.iter().zip(rows).map(|(placement, row)| waiting_columns(placement, tx.now, row));
    let ids = insert_jobs(tx, rows).await?;
    for head in ids.iter().zip(placements).filter_map(|(id, placement)| placement.head(*id, tx.now)) {
        tx.announce_job(head);
    }
    Ok(ids)
}

/// Sends jobs through admission again, as if an application had just inserted them. Each comes with other
/// columns to write.
pub async fn readmit(tx: &Tx, jobs: impl IntoIterator<Item = (&JobRow, jobs::ActiveModel)>) -> Result<()> {
    let mut changes = Vec::new();
    for (row, also) in jobs {
        tx.announce_job(head_to_admit(row.id, &row.job_type));
        let change = jobs::ActiveModel {
            stage: Set(Stage::New),
            status: Set(Stage::New.status()),
            place: Set(0),
            awaited_lock: Set(None),
            parked_at: Set(None),
            ..also
        };
        changes.push((row.id, change));
    }
    update_jobs(tx, changes).await
}

/// Rows that await admission all have the default place, so they stand in the order of their ids.
pub fn head_to_admit(id: JobId, job_type: &str) -> Head {
    Head { rank: Rank { place: 0, id }, job_type: job_type.to_owned(), stage: Stage::New }
}

fn waiting_columns(placement: &Placement, now: Time, others: jobs::ActiveModel) -> jobs::ActiveModel {
    let stage = placement.stage(now);
    let awaits_lock = !matches!(stage, Stage::Delayed | Stage::Behind | Stage::Waiting);
    // A job cannot be late while its flow holds it back. Its step has what it needs for when that is over.
    let others =
        if stage == Stage::Waiting { jobs::ActiveModel { start_by: Set(None), ..others } } else { others };
    jobs::ActiveModel {
        stage: Set(stage),
        status: Set(stage.status()),
        place: Set(placement.place(now)),
        ready_at: Set(Some(placement.ready_at.0)),
        run_at: Set(Some(placement.ready_at.seconds())),
        awaited_lock: Set(placement.lock.as_ref().filter(|_| awaits_lock).map(gate_bytes)),
        parked_at: Set(placement.waits_at(now).map(String::into_bytes)),
        ..others
    }
}
