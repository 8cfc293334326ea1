//! The busy path: saves results and claims jobs that have no gate, in one commit.

use super::rows::{Waiting, without_lease};
use super::session::{Row, Session, Tx, assignments, chunks, row};
use super::sql::{Param, Sql, list, sql};
use super::{Result, Store, dialect::Dialect};
use crate::domain::attempt::{Claimed, Report};
use crate::domain::cluster::Identity;
use crate::domain::frontier::{Head, Rank};
use crate::domain::ids::{ClaimId, Fence, JobId, Token};
use crate::domain::time::{Time, millis};
use crate::domain::{job_type::JobType, state::Stage};
use entity::Text;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub struct Claimer<'a> {
    pub node: &'a Identity,
    pub claim: ClaimId,
}

/// Up to `count` ready jobs of one type.
pub struct Want {
    pub job_type: Arc<JobType>,
    pub from: Rank,
    pub count: usize,
    /// No more are known to be behind them.
    pub is_all: bool,
}

#[derive(Default)]
pub struct Exchanged {
    pub claimed: Vec<Claimed>,
    /// Where each type that may have more continues.
    pub rest: Vec<Head>,
}

const TAKEN: &str = "place, id, attempts, fence, payload, idempotency_key, tick";
type Taken = (i64, i64, i64, i64, Option<Text>, Text, Option<i64>);

impl Store {
    /// Saving a report again changes nothing. After an error, the claim must be refunded.
    pub async fn exchange(
        &self,
        reports: &[Report],
        wants: &[Want],
        claimer: Claimer<'_>,
    ) -> Result<Exchanged> {
        let (plain, other): (Vec<&Report>, Vec<&Report>) =
            reports.iter().partition(|report| report.is_plain_success());
        if let ([want], [], Dialect::Postgres) = (wants, &*other, self.shared.dialect) {
            let saves =
                successes(&plain).enumerate().map(|(at, save)| sql!(format!("saved{at} AS (?)"), save));
            let with = if plain.is_empty() { sql!("") } else { sql!("WITH ?", Sql::join(saves, ", ")) };
            let taken =
                self.once(async |db| db.all(sql!("? ?", with, db.claim_returning(want, claimer))).await);
            let mut exchanged = Exchanged::default();
            exchanged.add(want, taken.await?, false, claimer.claim);
            return Ok(exchanged);
        }
        self.write(async |tx| {
            for save in successes(&plain) {
                tx.run(save).await?;
            }
            tx.finish(&other).await?;
            let mut exchanged = Exchanged::default();
            for want in wants {
                let (taken, lost_some) = tx.claim(want, claimer).await?;
                exchanged.add(want, taken, lost_some, claimer.claim);
            }
            Ok(exchanged)
        })
        .await
    }

    /// Gives back the jobs of claims that never started, with their attempts. Returns how many.
    pub async fn refund(&self, claims: &[ClaimId]) -> Result<usize> {
        self.write(async |tx| {
            let query = "SELECT id FROM @jobs[by_stage] WHERE stage = 5 AND token - id IN ?";
            let ids = tx
                .in_chunks(claims.iter().copied(), async |claims| tx.ids(sql!(query, claims)).await)
                .await?;
            let mut rows = tx.lock_jobs(ids).await?;
            rows.retain(|row| row.token.is_some_and(|token| claims.contains(&ClaimId(token - row.id))));
            let changes = rows.iter().map(|row| {
                let place = tx.queued(JobId(row.id), &Waiting::of(row));
                (JobId(row.id), [place, without_lease(), row![attempts: row.attempts - 1]].concat())
            });
            tx.update_jobs(changes.collect()).await?;
            tx.leave_gates(&rows).await?;
            Ok(rows.len())
        })
        .await
    }
}

impl Exchanged {
    fn add(&mut self, want: &Want, mut taken: Vec<Taken>, lost_some: bool, claim: ClaimId) {
        taken.sort_unstable_by_key(|(place, id, ..)| (*place, *id));
        if lost_some || (taken.len() == want.count && !want.is_all) {
            let rank =
                taken.last().map_or(want.from, |(place, id, ..)| Rank { place: *place, id: JobId(id + 1) });
            self.rest.push(Head { rank, job_type: want.job_type.name.clone(), stage: Stage::Ready });
        }
        self.claimed.extend(taken.into_iter().map(|(_, id, attempt, fence, payload, key, tick)| Claimed {
            id: JobId(id),
            job_type: want.job_type.clone(),
            token: claim.token(JobId(id)),
            attempt,
            fence: Fence(fence),
            payload: payload.map_or_else(|| "null".to_owned(), |text| text.0),
            idempotency_key: key.0,
            tick: tick.map(Time),
            gates: Vec::new(),
        }));
    }
}

