//! Cursors: each tick becomes one job or one record.

use super::fixture::*;
use crate::domain::job::payload::Payload;
use crate::domain::schedule::cursor::{Cursor, CursorProgress};
use crate::domain::schedule::{configured::Schedule, spec::ScheduleVersion};
use crate::{domain::time::Time, store::Fired};

on_every_database!(
    racing_nodes_fire_a_tick_once_however_fast_it_ends,
    a_month_of_downtime_is_two_rows,
    a_clock_that_is_set_back_repeats_no_tick,
    overlapping_ticks_share_one_record,
    a_job_that_awaits_a_retry_gives_way,
    paused_ticks_are_recorded,
    pauses_that_no_node_saw_leave_only_the_latest_tick,
    a_job_that_starts_too_late_is_missed,
    the_newest_live_version_is_in_force_and_never_fires_for_the_past,
    two_schedules_of_one_type_each_keep_their_own_ticks,
    under_jitter_overlap_is_judged_when_the_job_is_due,
    racing_backfills_cover_each_open_tick_once_and_never_give_way,
);

/// So rare that no real tick falls into a test.
const PERIOD: i64 = 1000 * 86_400_000;
const RARE: &str = "a schedule = '@every 1000d', catch_up_window = '9000d'";

async fn fire(it: &Fixture) -> Fired {
    let shared = Cursor::shared("a", it.schedules.get("a").cloned(), it.node.types["a"].schedule.clone());
    it.scheduler.fire(&[shared.clone(), shared.for_host("host")], "host").await.unwrap()
}

async fn make_due(it: &Fixture, milliseconds: i64) {
    it.sql(format!("UPDATE @job_schedules SET handled_until = {}", it.now().await.0 - milliseconds)).await;
}

async fn started(database: TestDatabase, keys: &str) -> Fixture {
    let it = Fixture::new(database, &format!("{RARE}{keys}")).await;
    assert!(fire(&it).await.ticks.lateness.is_empty());
    it
}

async fn tick(it: &Fixture) -> Fired {
    make_due(it, PERIOD).await;
    fire(it).await
}

async fn racing_nodes_fire_a_tick_once_however_fast_it_ends(database: TestDatabase) {
    let it = started(database, ", overlap = 'allow'").await;
    let peers = join_all((0..3).map(|_| it.peer(RARE))).await;
    make_due(&it, PERIOD).await;
    assert_eq!(
        join_all(peers.iter().map(fire)).await.iter().map(|fired| fired.ticks.lateness.len()).sum::<usize>(),
        1
    );
    let job = it.claim_one().await;
    assert_eq!(job.tick.unwrap().0 % PERIOD, 0);
    it.finish(&job, success()).await;
    it.sql("DELETE FROM @jobs").await;
    fire(&it).await;
    assert!(it.jobs("a").await.is_empty());
}

async fn a_clock_that_is_set_back_repeats_no_tick(database: TestDatabase) {
    let it = started(database, "").await;
    make_due(&it, -PERIOD).await;
    let CursorProgress::HandledUntil(until) = fire(&it).await.progress[0] else { panic!("not handled") };
    assert!(until > it.now().await && it.jobs("a").await.is_empty());
}

async fn a_month_of_downtime_is_two_rows(database: TestDatabase) {
    let it = Fixture::new(database, "a schedule = '* * * * * *', overlap = 'allow'").await;
    fire(&it).await;
    it.sql("DELETE FROM @jobs").await;
    make_due(&it, 30 * 86_400_000).await;
    fire(&it).await;
    let [missed, run] = &it.jobs("a").await[..] else { panic!("not two rows") };
    assert_eq!((missed.reason, run.state), (Some(Reason::Missed), State::Pending));
    assert_eq!(missed.tick.unwrap().0 + missed.ticks.unwrap() * 1000, run.tick.unwrap().0);
    assert!(missed.ticks.unwrap() >= 30 * 86_400 - 1);
}

async fn overlapping_ticks_share_one_record(database: TestDatabase) {
    let it = started(database, "").await;
    tick(&it).await;
    let job = it.claim_one().await;
    assert_eq!((tick(&it).await.ticks.skipped, tick(&it).await.ticks.skipped), (1, 1));
    it.finish(&job, success()).await;
    tick(&it).await;
    tick(&it).await;
    let jobs = it.jobs("a").await;
    let running = format!("overlap, 2 ticks: job {} was still running on node", job.id);
    let waiting = format!("overlap: job {} was still waiting to start", jobs[2].id);
    assert_eq!(jobs.iter().map(|job| job.note()).collect::<Vec<_>>(), ["", &running, "", &waiting]);
}

async fn a_job_that_awaits_a_retry_gives_way(database: TestDatabase) {
    let it = started(database, "").await;
    tick(&it).await;
    it.finish(&it.claim_one().await, AttemptResult::failed("no")).await;
    tick(&it).await;
    assert_eq!(
        it.jobs("a").await.iter().map(|job| job.state).collect::<Vec<_>>(),
        [State::Failed, State::Pending]
    );
}

async fn paused_ticks_are_recorded(database: TestDatabase) {
    let it = started(database, "").await;
    it.set_paused("a", true).await;
    assert_eq!(tick(&it).await.ticks.lateness.len(), 1, "a tick from before the pause becomes a job");
    it.sql("DELETE FROM @jobs").await;
    it.sql("UPDATE @job_types SET paused_at = 1").await;
    tick(&it).await;
    // No node saw this one until after the resume.
    it.set_paused("a", false).await;
    tick(&it).await;
    assert_eq!(
        it.jobs("a").await.iter().map(|job| job.note()).collect::<Vec<_>>(),
        ["paused, 2 ticks: a was paused"]
    );
}

