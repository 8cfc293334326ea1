//! Retries and cancels jobs for an operator.

use super::finish::{Verdict, no_result};
use super::rows::{NO_NUMBER, NO_TEXT, Waiting, stage_of};
use super::session::{Tx, row};
use super::sql::{list, sql};
use super::{Result, Store};
use crate::domain::ids::JobId;
use crate::domain::state::{Stage, State};
use serde::Serialize;
use std::collections::HashMap;

#[derive(Debug, Default)]
pub struct Changed {
    pub done: Vec<JobId>,
    pub refused: Vec<Refusal>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Refusal {
    pub id: JobId,
    pub detail: String,
}

impl Changed {
    fn refuse(&mut self, id: JobId, detail: String) {
        self.refused.push(Refusal { id, detail });
    }
}

impl Store {
    /// Queues ended jobs again, each with `max_attempts` more starts. Ids that do not exist are left out.
    pub async fn retry(&self, ids: &[JobId], dry_run: bool) -> Result<Changed> {
        self.write(async |tx| {
            let rows = tx.lock_jobs(ids.iter().copied()).await?;
            let owners = tx.unique_owners(rows.iter().filter_map(|row| row.unique_key.as_deref())).await?;
            let mut owners: HashMap<Vec<u8>, i64> = owners.into_iter().collect();
            let (mut changed, mut changes) = (Changed::default(), Vec::new());
            for row in &rows {
                let (id, state) = (JobId(row.id), stage_of(row).state());
                if !state.is_final() {
                    changed.refuse(id, format!("job {id} is still {state}"));
                } else if let Some(owner) = row.unique_key.as_ref().and_then(|key| owners.get(key)) {
                    changed.refuse(
                        id,
                        format!("job {id} cannot be retried while job {owner} has its unique key"),
                    );
                } else if row.tick.is_some() && row.ready_at.is_none() {
                    changed.refuse(
                        id,
                        format!("job {id} only records ticks that did not run; enqueue its type instead"),
                    );
                } else {
                    owners.extend(row.unique_key.clone().map(|key| (key, row.id)));
                    let place = match row.ready_at {
                        Some(_) => tx.queued(id, &Waiting { ready_at: tx.now, ..Waiting::of(row) }),
                        None => tx.unadmitted(row),
                    };
                    let afresh = row![
                        attempts_forgiven: row.attempts, cancel_requested: false, finished_at: NO_NUMBER,
                        reason: NO_TEXT, detail: NO_TEXT, unique_slot: row.unique_key.as_deref(),
                    ];
                    changes.push((id, [place, afresh, no_result()].concat()));
                    changed.done.push(id);
                }
            }
            if !dry_run {
                tx.move_successes_to_history(&changed.done).await?;
                tx.update_jobs(changes).await?;
            }
            Ok(changed)
        })
        .await
    }

    /// Ends pending jobs, and asks the nodes of running ones to stop them. Ids that do not exist are left out.
    pub async fn cancel(&self, ids: &[JobId], dry_run: bool) -> Result<Changed> {
        self.write(async |tx| {
            let rows = tx.lock_jobs(ids.iter().copied()).await?;
            let (mut changed, mut verdicts, mut requests) = (Changed::default(), Vec::new(), Vec::new());
            for row in &rows {
                let id = JobId(row.id);
                match stage_of(row).state() {
                    State::Pending => {
                        verdicts.push(Verdict::new(
                            row,
                            Stage::Cancelled,
                            None,
                            "cancelled while it waited".to_owned(),
                        ));
                    }
                    State::Running => requests.push((id, row![cancel_requested: true])),
                    state => {
                        changed.refuse(id, format!("job {id} has already ended as {state}"));
                        continue;
                    }
                }
                changed.done.push(id);
            }
            if !dry_run {
                tx.update_jobs(requests).await?;
                tx.end_pending(verdicts).await?;
            }
            Ok(changed)
        })
        .await
    }
}

impl Tx<'_> {
    /// A success lives on the job's own row, where the next attempt would overwrite it.
    async fn move_successes_to_history(&self, ids: &[JobId]) -> Result<()> {
        let query = "INSERT INTO @job_attempts
            (job_id, attempt, node, started_at, finished_at, outcome, exit_code, http_status, output, output_bytes)
            SELECT id, attempts, node, started_at, finished_at, 'succeeded', exit_code, http_status, output, output_bytes
            FROM @jobs[id] WHERE id IN ? AND status = 2";
        for ids in ids.chunks(1024) {
            self.run(sql!(query, list(ids.iter().copied()))).await?;
        }
        Ok(())
    }
}
