//! Keeps a request from overtaking rows that were inserted by SQL before it, and that no node has admitted yet.
//! Otherwise an older edit could replace a newer one, or an ordered job start too early.

use super::admit::admit;
use super::inserted::{oldest_inserted, read_inserted};
use super::rows::in_stage;
use crate::domain::job::{job_type::JobType, new_job::NewJob, state::Stage};
use crate::domain::{ids::JobId, queue::line::Line, uptime::Uptime};
use crate::store::db::error::{Result, StoreError};
use crate::store::db::session::Session;
use crate::store::parts::OpsStore;
use entity::Text;
use entity::jobs::Column;
use migration::FORMAT_WITH_TENANTS;
use sea_orm::{ColumnTrait, FromQueryResult, QueryFilter, QueryOrder, QuerySelect};
use std::{collections::HashSet, sync::Arc, time::Duration};

/// For how long a request waits while none of those rows is admitted. It outlasts the transaction of a frozen node.
const PATIENCE: Duration = Duration::from_secs(4);
const WAIT_FOR_OTHER_NODE: Duration = Duration::from_millis(5);

#[derive(FromQueryResult)]
struct NewestRow {
    #[sea_orm(from_alias = "type")]
    job_type: Text,
    id: JobId,
}

/// The earlier rows that are still not admitted.
struct Left {
    oldest: Option<JobId>,
    /// `None` if they are too many to read.
    lines: Option<HashSet<Line>>,
}

impl OpsStore {
    /// Admits the inserted rows of `types`. It leaves some only if `must_follow` says that their lines do not matter.
    pub async fn admit_earlier_rows(
        &self,
        types: &[Arc<JobType>],
        must_follow: impl Fn(&HashSet<Line>) -> bool,
    ) -> Result<()> {
        if types.is_empty() {
            return Ok(());
        }
        let newest = self.db.read(async |db| newest_rows(db, types).await).await?;
        let Some(last) = newest.iter().map(|row| row.id).max() else { return Ok(()) };
        let mut types = types.to_vec();
        types.retain(|job_type| newest.iter().any(|row| *row.job_type == job_type.name));
        let (mut give_up, mut oldest_before) = (Uptime::now() + PATIENCE, None);
        loop {
            let admitted = match admit(&self.db, &types).await {
                Err(error) if error.concerns_rows() => 0,
                admitted => admitted?,
            };
            let Left { oldest, lines } = self.db.read(async |db| left_up_to(db, &types, last).await).await?;
            let Some(oldest) = oldest.filter(|_| lines.is_none_or(|lines| must_follow(&lines))) else {
                return Ok(());
            };
            if oldest_before.replace(oldest) != Some(oldest) {
                give_up = Uptime::now() + PATIENCE;
            } else if give_up.has_passed() {
                return Err(StoreError::EarlierRowWaits(oldest));
            }
            if admitted == 0 {
                tokio::time::sleep(WAIT_FOR_OTHER_NODE).await;
            }
        }
    }
}

async fn newest_rows(db: &Session, types: &[Arc<JobType>]) -> Result<Vec<NewestRow>> {
    let newest_of = |job_type: &Arc<JobType>| {
        in_stage(db, Stage::New)
            .filter(Column::JobType.eq(&job_type.name))
            .columns([Column::JobType, Column::Id])
            .order_by_desc(Column::Place)
            .order_by_desc(Column::Id)
            .limit(1)
    };
    db.fetch_union(types.iter().filter(|_| db.has_format(FORMAT_WITH_TENANTS)).map(newest_of)).await
}

async fn left_up_to(db: &Session, types: &[Arc<JobType>], last: JobId) -> Result<Left> {
    let (mut ids, may_be_more) = oldest_inserted(db, types).await?;
    let oldest = ids.first().copied().filter(|id| *id <= last);
    if may_be_more && ids.last() < Some(&last) {
        return Ok(Left { oldest, lines: None });
    }
    ids.retain(|id| *id <= last);
    let jobs = read_inserted(db, &ids, types).await?;
    Ok(Left {
        oldest,
        lines: Some(jobs.iter().flat_map(|(_, job)| job.iter().flat_map(NewJob::lines)).collect()),
    })
}
