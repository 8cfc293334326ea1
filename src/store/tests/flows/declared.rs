//! Flows that the config declares, and their `overlap`.

use super::*;
use crate::domain::schedule::cursor::Cursor;
use crate::domain::time::Time;

on_every_database!(
    every_way_of_making_a_root_makes_its_whole_flow,
    a_tick_is_skipped_until_the_last_job_of_the_flow_has_ended,
    flows_run_one_at_a_time_and_a_retry_waits_for_its_turn,
    a_job_that_waits_for_two_runs_holds_up_neither,
    a_root_that_another_run_enqueues_waits_for_its_own_turn,
    runs_that_wait_for_each_other_all_end,
    a_backfill_repeats_only_the_ticks_whose_flows_did_not_succeed,
);

const ETL: &str = "extract schedule = '@every 1h', payload = { n = 1 }, unique_key = '{n}', max_attempts = 2
    left after = 'extract', max_attempts = 1
    right after = ['extract']
    load after = ['left', 'right'], label = 'night {n}'
    other";

/// Moves the cursor back, so that one tick is due.
async fn fire(it: &Fixture) {
    let cursor = [Cursor::shared(
        "extract",
        it.schedules.get("extract").cloned(),
        it.node.types["extract"].schedule.clone(),
    )];
    it.scheduler.fire(&cursor, "host").await.unwrap();
    it.sql("UPDATE @job_schedules SET handled_until = handled_until - 3600000").await;
    it.scheduler.fire(&cursor, "host").await.unwrap();
}

async fn enqueue_root(it: &Fixture, number: i64) -> JobId {
    it.enqueue("extract", &json!({"n": number}).to_string()).await
}

