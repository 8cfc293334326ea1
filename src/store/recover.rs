//! Ends what dead nodes left running, and jobs that missed their deadline.

use super::finish::{Conclusion, Verdict};
use super::rows::{Bulk, JobRow};
use super::session::Tx;
use super::{Result, Store, sql::sql};
use crate::domain::ids::NodeId;
use crate::domain::{attempt::Ending, job_type::Policy, time::Time};

const BATCH: usize = 256;

const EXPIRED: &str = "FROM @jobs[by_stage] WHERE stage = 5 AND locked_until * 1000 <= $now";
const TOO_LATE: &str = "FROM @jobs[by_start] WHERE start_by < $now AND attempts = 0";

/// What the Reaper has to do.
pub struct Chores {
    pub now: Time,
    pub has_expired_leases: bool,
    pub has_late_jobs: bool,
}

impl Store {
    pub async fn chores(&self) -> Result<Chores> {
        let query = format!("SELECT $now, (SELECT id {EXPIRED} LIMIT 1), (SELECT id {TOO_LATE} LIMIT 1)");
        let (now, expired, late): (i64, Option<i64>, Option<i64>) =
            self.read(async |db| db.one(sql!(query.clone())).await).await?;
        Ok(Chores { now: Time(now), has_expired_leases: expired.is_some(), has_late_jobs: late.is_some() })
    }

    /// Ends a batch of attempts whose lease ran out, and returns how many.
    pub async fn recover_expired(&self) -> Result<usize> {
        self.write(async |tx| {
            let ids = tx.ids(sql!(format!("SELECT id {EXPIRED} LIMIT ?"), BATCH)).await?;
            let mut rows = tx.lock_idle_jobs(ids, Bulk::Neither).await?;
            rows.retain(|row| row.locked_until.is_some_and(|until| Time::from_seconds(until) <= tx.now));
            tx.lose(rows, "the node's lease ran out").await
        })
        .await
    }

    /// Ends a batch of jobs that did not start within `start_within`, and returns how many.
    pub async fn skip_late_jobs(&self) -> Result<usize> {
        self.write(async |tx| {
            let ids = tx.ids(sql!(format!("SELECT id {TOO_LATE} LIMIT ?"), BATCH)).await?;
            let mut rows = tx.lock_idle_jobs(ids, Bulk::Neither).await?;
            rows.retain(|row| row.attempts == 0 && row.start_by.is_some());
            tx.end_pending(rows.iter().map(Verdict::too_late).collect()).await?;
            Ok(rows.len())
        })
        .await
    }

    /// Ends the leases of a node at once, and strikes it from the register. Its processes must all be dead.
    pub async fn recover_node(&self, node: NodeId) -> Result<usize> {
        self.write(async |tx| {
            let ids =
                tx.ids(sql!("SELECT id FROM @jobs[by_stage] WHERE stage = 5 AND node_id = ?", node)).await?;
            let mut rows = tx.lock_jobs(ids).await?;
            rows.retain(|row| row.node_id == Some(node.0));
            let recovered = tx.lose(rows, "the node's process died").await?;
            let query = "SELECT token FROM @cron_locks[by_token] WHERE token IS NOT NULL AND node_id = ?";
            tx.release(tx.all(sql!(query, node)).await?.into_iter().collect(), Vec::new()).await?;
            tx.run(sql!("DELETE FROM @cron_nodes WHERE id = ?", node)).await?;
            Ok(recovered)
        })
        .await
    }
}

impl Tx<'_> {
    async fn lose(&self, rows: Vec<JobRow>, why: &str) -> Result<usize> {
        let policies = self.policies(rows.iter().map(|row| &*row.job_type.0)).await?;
        let (ending, fallback, count) = (Ending::lost(why), Policy::default(), rows.len());
        let conclusions = rows.into_iter().map(|row| {
            let policy = policies.get(&row.job_type.0).unwrap_or(&fallback);
            Conclusion { row, ending: &ending, policy, at: self.now }
        });
        self.conclude(conclusions.collect()).await?;
        Ok(count)
    }
}
