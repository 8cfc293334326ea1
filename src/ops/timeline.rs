//! The last and next 24 hours of the schedules, in slots of a quarter of an hour.

use super::{error::Result, operations::Ops, readings::Reading, status::Status};
use crate::domain::schedule::timetable::Timetable;
use crate::domain::time::{Time, millis, parse_zone};
use crate::store::{EndedGroup, SharedTiming, StoreError};
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;
use tokio::task::spawn_blocking;

pub const SLOTS: usize = 192;
const SLOT: Duration = Duration::from_secs(900);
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
    /// How many of its schedules are due in each slot. Run-time schedules count only from now on.
    pub due: [i64; SLOTS],
    pub is_paused: bool,
}

impl Timeline {
    fn of_runtime_schedules(start: Time, now: Time, timings: &[SharedTiming]) -> Self {
        let cut_short_at = Some(timings.len()).filter(|count| *count == MOST_TIMINGS);
        let mut timeline = Self { start, tracks: BTreeMap::new(), read_at: now, cut_short_at };
        for SharedTiming { job_type, expression, zone, due_at, ends_at, count } in timings {
            if let Ok(timetable) = parse_zone(zone).and_then(|zone| Timetable::parse(expression, zone)) {
                let slots = timeline.slots_with_ticks(&timetable, now.max(*due_at), *ends_at);
                timeline.add(&job_type.0, &slots, *count);
            }
        }
        timeline
    }

    pub fn time_of(&self, slot: usize) -> Time {
        self.start + SLOT * slot as u32
    }

    /// The nearest one, for a time outside the timeline.
    pub fn slot_of(&self, time: Time) -> usize {
        ((millis(time.since(self.start)) / millis(SLOT)) as usize).min(SLOTS - 1)
    }

    /// The slots that have a tick between two times, both included. It takes a step a slot, not a step a tick.
    fn slots_with_ticks(&self, timetable: &Timetable, from: Time, until: Option<Time>) -> Vec<usize> {
        let (end, mut slots) = (self.time_of(SLOTS), Vec::new());
        let mut from = from.max(self.start);
        while let Some(tick) = timetable.next(Time(from.0 - 1))
            && tick < end
            && until.is_none_or(|until| tick <= until)
        {
            slots.push(self.slot_of(tick));
            from = self.time_of(self.slot_of(tick) + 1);
        }
        slots
    }

    fn add(&mut self, job_type: &str, slots: &[usize], schedules: i64) {
        let empty = || Track { due: [0; SLOTS], is_paused: false };
        let track = self.tracks.entry(job_type.to_owned()).or_insert_with(empty);
        for slot in slots {
            track.due[*slot] += schedules;
        }
    }
}

impl Ops {
    pub async fn timeline(&self, status: &Status) -> Result<Timeline> {
        let (store, now) = (self.patient(), status.now);
        let start = now.rounded_down(SLOT) - SLOT * (SLOTS as u32 / 2);
        let read = async move {
            let timings = store.shared_timings(start + SLOT * SLOTS as u32, MOST_TIMINGS).await?;
            // Thousands of timetables would hold up the API, which shares this thread.
            spawn_blocking(move || Timeline::of_runtime_schedules(start, now, &timings))
                .await
                .map_err(StoreError::aborted)
        };
        let mut timeline = Timeline::clone(&self.reading(&self.caches.timelines, start, read).await?.value);

        let mut known = HashMap::new();
        for schedule in status.schedules.iter().filter(|schedule| schedule.enabled) {
            let slots = known
                .entry((&schedule.schedule, &schedule.timezone))
                .or_insert_with(|| timeline.slots_with_ticks(&schedule.timetable, start, None));
            timeline.add(&schedule.job_type, slots, 1);
        }
        for job_type in self.config.types.values().filter(|it| it.has_runtime_schedules()) {
            timeline.add(&job_type.name, &[], 0);
        }
        for pause in &status.pauses {
            let resumes = pause.until.map_or(SLOTS, |until| timeline.slot_of(until));
            let paused = timeline.slot_of(status.now)..resumes;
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
            store.ended_groups(&names, start, SLOT).await
        })
        .await
    }
}
