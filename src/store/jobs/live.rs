//! What passes between a running attempt and its row: output and progress one way, and cancels the other.

use crate::domain::ids::{JobId, Token};
use crate::domain::job::{output::Output, reply::Progress};
use crate::store::db::error::Result;
use crate::store::parts::WorkerStore;
use entity::Flag;
use entity::jobs::{self, Column, Entity as Jobs};
use sea_orm::{ActiveValue::Set, ColumnTrait, DerivePartialModel, QueryFilter};

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct Cancelled {
    token: Token,
}

impl WorkerStore {
    /// Does nothing if the token is no longer on the job.
    pub async fn save_live(
        &self,
        id: JobId,
        token: Token,
        output: &Output,
        progress: &Progress,
    ) -> Result<()> {
        self.db
            .impatient()
            .write_each(async |db| {
                let columns = jobs::ActiveModel {
                    output: Set(Some(output.kept().to_vec())),
                    output_bytes: Set(output.total() as i64),
                    progress: Set(progress.stored()),
                    ..Default::default()
                };
                let update =
                    db.update(Jobs).set(columns).filter(Column::Id.eq(id)).filter(Column::Token.eq(token));
                db.run(update).await.map(drop)
            })
            .await
    }

    /// The tokens of those of these running jobs that an operator has cancelled.
    pub async fn cancelled(&self, ids: &[JobId]) -> Result<Vec<Token>> {
        self.db
            .read(async |db| {
                let query = db
                    .select_via_primary_key(Jobs)
                    .filter(Column::CancelRequested.eq(Flag::Yes))
                    .filter(Column::Token.is_not_null());
                let rows: Vec<Cancelled> = db.rows_among(query, Column::Id, ids.iter().copied()).await?;
                Ok(rows.into_iter().map(|row| row.token).collect())
            })
            .await
    }
}