impl Session<'_> {
    /// `FROM` and onwards of a query for the jobs wanted.
    fn ready(&self, want: &Want, claimer: Claimer) -> Sql {
        let name = want.job_type.name.as_str();
        sql!(
            "FROM @jobs[by_stage] WHERE stage = 2 AND type = ? AND ? AND (host IS NULL OR host = ?)
             AND NOT EXISTS (SELECT 1 FROM @job_types WHERE name = ? AND paused = 1) ORDER BY place, id LIMIT ?",
            name,
            self.dialect.starting_at(want.from),
            claimer.node.host.as_str(),
            name.as_bytes(),
            want.count,
        )
    }

    fn claim_returning(&self, want: &Want, claimer: Claimer) -> Sql {
        let chosen = match self.dialect {
            Dialect::Postgres => "= ANY(ARRAY(SELECT id ? $lock_or_skip))",
            _ => "IN (SELECT id ?)",
        };
        let query = format!("UPDATE @jobs SET ? WHERE id {chosen} RETURNING {TAKEN}");
        sql!(query, running(&want.job_type, claimer), self.ready(want, claimer))
    }
}

impl Tx<'_> {
    /// Also says whether another node took some of the jobs first.
    async fn claim(&self, want: &Want, claimer: Claimer<'_>) -> Result<(Vec<Taken>, bool)> {
        let Dialect::MySql { skips_locked } = self.dialect else {
            return Ok((self.all(self.claim_returning(want, claimer)).await?, false));
        };
        let next = "place, id, attempts + 1, fence + 1, payload, idempotency_key, tick";
        let (taken, lost_some): (Vec<Taken>, bool) = if skips_locked {
            (
                self.all(sql!(format!("SELECT {next} ? $lock_or_skip"), self.ready(want, claimer))).await?,
                false,
            )
        } else {
            // A locking scan would wait for every uncommitted row in its way.
            let seen = self.ids(sql!("SELECT id ?", self.ready(want, claimer))).await?;
            let query = format!("SELECT {next} FROM @jobs[id] WHERE id IN ? AND stage = 2 $lock");
            let taken = self
                .in_chunks(seen.iter().copied(), async |ids| self.all(sql!(query.clone(), ids)).await)
                .await?;
            let lost_some = taken.len() < seen.len();
            (taken, lost_some)
        };
        self.mark_running(&want.job_type, taken.iter().map(|(_, id, ..)| JobId(*id)).collect(), claimer)
            .await?;
        Ok((taken, lost_some))
    }

    pub(super) async fn mark_running(
        &self,
        job_type: &JobType,
        ids: Vec<JobId>,
        claimer: Claimer<'_>,
    ) -> Result<()> {
        for ids in ids.chunks(1024) {
            let ids = list(ids.iter().copied());
            self.run(sql!("UPDATE @jobs[id] SET ? WHERE id IN ?", running(job_type, claimer), ids)).await?;
        }
        Ok(())
    }
}

fn running(job_type: &JobType, claimer: Claimer) -> Sql {
    sql!(
        "stage = 5, status = 1, token = id + ?, attempts = attempts + 1, fence = fence + 1, node_id = ?, node = ?,
         started_at = $now, locked_until = ?, line = NULL, gate = NULL,
         unique_slot = CASE WHEN unique_until_started = 0 THEN unique_slot END",
        claimer.claim,
        claimer.node.id,
        claimer.node.name.as_str(),
        super::leases::locked_until(job_type.lease),
    )
}

/// The statements that save successes which touch nothing but their own rows.
fn successes(reports: &[&Report]) -> impl Iterator<Item = Sql> {
    let mut rows: Vec<(Token, i64, (Param, Row))> = reports
        .iter()
        .map(|report| {
            let (ending, output) = (&report.ending, report.ending.output.as_ref());
            let values = row![
                exit_code: ending.exit_code, http_status: ending.http_status,
                output: output.map(|output| output.kept()).filter(|kept| !kept.is_empty()),
                output_bytes: output.map_or(0, |output| output.total() as i64),
            ];
            (report.token, millis(report.ended.elapsed()), (Param::from(report.id), values))
        })
        .collect();
    rows.sort_by(|a, b| a.2.0.cmp(&b.2.0));
    chunks(rows, |(_, _, (_, row))| row, false).map(|chunk| {
        let tokens = list(chunk.iter().map(|(token, ..)| *token));
        let keys: Vec<Param> = chunk.iter().map(|(_, _, (id, _))| id.clone()).collect();
        // Rounded, so that a batch nearly always shares one value.
        let ages = chunk.iter().map(|(_, age, _)| Param::from(age / 100 * 100)).collect();
        let age = super::sql::Arg::PerRow { key: "id", keys: keys.clone(), values: ages };
        sql!(
            "UPDATE @jobs[id] SET stage = 6, status = 2, place = $now, finished_at = $now - ?, token = NULL,
             locked_until = NULL, node_id = NULL, unique_slot = NULL, start_by = NULL, ? WHERE id IN ? AND token IN ?",
            age,
            assignments("id", chunk.into_iter().map(|(_, _, row)| row).collect()),
            list(keys),
            tokens,
        )
    })
}
