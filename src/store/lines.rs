//! Whose turn it is at a lock that is free.

use super::Result;
use super::gates::{Gates, is_held};
use super::rows::JobRow;
use super::session::Tx;
use super::sql::{list, sql};
use crate::domain::{gate::GateName, ids::JobId, time::Time};
use entity::Text;
use std::time::Duration;

/// A lock whose waiting jobs can all not start is left alone this long, unless a resume or a new node revives it.
pub const DORMANT_FOR: Duration = Duration::from_secs(60);

impl Tx<'_> {
    /// The oldest due job that wants a lock key. One that nobody could start now does not hold up the line.
    /// `served` is a type that is known to have a node.
    pub(super) async fn first_in_line(&self, lock: &GateName, served: &str) -> Result<Option<JobId>> {
        let mut passed_over = vec![String::new()];
        loop {
            let query = "SELECT id, type, host FROM @jobs[by_line] WHERE line = ?
                AND NOT (CONCAT(type, '/', COALESCE(host, '')) IN ?) ORDER BY ready_at, id LIMIT 1";
            let first: Option<(i64, Text, Option<String>)> =
                self.all(sql!(query, lock, list(passed_over.clone()))).await?.pop();
            let Some((id, Text(job_type), host)) = first else { return Ok(None) };
            if (job_type == served && host.is_none()) || self.can_start(&job_type, host.as_deref()).await? {
                return Ok(Some(JobId(id)));
            }
            passed_over.push(format!("{job_type}/{}", host.unwrap_or_default()));
        }
    }

    async fn can_start(&self, job_type: &str, host: Option<&str>) -> Result<bool> {
        let reading = async || Result::<_>::Ok((self.cluster().await?, self.paused().await?));
        let (cluster, paused) = self.cluster_and_paused.get_or_try_init(reading).await?;
        Ok(!paused.contains(job_type) && cluster.runs(job_type, host))
    }

    /// Whether a job that ranks before `row` waits for the same overlap lock, or is on its way there.
    pub(super) async fn is_outranked(&self, row: &JobRow, lock: &GateName, host: &str) -> Result<bool> {
        let queued = |stage: i64| {
            sql!(
                "@jobs[by_stage] WHERE stage = ? AND type = ? AND (host IS NULL OR host = ?)",
                stage,
                row.job_type.0.as_str(),
                host
            )
        };
        for source in [sql!("@jobs[by_gate] WHERE gate = ?", lock), queued(2), queued(3)] {
            let first: Option<(i64, i64)> =
                self.all(sql!("SELECT place, id FROM ? ORDER BY place, id LIMIT 1", source)).await?.pop();
            if first.is_some_and(|first| first < (row.place, row.id)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Keeps the expired locks of jobs that the Reaper has yet to requeue, so that those do not lose their turn.
    pub(super) async fn await_recovery(&self, gates: &mut Gates, now: Time) -> Result<()> {
        let expired = gates.values().filter(|gate| !is_held(gate, now)).filter_map(|gate| gate.token);
        let query = "SELECT token FROM @jobs[by_stage] WHERE stage = 5 AND token IN ?";
        let running: Vec<Option<i64>> =
            self.in_chunks(expired, async |it| self.all(sql!(query, it)).await).await?;
        gates
            .values_mut()
            .filter(|gate| running.contains(&gate.token))
            .for_each(|gate| gate.expires_at = now.0 + 250);
        Ok(())
    }

    /// After a change in which types can start.
    pub(super) async fn revive_lines(&self) -> Result<()> {
        let query =
            "SELECT name FROM @cron_locks[by_wake] WHERE wake_at > ? AND token IS NULL AND starts IS NULL";
        let names: Vec<Vec<u8>> = self.all(sql!(query, self.now)).await?;
        let names = names.iter().map(|name| GateName::from_bytes(name));
        self.crowded.borrow_mut().extend(names.filter(|name| name.lock_key().is_some()));
        Ok(())
    }
}
