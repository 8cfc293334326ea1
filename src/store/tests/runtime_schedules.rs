//! Schedules that are made at run time.

use super::fixture::*;
use crate::domain::job::payload::Payload;
use crate::domain::schedule::runtime::{ScheduleId, Timing};
use crate::domain::time::Time;
use crate::store::{FiredAtRuntime, Saved};

on_every_database!(
    racing_requests_make_one_schedule_and_racing_nodes_one_job,
    only_new_timing_touches_the_ticks_and_it_settles_what_was_owed,
    a_pause_outlasts_a_change_and_its_ticks_are_recorded,
    a_deleted_schedule_leaves_its_jobs_and_a_record_of_what_it_owed,
    ticks_stay_between_the_start_and_the_end,
    overlap_is_judged_for_each_key_and_spares_other_jobs,
    a_schedule_that_cannot_be_fired_stops_no_other,
    pages_cover_one_type_or_all,
    jitter_delays_each_key_by_its_own_fixed_share,
);

/// So rare that no real tick falls into a test.
const RARE: &str = "@every 1000d";
const PERIOD: i64 = 1000 * 86_400_000;

async fn with_keys(database: TestDatabase, keys: &str) -> Fixture {
    Fixture::new(database, &format!("a runtime_schedules = true, catch_up_window = '9000d'{keys}")).await
}

fn id(key: &str) -> ScheduleId {
    ScheduleId::new("a", key).unwrap()
}

async fn set_timing(it: &Fixture, key: &str, timing: Timing, payload: &str) -> Saved {
    let payload = Payload::parse(payload.as_bytes()).unwrap();
    it.ops.set_runtime_schedule(&it.types["a"], &id(key), &timing, &payload).await.unwrap().1
}

async fn set(it: &Fixture, key: &str, payload: &str) -> Saved {
    set_timing(it, key, Timing::new(RARE, "UTC").unwrap(), payload).await
}

async fn make_due(it: &Fixture, ticks: i64) {
    it.sql(format!(
        "UPDATE @cronce_schedules SET due_at = 1, handled_until = {}",
        it.now().await.0 - ticks * PERIOD
    ))
    .await;
}

async fn fire(it: &Fixture) -> FiredAtRuntime {
    it.scheduler.fire_runtime_schedules(&it.types).await.unwrap()
}

async fn tick(it: &Fixture) -> FiredAtRuntime {
    make_due(it, 1).await;
    fire(it).await
}

/// The state, reason and payload of each of a key's jobs.
async fn history(it: &Fixture, key: &str) -> Vec<String> {
    let own = it.jobs("a").await.into_iter().filter(|job| job.schedule_key.as_deref() == Some(key));
    let words = own.map(|job| match job.reason.filter(|_| job.state.is_final()) {
        Some(reason) => format!("{} {reason}", job.state),
        None => format!("{} {}", job.state, job.payload.as_str()),
    });
    words.collect()
}

async fn racing_requests_make_one_schedule_and_racing_nodes_one_job(database: TestDatabase) {
    let it = with_keys(database, ", overlap = 'allow'").await;
    let peers = join_all(
        (0..4).map(|_| it.peer("a runtime_schedules = true, overlap = 'allow', catch_up_window = '9000d'")),
    )
    .await;
    let saved = join_all((0..20).map(|n| set(&peers[n % 4], "k", "1"))).await;
    assert_eq!(saved.iter().filter(|it| **it != Saved::Unchanged).collect::<Vec<_>>(), [&Saved::Created]);
    assert_eq!(fire(&it).await.schedules, 0);
    make_due(&it, 1).await;
    tokio::join!(join_all(peers.iter().map(fire)), join_all(peers.iter().map(|peer| set(peer, "k", "1"))));
    fire(&it).await;
    let job = it.claim_one().await;
    assert_eq!((job.schedule_key.as_deref(), job.tick.unwrap().0 % PERIOD), (Some("k"), 0));
    assert_eq!(it.jobs("a").await.len(), 1);
}

