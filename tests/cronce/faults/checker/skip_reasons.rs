//! Checks that each skip reason is one that the schedule's config allows and the evidence bears out.

use super::Violations;
use super::ticks::{due_ticks_of, tick_name};
use crate::faults::evidence::{Evidence, ScheduledJob, SkipRecord};

/// Hosts that share only Redis judge overlap by a key there, which outlives its job if the release is lost.
/// The key then lasts a lease of 2 s from its last renewal, and a damaged link can delay that renewal by
/// up to 3 s.
const REDIS_KEY_OUTLIVES_JOB_MS: i64 = 5000;

pub fn check(evidence: &Evidence, violations: &mut Violations) {
    for record in &evidence.skip_records {
        for tick in due_ticks_of(record, evidence) {
            if let Some(objection) = objection(record, tick, evidence) {
                let name = tick_name(&record.job_type, tick);
                violations.false_skip_reasons.push(format!("{name} {}: {objection}", record.reason));
            }
        }
    }
}

/// Says why the record's reason cannot be true of this tick, if it cannot.
fn objection(record: &SkipRecord, tick: i64, evidence: &Evidence) -> Option<&'static str> {
    let schedule = evidence.schedules.iter().find(|it| it.job_type == record.job_type).unwrap();
    if !was_due_when_written(tick, record) {
        return Some("the tick was not due yet");
    }
    let (is_borne_out, objection) = match record.reason.as_str() {
        "overlap" if !schedule.skips_overlaps => (false, "the schedule skips no overlaps"),
        "overlap" if record.gave_way => (has_successor(record, tick, evidence), "no later tick made a job"),
        "overlap" => (had_open_job(record, tick, evidence), "no earlier job was open"),
        // No run comes near the default `catch_up_window` of a day.
        "missed" if schedule.catches_up_all => (false, "the schedule catches up all ticks"),
        "missed" => (was_due_when_written(tick + 1, record), "no later tick was due yet"),
        "elsewhere" if !evidence.shares_only_redis => (false, "the hosts share a database"),
        "elsewhere" => (is_on_another_host(record, tick, evidence), "no other host has the tick"),
        _ => (false, "nothing in the workload causes that"),
    };
    if is_borne_out { None } else { Some(objection) }
}

fn was_due_when_written(tick: i64, record: &SkipRecord) -> bool {
    tick * 1000 <= record.written_at_ms
}

fn jobs_of_type<'a>(record: &SkipRecord, evidence: &'a Evidence) -> impl Iterator<Item = &'a ScheduledJob> {
    evidence.scheduled_jobs.iter().filter(|job| job.job_type == record.job_type)
}

/// A job gives way in the transaction that makes a later tick's job.
fn has_successor(record: &SkipRecord, tick: i64, evidence: &Evidence) -> bool {
    jobs_of_type(record, evidence).any(|job| {
        job.database == record.database && job.tick > tick && was_due_when_written(job.tick, record)
    })
}

/// A tick is judged no sooner than it is due, so a job that had ended by then cannot have been in its way.
fn had_open_job(record: &SkipRecord, tick: i64, evidence: &Evidence) -> bool {
    let afterlife_ms = if evidence.shares_only_redis { REDIS_KEY_OUTLIVES_JOB_MS } else { 0 };
    jobs_of_type(record, evidence).any(|job| {
        // A host can win a tick and be held up, while another host starts the job of a later tick.
        let is_earlier = if job.database == record.database {
            job.tick < tick
        } else {
            was_due_when_written(job.tick, record)
        };
        is_earlier && job.seen_ended_at_ms.is_none_or(|ended| ended + afterlife_ms >= tick * 1000)
    })
}

fn is_on_another_host(record: &SkipRecord, tick: i64, evidence: &Evidence) -> bool {
    let has_job =
        jobs_of_type(record, evidence).any(|job| job.database != record.database && job.tick == tick);
    let has_record = evidence.skip_records.iter().any(|other| {
        other.database != record.database
            && other.job_type == record.job_type
            && other.reason != "elsewhere"
            && other.ticks.contains(&tick)
    });
    has_job || has_record
}
