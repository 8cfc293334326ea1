//! Counts and summaries, read from the index of stages alone.

use super::sql::{Sql, sql};
use super::{Result, Store};
use crate::domain::frontier::PLACES_PER_PRIORITY;
use crate::domain::gate::GateName;
use crate::domain::ids::JobId;
use crate::domain::state::{Stage, State};
use crate::domain::time::{Time, millis};
use entity::{Text, cron_locks};
use serde::Serialize;
use std::time::Duration;

/// The jobs of one type in one stage.
#[derive(Clone, Debug)]
pub struct Tally {
    pub job_type: String,
    pub stage: Stage,
    pub count: i64,
    /// The earliest due time, or finishing time.
    pub earliest: Time,
    /// The latest finishing time, for final stages.
    pub latest: Time,
}

/// The jobs that ended in one state during one span.
#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    pub start: Time,
    pub state: State,
    pub count: i64,
}

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct HeldLock {
    /// The lock key, or `overlap:TYPE`.
    pub key: String,
    pub holder: String,
    pub expires_at: Time,
}

impl Store {
    pub async fn tallies(&self) -> Result<Vec<Tally>> {
        let span = PLACES_PER_PRIORITY;
        let query = format!(
            "SELECT stage, type, COUNT(*), MIN(CASE WHEN stage < 5 THEN (place % {span} + {span}) % {span} ELSE place END),
             MAX(place) FROM @jobs[by_stage] GROUP BY stage, type"
        );
        let rows: Vec<(i64, Text, i64, i64, i64)> =
            self.read(async |db| db.all(sql!(query.clone())).await).await?;
        let tally = |(stage, Text(job_type), count, earliest, latest)| {
            Some(Tally {
                job_type,
                stage: Stage::from_code(stage)?,
                count,
                earliest: Time(earliest),
                latest: Time(latest),
            })
        };
        Ok(rows.into_iter().filter_map(tally).collect())
    }

    pub async fn buckets(&self, since: Time, width: Duration) -> Result<Vec<Bucket>> {
        let query = format!(
            "SELECT stage, place - place % {}, COUNT(*) FROM @jobs[by_stage] WHERE stage IN (6, 7) AND place >= ?
             GROUP BY 1, 2",
            millis(width)
        );
        let rows: Vec<(i64, i64, i64)> =
            self.read(async |db| db.all(sql!(query.clone(), since)).await).await?;
        let bucket = |(stage, start, count)| {
            Some(Bucket { start: Time(start), state: Stage::from_code(stage)?.state(), count })
        };
        Ok(rows.into_iter().filter_map(bucket).collect())
    }

    /// The last jobs of a type to end, oldest first.
    pub async fn recent_results(&self, job_type: &str, count: usize) -> Result<Vec<(Time, JobId, State)>> {
        let part = |stage: &Stage| {
            let query = format!(
                "SELECT * FROM (SELECT place, id, stage FROM @jobs[by_stage] WHERE stage = ? AND type = ?
                 ORDER BY place DESC, id DESC LIMIT ?) AS part_{stage}"
            );
            sql!(query, *stage, job_type, count)
        };
        let query =
            || Sql::join(Stage::ALL.iter().filter(|it| it.state().is_final()).map(part), " UNION ALL ");
        let mut rows: Vec<(i64, i64, i64)> = self.read(async |db| db.all(query()).await).await?;
        rows.sort_unstable();
        let last = rows.iter().skip(rows.len().saturating_sub(count));
        Ok(last
            .filter_map(|(at, id, stage)| Some((Time(*at), JobId(*id), Stage::from_code(*stage)?.state())))
            .collect())
    }

    pub async fn held_locks(&self) -> Result<Vec<HeldLock>> {
        let query =
            "SELECT * FROM @cron_locks[by_token] WHERE token IS NOT NULL AND expires_at > $now LIMIT 1000";
        let mut rows: Vec<cron_locks::Model> = self.read(async |db| db.models(sql!(query)).await).await?;
        rows.sort_by(|a, b| a.name.cmp(&b.name));
        let held = rows.into_iter().filter_map(|row| {
            let name = Some(GateName::from_bytes(&row.name)).filter(|name| *name != GateName::reaper())?;
            let key = name.lock_key().unwrap_or(name.as_str()).to_owned();
            Some(HeldLock { key, holder: row.holder?, expires_at: Time(row.expires_at) })
        });
        Ok(held.collect())
    }
}
