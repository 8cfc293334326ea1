//! One look at the whole queue, whose cost depends on the number of types and not of jobs.

use super::session::Session;
use super::{Result, Store, sql::sql};
use crate::domain::frontier::{Head, Rank};
use crate::domain::{ids::JobId, state::Stage, time::Time};
use entity::Text;
use std::{collections::HashSet, ops::RangeInclusive};

const PAGE: usize = 128;

pub struct Survey {
    pub now: Time,
    pub heads: Vec<Head>,
    pub paused: HashSet<String>,
    /// When a gate next wants its parked jobs looked at.
    pub next_gate: Option<Time>,
}

impl Store {
    pub async fn survey(&self) -> Result<Survey> {
        self.read(async |db| {
            let heads = db.heads(Stage::New..=Stage::Gated).await?;
            let (now, next_gate, any_paused): (i64, Option<i64>, Option<i64>) = db
                .one(sql!(
                    "SELECT $now, (SELECT MIN(wake_at) FROM @cron_locks WHERE wake_at IS NOT NULL),
                     (SELECT MAX(paused) FROM @job_types)"
                ))
                .await?;
            let paused = if any_paused == Some(1) { db.paused().await? } else { HashSet::new() };
            Ok(Survey { now: Time(now), heads, paused, next_gate: next_gate.map(Time) })
        })
        .await
    }
}

impl Session<'_> {
    /// The first job of each stage and type. Each page of the index ends with a jump past its last type.
    pub(super) async fn heads(&self, stages: RangeInclusive<Stage>) -> Result<Vec<Head>> {
        let mut heads: Vec<Head> = Vec::new();
        let mut from = (*stages.start() as i64, String::new());
        loop {
            let query = "SELECT stage, type, place, id FROM @jobs[by_stage] WHERE ? AND stage <= ?
                ORDER BY stage, type, place, id LIMIT ?";
            let start = self.dialect.starting_at_type(from.0, &from.1);
            let page: Vec<(i64, Text, i64, i64)> = self.all(sql!(query, start, *stages.end(), PAGE)).await?;
            // A type that is not UTF-8 cannot be jumped past, and no config defines one.
            let next =
                page.get(PAGE - 1).map(|(stage, name, ..)| match (*stage, format!("{}\u{1}", name.0)) {
                    next if next > from => next,
                    _ => (stage + 1, String::new()),
                });
            for (stage, Text(job_type), place, id) in page {
                let stage = Stage::from_code(stage).unwrap_or(Stage::New);
                if heads.last().is_none_or(|last| (last.stage, &last.job_type) != (stage, &job_type)) {
                    heads.push(Head { rank: Rank { place, id: JobId(id) }, job_type, stage });
                }
            }
            let Some(next) = next else { return Ok(heads) };
            from = next;
        }
    }
}