async fn only_new_timing_touches_the_ticks_and_it_settles_what_was_owed(database: TestDatabase) {
    let it = with_keys(database, ", overlap = 'allow'").await;
    set(&it, "k", "1").await;
    make_due(&it, 1).await;
    assert_eq!(set(&it, "k", "2").await, Saved::Changed);
    fire(&it).await;
    make_due(&it, 1).await;
    // This timing had ticks since the cursor, too.
    set_timing(&it, "k", Timing::new("@every 100d", "UTC").unwrap(), "3").await;
    fire(&it).await;
    assert_eq!(history(&it, "k").await, ["pending 2", "pending 2"]);
}

async fn a_pause_outlasts_a_change_and_its_ticks_are_recorded(database: TestDatabase) {
    let it = with_keys(database, ", overlap = 'allow'").await;
    let pause = async |paused| {
        it.ops.set_runtime_schedule_paused(&it.types["a"], &id("k"), paused).await.unwrap().unwrap().1
    };
    set(&it, "k", "1").await;
    make_due(&it, 1).await;
    assert_eq!([pause(true).await, pause(true).await], [Saved::Changed, Saved::Unchanged]);
    set(&it, "k", "2").await;
    tick(&it).await;
    make_due(&it, 2).await;
    pause(false).await;
    fire(&it).await;
    assert_eq!(it.jobs("a").await[1].ticks, Some(3));
    tick(&it).await;
    assert_eq!(history(&it, "k").await, ["pending 1", "skipped paused", "pending 2"]);
}

async fn a_deleted_schedule_leaves_its_jobs_and_a_record_of_what_it_owed(database: TestDatabase) {
    let it = with_keys(database, "").await;
    set(&it, "k", "1").await;
    tick(&it).await;
    make_due(&it, 1).await;
    assert!(it.ops.delete_runtime_schedule(&id("k")).await.unwrap().is_some());
    assert!(it.ops.delete_runtime_schedule(&id("k")).await.unwrap().is_none());
    assert_eq!(tick(&it).await.first_due, None);
    assert_eq!(history(&it, "k").await, ["pending 1", "skipped missed"]);
}

async fn ticks_stay_between_the_start_and_the_end(database: TestDatabase) {
    let it = with_keys(database, ", catch_up = 'all'").await;
    let last = it.now().await.0 / PERIOD * PERIOD;
    let between =
        |start, end| Timing::new(RARE, "UTC").unwrap().between(Some(Time(start)), Some(Time(end))).unwrap();
    set_timing(&it, "past", between(last - 2 * PERIOD, last - PERIOD), "1").await;
    set_timing(&it, "future", between(last + 2 * PERIOD, last + 9 * PERIOD), "1").await;
    make_due(&it, 5).await;
    fire(&it).await;
    let ticks: Vec<i64> = it.jobs("a").await.iter().map(|job| job.tick.unwrap().0).collect();
    assert_eq!(ticks, [last - 2 * PERIOD, last - PERIOD]);
    assert_eq!(fire(&it).await.first_due, Some(Time(last + 2 * PERIOD)));
    // A start that is brought forward counts from now, and not from the old start.
    set(&it, "future", "1").await;
    assert_eq!(fire(&it).await.first_due, Some(Time(last + PERIOD)));
}

