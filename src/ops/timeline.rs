//! The last and next 24 hours of the schedules, in quarters of an hour.

use super::{cache::Reading, error::Result, handle::Ops, status::Status};
use crate::domain::schedule::timetable::Timetable;
use crate::domain::time::{Time, millis, parse_zone};
use crate::store::{EndedGroup, SharedTiming, StoreError};
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;
use tokio::task::spawn_blocking;

pub const QUARTERS: usize = 192;
const QUARTER: Duration = Duration::from_secs(900);
const MOST_TIMINGS: usize = 10_000;

#[derive(Clone)]
pub struct Timeline {
    pub start: Time,
    /// One for each type with a schedule of either kind, by name.
    pub tracks: BTreeMap<String, Track>,
    /// When the run-time schedules were read.
    pub read_at: Time,
    /// Set if run-time schedules have more timings than this, of which the rarest are left out.
    pub cut_short_at: Option<usize>,
}

#[derive(Clone)]
pub struct Track {
    /// How many of its schedules are due in each quarter. Run-time schedules count only from now on.
    pub due: [i64; QUARTERS],
    pub is_paused: bool,
}

impl Timeline {
    fn of_runtime_schedules(start: Time, now: Time, timings: &[SharedTiming]) -> Self {
        let cut_short_at = Some(timings.len()).filter(|count| *count == MOST_TIMINGS);
        let mut timeline = Self { start, tracks: BTreeMap::new(), read_at: now, cut_short_at };
        for SharedTiming { job_type, expression, zone, due_at, ends_at, count } in timings {
            if let Ok(timetable) = parse_zone(zone).and_then(|zone| Timetable::parse(expression, zone)) {
                let quarters = timeline.quarters_with_ticks(&timetable, now.max(*due_at), *ends_at);
                timeline.add(&job_type.0, &quarters, *count);
            }
        }
        timeline
    }

    pub fn time_of(&self, quarter: usize) -> Time {
        self.start + QUARTER * quarter as u32
    }

    /// The nearest one, for a time outside the timeline.
    pub fn quarter_of(&self, time: Time) -> usize {
        ((millis(time.since(self.start)) / millis(QUARTER)) as usize).min(QUARTERS - 1)
    }

    /// The quarters that have a tick between two times, both included. It takes a step a quarter, not a step a tick.
    fn quarters_with_ticks(&self, timetable: &Timetable, from: Time, until: Option<Time>) -> Vec<usize> {
        let (end, mut quarters) = (self.time_of(QUARTERS), Vec::new());
        let mut from = from.max(self.start);
        while let Some(tick) = timetable.next(Time(from.0 - 1))
            && tick < end
            && until.is_none_or(|until| tick <= until)
        {
            quarters.push(self.quarter_of(tick));
            from = self.time_of(self.quarter_of(tick) + 1);
        }
        quarters
    }

    fn add(&mut self, job_type: &str, quarters: &[usize], schedules: i64) {
        let empty = || Track { due: [0; QUARTERS], is_paused: false };
        let track = self.tracks.entry(job_type.to_owned()).or_insert_with(empty);
        for quarter in quarters {
            track.due[*quarter] += schedules;
        }
    }
}

impl Ops {
    pub async fn timeline(&self, status: &Status) -> Result<Timeline> {
        let (store, now) = (self.patient(), status.now);
        let start = now.rounded_down(QUARTER) - QUARTER * (QUARTERS as u32 / 2);
        let read = async move {
            let timings = store.shared_timings(start + QUARTER * QUARTERS as u32, MOST_TIMINGS).await?;
            // Thousands of timetables would hold up the API, which shares this thread.
            spawn_blocking(move || Timeline::of_runtime_schedules(start, now, &timings))
                .await
                .map_err(StoreError::aborted)
        };
        let mut timeline = Timeline::clone(&self.reading(&self.caches.timelines, start, read).await?.value);

        let mut known = HashMap::new();
        for schedule in status.schedules.iter().filter(|schedule| schedule.enabled) {
            let quarters = known
                .entry((&schedule.schedule, &schedule.timezone))
                .or_insert_with(|| timeline.quarters_with_ticks(&schedule.timetable, start, None));
            timeline.add(&schedule.job_type, quarters, 1);
        }
        for job_type in self.config.types.values().filter(|it| it.has_runtime_schedules()) {
            timeline.add(&job_type.name, &[], 0);
        }
        for pause in &status.pauses {
            let resumes = pause.until.map_or(QUARTERS, |until| timeline.quarter_of(until));
            let paused = timeline.quarter_of(status.now)..resumes;
            if let Some(track) = timeline.tracks.get_mut(&pause.job_type) {
                track.is_paused = true;
                track.due.get_mut(paused).unwrap_or_default().fill(0);
            }
        }
        Ok(timeline)
    }

    /// The jobs of a few types that have ended since the timeline's start.
    pub async fn ended_in(
        &self,
        timeline: &Timeline,
        types: Vec<String>,
    ) -> Result<Reading<Vec<EndedGroup>>> {
        let (store, names, start) = (self.patient(), types.clone(), timeline.start);
        self.reading(&self.caches.ended_groups, types, async move {
            store.ended_groups(&names, start, QUARTER).await
        })
        .await
    }
}
