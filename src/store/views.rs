//! Jobs as users see them, with the reason why each waits.

use super::rows::{Bulk, JobRow, stage_of};
use super::session::Session;
use super::sql::{Sql, list, sql};
use super::{Result, Store};
use crate::domain::gate::GateName;
use crate::domain::job::{Attempt, Filter, Job};
use crate::domain::state::{Outcome, Reason, Stage, State};
use crate::domain::{ids::JobId, output::Output, payload::Payload, time::Time};
use entity::{attempts, cron_locks};
use std::collections::{BTreeSet, HashMap};

/// With no more matches than this, the index of stages finds them faster than a walk down the ids.
const FEW: usize = 5000;

/// How much of the payloads a list holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Payloads {
    /// Enough of each to recognise it.
    Start,
    Whole,
    /// Whole, and the list ends once they add up to this many bytes.
    UpTo(i64),
}

impl Store {
    /// Newest first.
    pub async fn list(&self, filter: &Filter, limit: usize, payloads: Payloads) -> Result<Vec<Job>> {
        self.read(async |db| {
            let mut ids = db.matching(filter, limit).await?;
            if let Payloads::UpTo(mut room) = payloads {
                let query = "SELECT id, CAST(COALESCE(octet_length(payload), 0) AS $integer) FROM @jobs[id] WHERE id IN ?";
                let sizes = db.in_chunks(ids.iter().copied(), async |ids| db.all(sql!(query, ids)).await).await?;
                let sizes: HashMap<i64, i64> = sizes.into_iter().collect();
                ids.retain(|id| {
                    let fits = room > 0;
                    room -= sizes.get(&id.0).unwrap_or(&0);
                    fits
                });
            }
            let mut rows = db.jobs(ids, if payloads == Payloads::Start { Bulk::PayloadStart } else { Bulk::Payload }).await?;
            rows.reverse();
            db.explained(&rows).await
        })
        .await
    }

    /// Newest first.
    pub async fn matching(&self, filter: &Filter, limit: usize) -> Result<Vec<JobId>> {
        self.read(async |db| db.matching(filter, limit).await).await
    }

    pub async fn count(&self, filter: &Filter) -> Result<i64> {
        self.read(async |db| {
            db.one(sql!("SELECT COUNT(*) FROM @jobs WHERE ?", conditions(filter, "stage"))).await
        })
        .await
    }

    pub async fn job(&self, id: JobId) -> Result<Option<Job>> {
        self.read(async |db| db.job_with_history(id).await).await
    }
}

/// `stage` is that column, or an expression of it that no index serves.
fn conditions(filter: &Filter, stage: &str) -> Sql {
    let stages: Vec<Stage> =
        filter.state.map_or_else(|| Stage::ALL.to_vec(), |state| state.stages().collect());
    let conditions = [
        Some(sql!(format!("{stage} IN ?"), list(stages))),
        filter.job_type.as_deref().map(|name| sql!("type = ?", name)),
        filter.since.map(|since| sql!("COALESCE(created_at, $now) >= ?", since)),
        filter.before.map(|before| sql!("id < ?", before)),
    ];
    Sql::join(conditions.into_iter().flatten(), " AND ")
}