async fn pauses_that_no_node_saw_leave_only_the_latest_tick(database: TestDatabase) {
    let it = started(database, ", overlap = 'allow'").await;
    make_due(&it, 3 * PERIOD).await;
    let (began, ended) = (it.now().await.0 - 2 * PERIOD, it.now().await.0 - PERIOD);
    it.sql(format!("UPDATE @job_types SET paused_at = {began}, resumed_at = {ended}")).await;
    fire(&it).await;
    let reasons = async || it.jobs("a").await.iter().map(|job| job.reason).collect::<Vec<_>>();
    assert_eq!(reasons().await, [Some(Reason::Missed), Some(Reason::Paused), None]);

    make_due(&it, 2 * PERIOD).await;
    it.set_paused("a", true).await;
    it.set_paused("a", false).await;
    fire(&it).await;
    assert_eq!(reasons().await[3..], [Some(Reason::Paused)]);
}

async fn a_job_that_starts_too_late_is_missed(database: TestDatabase) {
    let it = started(database, ", start_within = '2000d', overlap = 'allow'").await;
    tick(&it).await;
    tick(&it).await;
    it.sql("UPDATE @jobs SET start_by = 1").await;
    assert!(it.claim(1).await.is_empty() && it.reaper.recovery_needs().await.unwrap().has_late_jobs);
    assert_eq!(it.reaper.skip_late_jobs().await.unwrap(), 1);
    assert!(
        it.jobs("a")
            .await
            .iter()
            .all(|job| (job.state, job.reason) == (State::Skipped, Some(Reason::Missed)))
    );
}

async fn the_newest_live_version_is_in_force_and_never_fires_for_the_past(database: TestDatabase) {
    let old = started(database, ", overlap = 'allow'").await;
    make_due(&old, PERIOD).await;
    let new = old.peer("a schedule = '@every 300d', catch_up = 'all', catch_up_window = '9000d'").await;
    fire(&new).await;
    // The old version's tick was due before the edit; the new one's past ticks do not exist.
    assert_eq!(old.jobs("a").await.iter().map(|job| job.tick.unwrap().0 % PERIOD).collect::<Vec<_>>(), [0]);
    assert_eq!(fire(&old).await.progress[0], CursorProgress::Yielded);
    old.locks.recover_node(new.node.identity.id, Departure::Stopped).await.unwrap();
    assert!(matches!(fire(&old).await.progress[0], CursorProgress::HandledUntil(_)));
    assert_eq!(old.jobs("a").await.len(), 1);
}

async fn two_schedules_of_one_type_each_keep_their_own_ticks(database: TestDatabase) {
    let it = started(database, ", overlap = 'allow'").await;
    let configured = &it.schedules["a"];
    let second = Schedule {
        name: "a/second".into(),
        job_type: configured.job_type.clone(),
        timetable: configured.timetable.clone(),
        payload: Payload::parse(b"2").unwrap(),
        enabled: true,
    };
    let version = ScheduleVersion { spec: second.spec(), loaded_at: it.now().await };
    let second = [Cursor::shared("a", Some(second.into()), version)];
    it.scheduler.fire(&second, "host").await.unwrap();
    make_due(&it, PERIOD).await;
    for _ in 0..2 {
        fire(&it).await;
        it.scheduler.fire(&second, "host").await.unwrap();
    }
    assert_eq!(it.jobs("a").await.iter().map(|job| job.payload.as_str()).collect::<Vec<_>>(), ["null", "2"]);
}

async fn under_jitter_overlap_is_judged_when_the_job_is_due(database: TestDatabase) {
    let it = started(database, ", jitter = '1s'").await;
    tick(&it).await;
    let first = it.claim_one().await;
    tick(&it).await;
    it.finish(&first, success()).await;
    it.claim_one().await;
    tick(&it).await;
    assert!(it.claim(9).await.is_empty());
    let states: Vec<_> = it.jobs("a").await.iter().map(|job| (job.state, job.reason)).collect();
    assert_eq!(
        states,
        [(State::Succeeded, None), (State::Running, None), (State::Skipped, Some(Reason::Overlap))]
    );
}

async fn racing_backfills_cover_each_open_tick_once_and_never_give_way(database: TestDatabase) {
    let it = started(database, ", start_within = '2000d', unique_key = 'k', max_attempts = 2").await;
    let ticks = [1, 2, 3].map(|number| Time(number * PERIOD));
    let jobs = ticks.map(|tick| it.schedules["a"].backfill_job(tick, None).unwrap());
    let backfill = async |it: &Fixture, dry_run| {
        it.ops.backfill(&jobs, dry_run).await.unwrap().into_iter().map(|(tick, _)| tick).collect::<Vec<_>>()
    };
    assert_eq!(backfill(&it, true).await, ticks);
    let peers = join_all((0..3).map(|_| it.peer("b"))).await;
    assert_eq!(join_all(peers.iter().map(|peer| backfill(peer, false))).await.concat(), ticks);

    let results = [success(), AttemptResult::failed("no"), AttemptResult::new(Outcome::Cancelled, None)];
    for (result, expected) in results.into_iter().zip(ticks) {
        let job = it.claim_one().await;
        assert_eq!(job.tick, Some(expected));
        it.finish(&job, result).await;
    }
    assert_eq!(tick(&it).await.ticks.lateness.len(), 1);
    assert_eq!(it.jobs("a").await[1].state, State::Pending);
    assert_eq!(backfill(&it, false).await, [ticks[2]]);
}