async fn overlap_is_judged_for_each_key_and_spares_other_jobs(database: TestDatabase) {
    let it = with_keys(database, "").await;
    for key in ["slow", "quick", "failing"] {
        set(&it, key, "1").await;
    }
    tick(&it).await;
    it.enqueue_all("a", [request("2"), request("2")]).await;
    let running = it.claim(9).await;
    assert_eq!(running.len(), 5);
    let of = |key| running.iter().find(|job| job.schedule_key.as_deref() == Some(key)).unwrap();
    it.finish_all([(of("quick"), success()), (of("failing"), AttemptResult::failed("no"))]).await;
    tick(&it).await;
    assert_eq!(history(&it, "slow").await, ["running 1", "skipped overlap"]);
    assert_eq!(history(&it, "quick").await, ["succeeded 1", "pending 1"]);
    assert_eq!(history(&it, "failing").await, ["failed overlap", "pending 1"]);

    // A schedule that is made again has forgotten its job, but the two still do not overlap.
    it.ops.delete_runtime_schedule(&id("slow")).await.unwrap();
    set(&it, "slow", "3").await;
    tick(&it).await;
    assert_eq!(it.claim(9).await.len(), 2);
    it.finish(of("slow"), success()).await;
    assert_eq!(it.claim_one().await.payload, "3");
}

async fn a_schedule_that_cannot_be_fired_stops_no_other(database: TestDatabase) {
    let before = with_keys(database, "").await;
    for (key, payload) in
        [("good", r#"{"n":1}"#), ("zone", r#"{"n":3}"#), ("refused", r#"{"n":2}"#), ("payload", "{}")]
    {
        set(&before, key, payload).await;
    }
    let it = before.peer("a runtime_schedules = true, catch_up_window = '9000d', label = '{n}'").await;
    it.sql(r#"UPDATE @cronce_schedules SET zone = 'Mars/Olympus' WHERE payload = '{"n":3}'"#).await;
    it.refuse("INSERT", "NEW.label = '2'").await;
    let mut failed: Vec<String> = tick(&it).await.failures.into_iter().map(|(id, _)| id.key).collect();
    failed.sort();
    assert_eq!(failed, ["refused", "zone"]);
    assert_eq!(history(&it, "good").await, [r#"pending {"n":1}"#]);
    assert_eq!(history(&it, "payload").await, ["failed invalid"]);
    assert_eq!(fire(&it).await.schedules, 0);
    assert_eq!(set(&it, "zone", r#"{"n":1}"#).await, Saved::Changed);
}

async fn pages_cover_one_type_or_all(database: TestDatabase) {
    let it = Fixture::new(
        database,
        "a runtime_schedules = true\na-b runtime_schedules = true\na0 runtime_schedules = true",
    )
    .await;
    let timing = Timing::new(RARE, "UTC").unwrap();
    for (name, job_type) in it.types.iter() {
        for key in ["K", "k", "k/ö"] {
            let id = ScheduleId::new(name, key).unwrap();
            it.ops.set_runtime_schedule(job_type, &id, &timing, &Payload::none()).await.unwrap();
        }
    }
    let page = async |job_type, after: Option<ScheduleId>| {
        let page = it.ops.runtime_schedules(job_type, after.as_ref(), 2).await.unwrap();
        page.iter().map(|schedule| schedule.id.stored()).collect::<Vec<_>>()
    };
    assert_eq!(page(Some("a"), None).await, ["a/K", "a/k"]);
    assert_eq!(page(Some("a"), Some(id("k"))).await, ["a/k/ö"]);
    assert_eq!(page(None, Some(id("k"))).await, ["a/k/ö", "a0/K"]);
}

async fn jitter_delays_each_key_by_its_own_fixed_share(database: TestDatabase) {
    let it = with_keys(database, ", jitter = '30m', overlap = 'allow'").await;
    for key in 0..20 {
        set(&it, &key.to_string(), "1").await;
    }
    tick(&it).await;
    tick(&it).await;
    let shares = it
        .jobs("a")
        .await
        .into_iter()
        .map(|job| (job.run_at.since(job.tick.unwrap()).as_millis(), job.schedule_key));
    let shares = std::collections::BTreeMap::from_iter(shares);
    let minutes: Vec<u128> = shares.keys().map(|share| share / 60_000).collect();
    assert!(minutes.len() == 20 && minutes[0] < 10 && (20..30).contains(&minutes[19]), "{minutes:?}");
}