impl Session<'_> {
    async fn matching(&self, filter: &Filter, limit: usize) -> Result<Vec<JobId>> {
        if filter.job_type.is_some() || filter.state.is_some() {
            let indexed = Filter { since: None, before: None, ..filter.clone() };
            let query = "SELECT id FROM @jobs[by_stage] WHERE ? LIMIT ?";
            let ids = self.ids(sql!(query, conditions(&indexed, "stage"), FEW + 1)).await?;
            if ids.len() <= FEW {
                let query = "SELECT id FROM @jobs[id] WHERE id IN ? AND ?";
                let narrowed = async |ids| self.ids(sql!(query, ids, conditions(filter, "stage + 0"))).await;
                let mut ids = if filter.since.is_some() { self.in_chunks(ids, narrowed).await? } else { ids };
                ids.retain(|id| filter.before.is_none_or(|before| *id < before));
                ids.sort_unstable_by(|a, b| b.cmp(a));
                ids.truncate(limit);
                return Ok(ids);
            }
        }
        self.ids(sql!(
            "SELECT id FROM @jobs[id] WHERE ? ORDER BY id DESC LIMIT ?",
            conditions(filter, "stage + 0"),
            limit
        ))
        .await
    }

    pub(super) async fn job_with_history(&self, id: JobId) -> Result<Option<Job>> {
        let rows = self.jobs([id], Bulk::PayloadAndOutput).await?;
        let (Some(row), Some(job)) = (rows.first(), self.explained(&rows).await?.pop()) else {
            return Ok(None);
        };
        // An attempt may have ended since the row was read; the row's view of it is the one that fits.
        let is_on_row = matches!(job.state, State::Running | State::Succeeded);
        let query = "SELECT * FROM @job_attempts WHERE job_id = ? AND attempt <= ? ORDER BY attempt";
        let ended: Vec<attempts::Model> =
            self.models(sql!(query, id, row.attempts - i64::from(is_on_row))).await?;
        let history = ended.into_iter().map(ended_attempt).chain(is_on_row.then(|| latest_attempt(row)));
        Ok(Some(Job { history: Some(history.collect()), ..job }))
    }

    async fn explained(&self, rows: &[JobRow]) -> Result<Vec<Job>> {
        let mut jobs: Vec<Job> = rows.iter().map(job_of).collect();
        if jobs.iter().all(|job| job.state != State::Pending) {
            return Ok(jobs);
        }
        let (now, cluster, paused) = (self.clock().await?, self.cluster().await?, self.paused().await?);
        let names: BTreeSet<&[u8]> = rows.iter().filter_map(|row| row.gate.as_deref()).collect();
        let query = "SELECT * FROM @cron_locks[name] WHERE name IN ?";
        let gates: Vec<cron_locks::Model> =
            self.in_chunks(names, async |it| self.models(sql!(query, it)).await).await?;
        for (job, row) in jobs.iter_mut().zip(rows).filter(|(job, _)| job.state == State::Pending) {
            job.created_at = row.created_at.map_or(now, Time);
            job.run_at = row.ready_at.map(Time).or(row.run_at.map(Time::from_seconds)).unwrap_or(now);
            let name = &job.job_type;
            (job.reason, job.detail) = if paused.contains(name) {
                (Some(Reason::Paused), Some(format!("{name} is paused")))
            } else if job.run_at > now {
                let retry = format!(
                    "attempt {} did not succeed; the next starts {}",
                    row.attempts,
                    job.run_at.relative_to(now)
                );
                (None, (row.attempts > row.attempts_forgiven).then_some(retry))
            } else if !cluster.runs(name, row.host.as_deref()) {
                let on = row.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
                (Some(Reason::NoNode), Some(format!("no live node{on} runs {name}")))
            } else if let Some(gate) = gates.iter().find(|gate| Some(&gate.name) == row.gate.as_ref()) {
                let name = GateName::from_bytes(&gate.name);
                let detail = match gate.holder.as_ref().filter(|_| super::gates::is_held(gate, now)) {
                    Some(holder) => format!("it waits for {name}, held by {holder}"),
                    None if name.is_lock() => {
                        format!("it waits for {name}, behind an older job or a holder in Redis")
                    }
                    None if gate.starts.is_some() => {
                        format!("it waits for room under {name} (rate_limit or max_running)")
                    }
                    None => format!("it waits for room under {name} (max_running)"),
                };
                (Some(name.reason()), Some(detail))
            } else {
                (None, None)
            };
        }
        Ok(jobs)
    }
}

pub fn output_of(row: &JobRow) -> Output {
    Output::from_parts(row.output.clone().unwrap_or_default(), row.output_bytes as u64)
}

fn job_of(row: &JobRow) -> Job {
    let created_at = Time(row.created_at.unwrap_or(0));
    Job {
        id: JobId(row.id),
        job_type: row.job_type.0.clone(),
        state: stage_of(row).state(),
        payload: Payload::lenient(row.payload.as_ref().map(|text| text.0.clone())),
        priority: row.priority.unwrap_or(0),
        attempts: row.attempts,
        tick: row.tick.map(Time),
        ticks: row.ticks,
        host: row.host.clone(),
        run_at: row.ready_at.or(row.tick).map_or(created_at, Time),
        created_at,
        finished_at: row.finished_at.map(Time),
        reason: row.reason.as_ref().and_then(|reason| reason.parse().ok()),
        detail: row.detail.clone(),
        history: None,
    }
}

fn latest_attempt(row: &JobRow) -> Attempt {
    Attempt {
        attempt: row.attempts,
        node: row.node.clone(),
        started_at: row.started_at.map(Time),
        finished_at: row.finished_at.map(Time),
        outcome: row.finished_at.map(|_| Outcome::Succeeded),
        exit_code: row.exit_code,
        http_status: row.http_status,
        error: None,
        output: output_of(row),
    }
}

fn ended_attempt(row: attempts::Model) -> Attempt {
    Attempt {
        attempt: row.attempt,
        node: row.node,
        started_at: row.started_at.map(Time),
        finished_at: row.finished_at.map(Time),
        outcome: row.outcome.and_then(|outcome| outcome.parse().ok()),
        exit_code: row.exit_code,
        http_status: row.http_status,
        error: row.error,
        output: Output::from_parts(row.output.unwrap_or_default(), row.output_bytes as u64),
    }
}