async fn every_way_of_making_a_root_makes_its_whole_flow(database: TestDatabase) {
    let it = Fixture::new(database, ETL).await;
    for way in ["tick", "request", "insert", "reply"] {
        match way {
            "tick" => fire(&it).await,
            "request" => assert_eq!(enqueue_root(&it, 1).await, enqueue_root(&it, 1).await),
            "insert" => {
                it.sql(r#"INSERT INTO @jobs (type, payload) VALUES ('extract', '{"n":1}'), ('extract', '{"n":1}')"#).await;
                it.keep_up().await;
            }
            _ => {
                it.enqueue("other", "1").await;
                it.reply(&it.claim_one().await, json!([{"type": "extract", "payload": {"n": 1}}])).await;
            }
        }
        let mut ran = it.run_all("").await;
        ran[1..3].sort();
        assert_eq!(ran, ["extract", "left", "right", "load"], "{way}");
        let (root, load) =
            (it.jobs("extract").await.into_iter().rfind(|it| it.attempts > 0), it.jobs("load").await.pop());
        let (root, load) = (root.unwrap(), load.unwrap());
        assert_eq!(
            (load.flow, load.tick, load.label.as_deref()),
            (root.flow, root.tick, Some("night 1")),
            "{way}"
        );
        assert_eq!(
            (load.tick.is_some(), load.payload.as_str()),
            (way == "tick", root.payload.as_str()),
            "{way}"
        );
    }
    assert_eq!(it.number("SELECT COUNT(*) FROM @cronce_lines").await, 0);
    // A step that is enqueued by itself runs by itself.
    let alone = it.enqueue("load", r#"{"n":2}"#).await;
    assert_eq!((it.run_all("").await, it.job(alone).await.flow), (vec!["load".to_owned()], None));
}

async fn a_tick_is_skipped_until_the_last_job_of_the_flow_has_ended(database: TestDatabase) {
    let it = Fixture::new(database, ETL).await;
    fire(&it).await;
    // A root that only awaits its retry gives way, and takes its flow with it.
    it.finish(&it.claim_one().await, AttemptResult::failed("no")).await;
    fire(&it).await;
    let root = it.claim_one().await;
    assert_eq!(it.jobs("load").await[0].reason, Some(Reason::Upstream));

    it.reply(&root, json!([{"type": "other", "delay": "1h"}])).await;
    fire(&it).await;
    let record = it.jobs("extract").await.pop().unwrap();
    assert_eq!(record.note(), format!("overlap: the flow of job {} had not ended", root.id));
    it.end_delays().await;
    assert_eq!(it.run_all("").await.len(), 4);
    fire(&it).await;
    assert_eq!(it.run_all("").await.len(), 4);
}

async fn flows_run_one_at_a_time_and_a_retry_waits_for_its_turn(database: TestDatabase) {
    let it = Fixture::new(database, ETL).await;
    // A root that is not due holds up no other.
    it.enqueue_all("extract", [later(r#"{"n":0}"#)]).await;
    let (first, second) = (enqueue_root(&it, 1).await, enqueue_root(&it, 2).await);
    assert_eq!(
        it.standing(second).await,
        format!("pending overlap: it waits for the end of the flow of job {first}")
    );
    it.finish(&it.claim_one().await, success()).await;
    let transforms = it.claim(9).await;
    assert!(transforms.len() == 2 && transforms.iter().all(|job| job.flow == Some(FlowId::of(first))));
    let (left, right): (Vec<_>, Vec<_>) = transforms.iter().partition(|job| job.job_type.name == "left");
    it.finish(left[0], AttemptResult::failed("no")).await;
    assert!(it.claim(9).await.is_empty());
    it.finish(right[0], success()).await;

    it.retry(&[left[0].id]).await;
    it.end_delays().await;
    let mut flows = Vec::new();
    while let Some(job) = it.claim(1).await.pop() {
        it.finish(&job, success()).await;
        flows.extend(job.flow.map(|flow| flow.0));
    }
    assert_eq!(flows, [&[second.0; 4][..], &[1; 4], &[first.0; 2]].concat());
}

async fn a_job_that_waits_for_two_runs_holds_up_neither(database: TestDatabase) {
    let it = Fixture::new(database, ETL).await;
    for number in [1, 2] {
        enqueue_root(&it, number).await;
    }
    let loads = Vec::from_iter(it.jobs("load").await.iter().map(|job| job.id));
    it.post::<2>(json!([{"type": "other", "after": loads}, {"type": "extract", "payload": {"n": 3}, "after": [loads[1]]}])).await;
    // Nor does a root that a job of the run enqueues.
    it.reply(&it.claim_one().await, json!([{"type": "extract", "payload": {"n": 4}}])).await;
    assert_eq!(it.run_all("").await.len(), 4 * 4);
    assert_eq!(it.number("SELECT COUNT(*) FROM @jobs WHERE status <> 2").await, 0);
}

const TWO_ROOTS: &str = "a overlap = 'queue'\nafter_a after = 'a'\nb overlap = 'queue'\nafter_b after = 'b'";

async fn a_root_that_another_run_enqueues_waits_for_its_own_turn(database: TestDatabase) {
    let it = Fixture::new(database, TWO_ROOTS).await;
    it.enqueue("b", "1").await;
    it.finish(&it.claim_one().await, success()).await;
    let in_the_way = it.claim_one().await;
    it.enqueue("a", "1").await;
    it.reply(&it.claim_one().await, json!([{"type": "b"}])).await;
    // The first run of `a` has nothing to do but wait, and still keeps the second back.
    it.enqueue("a", "2").await;
    assert!(it.claim(9).await.is_empty());
    it.finish(&in_the_way, success()).await;
    assert_eq!(it.run_all("").await, ["b", "after_b", "after_a", "a", "after_a"]);
}

async fn runs_that_wait_for_each_other_all_end(database: TestDatabase) {
    let it = Fixture::new(database, TWO_ROOTS).await;
    it.post::<2>(json!([{"type": "a"}, {"type": "b"}])).await;
    for root in it.claim(9).await {
        it.reply(&root, json!([{"type": if root.job_type.name == "a" { "b" } else { "a" }}])).await;
    }
    assert_eq!(it.run_all("").await.len(), 6);

    // A root waits again, for a retried job that is behind it.
    let step = it.jobs("after_a").await[0].id;
    it.post::<1>(json!([{"type": "a", "after": [step]}])).await;
    it.retry(&[step]).await;
    assert_eq!(it.run_all("").await, ["after_a", "a", "after_a"]);
}

async fn a_backfill_repeats_only_the_ticks_whose_flows_did_not_succeed(database: TestDatabase) {
    let it = Fixture::new(database, ETL).await;
    let backfill = async |hours: &[i64]| {
        let job = |hour: &i64| it.schedules["extract"].backfill_job(Time(hour * 3_600_000), None).unwrap();
        let made = it.ops.backfill(&Vec::from_iter(hours.iter().map(job)), false).await.unwrap();
        Vec::from_iter(made.iter().map(|(tick, _)| tick.0 / 3_600_000))
    };
    backfill(&[1]).await;
    it.run_all("").await;
    backfill(&[2]).await;
    it.run_all("left").await;
    backfill(&[3]).await;
    it.finish(&it.claim_one().await, success()).await;
    assert_eq!(backfill(&[1, 2, 3, 4]).await, [2, 4]);
    assert_eq!(it.run_all("").await.len(), 3 + 4 + 4);
}
