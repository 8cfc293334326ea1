//! Moves jobs towards the queue: rows that applications inserted, and jobs that have become due.

use super::enqueue::{Twin, admitted};
use super::finish::Verdict;
use super::rows::{Bulk, JobRow, Waiting, stage_of};
use super::session::{Tx, row};
use super::{Result, Store, sql::sql};
use crate::domain::admission::{NewJob, Request, When};
use crate::domain::frontier::{Head, Rank};
use crate::domain::job_type::{JobType, JobTypes, OnLocked};
use crate::domain::payload::{MAX_BYTES, Payload};
use crate::domain::state::{Reason, Stage};
use crate::domain::{ids::JobId, time::Time};
use std::{collections::HashMap, sync::Arc};

const BATCH: usize = 512;
const BATCH_BYTES: usize = 8 * MAX_BYTES;

impl Store {
    /// Admits the oldest inserted rows of the types in `heads`, and returns how many.
    pub async fn admit(&self, heads: &[Head], types: &JobTypes) -> Result<usize> {
        self.write(async |tx| {
            // Read without locks: an application's open transaction must not be waited for.
            let mut found: Vec<(i64, Option<i64>)> = Vec::new();
            for head in heads {
                let query = "SELECT id, CAST(octet_length(payload) AS $integer) FROM @jobs[by_stage]
                    WHERE stage = 0 AND type = ? ORDER BY place, id LIMIT ?";
                found.extend(tx.all::<(i64, Option<i64>)>(sql!(query, head.job_type.as_str(), BATCH)).await?);
            }
            found.sort_unstable();
            let mut bytes = 0;
            let batch = found.iter().take(BATCH).take_while(|(_, size)| {
                bytes += (size.unwrap_or(0) as usize).min(2 * MAX_BYTES);
                bytes <= BATCH_BYTES
            });
            let mut rows = tx.lock_idle_jobs(batch.map(|(id, _)| JobId(*id)), Bulk::Neither).await?;
            rows.retain(|row| stage_of(row) == Stage::New && types.contains_key(&row.job_type.0));
            if !rows.is_empty() && (found.len() >= BATCH || bytes > BATCH_BYTES) {
                heads.iter().for_each(|head| tx.offer(&head.job_type, Stage::New, head.rank));
            }
            tx.admit(&rows, types).await?;
            Ok(rows.len())
        })
        .await
    }

    /// Queues delayed jobs of one type whose time has come. Returns the head of those that remain.
    pub async fn promote(&self, head: &Head, job_type: &JobType) -> Result<Option<Head>> {
        self.write(async |tx| {
            let query = "SELECT place, id FROM @jobs[by_stage] WHERE stage = 1 AND type = ? AND ? ORDER BY place, id LIMIT ?";
            let found: Vec<(i64, i64)> =
                tx.all(sql!(query, head.job_type.as_str(), tx.dialect.starting_at(head.rank), BATCH + 1)).await?;
            let due = found.iter().take(BATCH).take_while(|(place, _)| *place <= tx.now.0).count();
            let mut rows = tx.lock_idle_jobs(found[..due].iter().map(|(_, id)| JobId(*id)), Bulk::Neither).await?;
            rows.retain(|row| stage_of(row) == Stage::Delayed);
            let waiting = |row| {
                let waiting = Waiting::of(row);
                let parked_at = waiting.lock.clone().filter(|_| job_type.on_locked == OnLocked::Wait);
                Waiting { parked_at, ..waiting }
            };
            let mut places: Vec<Waiting> = rows.iter().map(waiting).collect();
            tx.park_crowds(&mut places);
            let moves = rows.iter().zip(&places).map(|(row, place)| (JobId(row.id), tx.queued(JobId(row.id), place)));
            tx.update_jobs(moves.collect()).await?;
            Ok(found.get(due).map(|&(place, id)| Head { rank: Rank { place, id: JobId(id) }, ..head.clone() }))
        })
        .await
    }
}

impl Tx<'_> {
    async fn admit(&self, rows: &[JobRow], types: &JobTypes) -> Result<()> {
        let mut payloads = self.payloads(rows).await?;
        let (mut verdicts, mut changes) = (Vec::new(), Vec::new());
        let (mut first_rows, mut first_jobs) = (Vec::new(), Vec::new());
        for (row, job_type) in rows.iter().filter_map(|row| Some((row, types.get(&row.job_type.0)?))) {
            let id = JobId(row.id);
            match new_job(row, job_type, payloads.remove(&row.id)) {
                Err(problem) => {
                    verdicts.push(Verdict::new(row, Stage::Failed, Some(Reason::Invalid), problem))
                }
                // Admitted before its type had these keys.
                Ok(job) if row.ready_at.is_some() => {
                    let place = self.queued(id, &Waiting { lock: job.lock.clone(), ..Waiting::of(row) });
                    changes.push((
                        id,
                        [row![lock_key: job.lock.as_ref(), limit_key: job.limit.as_ref()], place].concat(),
                    ));
                }
                Ok(job) => {
                    first_rows.push(row);
                    first_jobs.push(job);
                }
            }
        }
        let (mut fresh_rows, mut fresh_jobs) = (Vec::new(), Vec::new());
        for ((row, job), twin) in first_rows.iter().zip(&first_jobs).zip(self.twins(&first_jobs).await?) {
            let twin = match twin {
                Some(Twin::Stored(id)) => id,
                Some(Twin::Earlier(at)) => JobId(first_rows[at].id),
                None => {
                    fresh_rows.push(row);
                    fresh_jobs.push(job);
                    continue;
                }
            };
            let detail = format!("job {twin} has the same unique or idempotency key");
            verdicts.push(Verdict::new(row, Stage::Skipped, Some(Reason::Duplicate), detail));
        }
        for ((row, job), place) in fresh_rows.iter().zip(&fresh_jobs).zip(self.places(&fresh_jobs)) {
            let (id, created) = (JobId(row.id), row![created_at: row.created_at.unwrap_or(self.now.0)]);
            changes.push((id, [created, admitted(job, self.now), self.queued(id, &place)].concat()));
        }
        self.update_jobs(changes).await?;
        self.end_pending(verdicts).await
    }

    /// As bytes, which may not be UTF-8, and cut where they are surely too long.
    async fn payloads(&self, rows: &[JobRow]) -> Result<HashMap<i64, Vec<u8>>> {
        let query = "SELECT id, substr($payload_bytes, 1, 2097152) FROM @jobs[id] WHERE id IN ? AND payload IS NOT NULL";
        let payloads =
            self.in_chunks(rows.iter().map(|row| row.id), async |ids| self.all(sql!(query, ids)).await);
        Ok(payloads
            .await?
            .into_iter()
            .map(|(id, bytes): (i64, Option<Vec<u8>>)| (id, bytes.unwrap_or_default()))
            .collect())
    }
}

fn new_job(row: &JobRow, job_type: &Arc<JobType>, payload: Option<Vec<u8>>) -> Result<NewJob, String> {
    let payload = match payload {
        Some(bytes) if bytes.len() > MAX_BYTES => Err(Payload::TOO_LARGE.to_owned()),
        Some(bytes) => Payload::parse(&bytes),
        None => Ok(Payload::none()),
    };
    let request = Request {
        payload: payload?,
        when: row.run_at.filter(|at| *at != 0).map_or(When::NOW, |at| When::At(Time::from_seconds(at))),
        priority: row.priority,
        idempotency_key: row.idempotency_key.as_ref().map(|key| key.0.clone()),
    };
    NewJob::admit(job_type, request)
}
