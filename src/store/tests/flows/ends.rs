//! Every way in which a job ends reaches the jobs that wait for it.

use super::*;

on_every_database!(
    a_join_starts_only_after_all_that_it_waits_for,
    each_end_without_success_skips_the_waiter_in_the_same_commit,
    a_last_step_waits_for_the_jobs_before_one_that_was_skipped,
    a_follow_up_job_also_waits_for_the_job_that_it_follows,
    a_job_that_has_ended_can_be_waited_for_and_an_unknown_one_cannot,
    a_wait_that_is_added_as_its_job_ends_is_never_missed,
    a_job_can_wait_for_two_flows_that_end_at_once,
    a_waiting_job_keeps_its_time_and_its_key_and_takes_no_place_in_a_line,
    the_reaper_passes_on_what_an_older_release_did,
    ids_that_repeat_do_not_inherit_old_waits,
    a_waiter_that_the_database_refuses_holds_up_no_result,
);
on_every_server!(a_locked_waiter_holds_up_no_result_and_is_moved_later);

const TYPES: &str = "a max_attempts = 1\nwaiter";

async fn a_join_starts_only_after_all_that_it_waits_for(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let jobs = json!([{"type": "a", "ref": "x"}, {"type": "a", "ref": "y"}, {"type": "waiter", "after": ["x", "y", "x"]}]);
    let enqueued = it.try_post(jobs).await.unwrap();
    let ([x, y, join], flow) = ([0, 1, 2].map(|index| enqueued[index].id), FlowId::of(enqueued[0].id));
    assert!(enqueued.iter().all(|job| job.flow == Some(flow)));
    assert_eq!(it.standing(join).await, format!("pending waiting: it waits for job {y} (a) and 1 other"));
    let running = it.claim(9).await;
    assert_eq!((ids(&running), running[1].flow), (vec![x, y], Some(flow)));
    it.finish(&running[0], success()).await;
    assert_eq!(it.standing(join).await, format!("pending waiting: it waits for job {y} (a)"));
    let report = it.flow(x).await;
    assert_eq!(
        (report.counts_note(), report.state),
        ("1 pending, 1 running, 1 succeeded".into(), State::Running)
    );
    assert_eq!((report.progress, &report.steps[2].after), (1.0 / 3.0, &vec![x, y]));
    it.finish(&running[1], success()).await;
    assert_eq!(it.run_all("").await, ["waiter"]);
    assert_eq!(it.flow(x).await.state, State::Succeeded);
}

async fn each_end_without_success_skips_the_waiter_in_the_same_commit(database: TestDatabase) {
    let types = "late expire_after = '1h'\nkeyed unique_key = '{k}'\nshy lock_key = 'k', on_locked = 'discard'\nalways when = 'ended'";
    let it = Fixture::new(database, &format!("{TYPES}\n{types}")).await;
    let insert = async |job_type: &str, payload: &str| {
        it.sql(format!("INSERT INTO @jobs (type, payload) VALUES ('{job_type}', '{payload}')")).await;
        JobId(it.number("SELECT MAX(id) FROM @jobs").await)
    };
    it.enqueue_all("keyed", [later(r#"{"k":1}"#)]).await;
    it.enqueue("shy", "1").await;
    let lock_holder = it.claim_one().await;
    for (end, job_type, fate) in [
        ("failure", "a", "failed"),
        ("cancel", "a", "was cancelled"),
        ("cancel while it runs", "a", "was cancelled"),
        ("expiry", "late", "was skipped"),
        ("duplicate", "keyed", "was skipped"),
        ("invalid", "keyed", "failed"),
        ("discard", "shy", "was skipped"),
        ("lost lease", "a", "failed"),
    ] {
        let job = match end {
            "duplicate" => insert("keyed", r#"{"k":1}"#).await,
            "invalid" => insert("keyed", "{}").await,
            _ => it.enqueue(job_type, "1").await,
        };
        let waiter = it.waiter_for(job).await;
        let [second, _] = it
            .post(json!([{"type": "waiter", "after": [waiter]}, {"type": "always", "after": [waiter]}]))
            .await;
        match end {
            "failure" => it.finish(&it.claim_one().await, AttemptResult::failed("no")).await,
            "cancel" => it.cancel(job).await,
            "cancel while it runs" => {
                let running = it.claim_one().await;
                it.cancel(job).await;
                it.finish(&running, AttemptResult::new(Outcome::Cancelled, None)).await;
            }
            "expiry" => {
                it.sql(format!("UPDATE @jobs SET start_by = 1 WHERE id = {job}")).await;
                it.reaper.skip_late_jobs().await.unwrap();
            }
            "discard" => assert!(it.claim(1).await.is_empty()),
            "lost lease" => {
                it.finish(&lock_holder, success()).await;
                it.claim_one().await;
                it.expire_leases().await;
                it.reaper.recover_expired().await.unwrap();
            }
            _ => it.keep_up().await,
        }
        assert_eq!(it.standing(waiter).await, skipped_for(job, job_type, fate), "{end}");
        assert_eq!(it.standing(second).await, skipped_for(waiter, "waiter", "was skipped"), "{end}");
        assert_eq!(it.run_all("").await, ["always"], "{end}");
    }
    assert_eq!(it.number("SELECT COUNT(*) FROM @cronce_flows WHERE ended_at IS NULL").await, 0);
}

async fn a_last_step_waits_for_the_jobs_before_one_that_was_skipped(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let jobs = json!([
        {"type": "a", "ref": "x"},
        {"type": "a", "ref": "y"},
        {"type": "a", "ref": "join", "after": ["x", "y"]},
        {"type": "waiter", "after": ["join"], "when": "ended"},
    ]);
    let ([x, _, join, last], running) = (it.post(jobs).await, it.claim(9).await);
    it.finish(&running[0], AttemptResult::failed("no")).await;
    assert_eq!(it.standing(join).await, skipped_for(x, "a", "failed"));
    assert_eq!(
        it.standing(last).await,
        format!("pending waiting: it waits for the jobs before job {join} (a)")
    );
    it.finish(&running[1], success()).await;
    assert_eq!(it.run_all("").await, ["waiter"]);
}

async fn a_follow_up_job_also_waits_for_the_job_that_it_follows(database: TestDatabase) {
    let it = Fixture::new(database, "a\nedit unique_key = 'k', on_duplicate = 'replace'").await;
    it.enqueue("edit", "1").await;
    let started = it.claim_one().await;
    it.post::<2>(json!([{"type": "a", "ref": "a"}, {"type": "edit", "after": ["a"]}])).await;
    assert_eq!(it.run_all("").await, ["a"]);
    it.finish(&started, success()).await;
    assert_eq!(it.run_all("").await, ["edit"]);
}

async fn a_job_that_has_ended_can_be_waited_for_and_an_unknown_one_cannot(database: TestDatabase) {
    let it = Fixture::new(database, "a max_attempts = 1\nb\nwaiter").await;
    let [failed, succeeded] = it.post(json!([{"type": "a"}, {"type": "b"}])).await;
    it.run_all("a").await;
    assert_eq!(it.standing(it.waiter_for(failed).await).await, skipped_for(failed, "a", "failed"));
    let [last] = it.post(json!([{"type": "waiter", "after": [succeeded]}])).await;
    assert_eq!(it.job(succeeded).await.flow, Some(FlowId::of(succeeded)));
    assert_eq!(it.run_all("").await, ["waiter"]);
    // These are the ids that the new jobs themselves would get.
    for unknown in [last.0 + 1, last.0 + 2, -1] {
        let error =
            it.try_post(json!([{"type": "b"}, {"type": "waiter", "after": [unknown]}])).await.unwrap_err();
        assert!(error.to_string().contains(&format!("job {unknown}, but there is no such job")), "{error}");
    }
    assert_eq!(it.number("SELECT COUNT(*) FROM @jobs").await, 4);
}

/// The jobs are claimed before anything waits for them, so their successes try the way that skips all follow-ups.
async fn a_wait_that_is_added_as_its_job_ends_is_never_missed(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let producer = it.peer(TYPES).await;
    it.enqueue_all("a", (0..24).map(|_| request("1"))).await;
    for (round, job) in it.claim(24).await.iter().enumerate() {
        let finishing = async {
            // Each query lets the producers get one step further.
            for _ in 0..round {
                it.now().await;
            }
            it.finish(job, success()).await
        };
        tokio::join!(finishing, producer.waiter_for(job.id), producer.waiter_for(job.id));
    }
    assert_eq!(it.number("SELECT COUNT(*) FROM @jobs WHERE stage < 0").await, 0);
    // A waiter that is younger than the transaction which released it is not due by that one's clock.
    it.keep_up().await;
    assert_eq!(it.run_all("").await.len(), 48);
}

async fn a_job_can_wait_for_two_flows_that_end_at_once(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let other = it.peer(TYPES).await;
    for _ in 0..8 {
        let ([first, a], [_, b]) = (it.post(chain(2)).await, it.post(chain(2)).await);
        let [join] = it.post(json!([{"type": "waiter", "after": [a, b]}])).await;
        assert_eq!(it.job(join).await.flow, Some(FlowId::of(first)));
        it.finish_all(it.claim(9).await.iter().map(|job| (job, success()))).await;
        let last = it.claim(9).await;
        tokio::join!(it.finish(&last[0], success()), other.finish(&last[1], success()));
        assert_eq!(it.run_all("").await, ["waiter"]);
    }
}

async fn a_waiting_job_keeps_its_time_and_its_key_and_takes_no_place_in_a_line(database: TestDatabase) {
    let types = "a\nline lock_key = 'k', ordered = true, expire_after = '1h'\nedit unique_key = 'k', on_duplicate = 'replace'";
    let it = Fixture::new(database, types).await;
    let jobs = json!([
        {"type": "a", "ref": "a", "delay": "1h"},
        {"type": "a", "after": ["a"], "delay": "1h"},
        {"type": "line", "after": ["a"], "run_at": "2020-01-01"},
        {"type": "edit", "after": ["a"], "payload": 1},
        {"type": "line"},
    ]);
    let [first, delayed, _, edit, _] = it.post(jobs).await;
    assert_eq!(it.enqueue("edit", "2").await, edit);
    assert_eq!(it.reaper.skip_late_jobs().await.unwrap(), 0);
    assert_eq!(it.run_all("").await, ["line"]);
    it.sql(format!("UPDATE @jobs SET place = 1, ready_at = 1 WHERE id = {first}")).await;
    it.keep_up().await;
    it.finish(&it.claim_one().await, success()).await;
    let hour = "SELECT start_by - ready_at FROM @jobs WHERE type = 'line' AND status = 0";
    assert_eq!(it.number(hour).await, 3_600_000);
    assert_eq!(it.run_all("").await.len(), 2);
    assert_eq!(
        (it.job(edit).await.payload.as_str(), it.standing(delayed).await),
        ("2", "pending".to_owned())
    );
}

async fn the_reaper_passes_on_what_an_older_release_did(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let end = async |job: JobId, stage: i64| {
        it.sql(format!("UPDATE @jobs SET stage = {stage}, status = {} WHERE id = {job}", (stage - 4).max(0)))
            .await;
        it.repair_flows().await;
    };
    let ([first, second], [pruned, orphan]) = (it.post(chain(2)).await, it.post(chain(2)).await);
    it.sql(format!("DELETE FROM @jobs WHERE id = {pruned}")).await;
    end(first, 7).await;
    assert_eq!(it.standing(orphan).await, skipped_for(pruned, "a", "was deleted"));
    assert_eq!(it.standing(second).await, skipped_for(first, "a", "failed"));
    end(first, 2).await;
    assert_eq!(it.job(second).await.reason, Some(Reason::Waiting));
    end(first, 6).await;
    assert_eq!(it.claim_one().await.id, second);
}

async fn ids_that_repeat_do_not_inherit_old_waits(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let old: [JobId; 4] = it.post(chain(4)).await;
    it.sql(match database {
        TestDatabase::Sqlite => "DELETE FROM @jobs; DELETE FROM sqlite_sequence",
        TestDatabase::Postgres => "TRUNCATE @jobs RESTART IDENTITY",
        TestDatabase::MySql => "TRUNCATE @jobs",
    })
    .await;
    let new =
        it.post(json!([{"type": "a", "ref": "a"}, {"type": "a"}, {"type": "waiter", "after": ["a"]}])).await;
    assert_eq!(new, [old[0], old[1], old[2]]);
    assert_eq!(it.run_all("").await, ["a", "a", "waiter"]);
    assert_eq!(it.flow(new[0]).await.counts_note(), "2 succeeded");
}

async fn a_locked_waiter_holds_up_no_result_and_is_moved_later(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    // MySQL 5.7 cannot pass over a locked row, so there the result waits for it.
    if it.store.db.dialect() == (crate::store::db::dialect::Dialect::MySql { skips_locked: false }) {
        return;
    }
    let [first, second] = it.post(chain(2)).await;
    let (running, application) =
        (it.claim_one().await, it.hold(&format!("UPDATE @jobs SET priority = 0 WHERE id = {second}")).await);
    it.finish(&running, success()).await;
    assert_eq!(it.job(first).await.state, State::Succeeded);
    assert!(it.reaper.recovery_needs().await.unwrap().has_unsettled_jobs);
    let error = it.reaper.settle_left_over(JobId(0)).await.unwrap_err();
    assert!(error.to_string().contains(&format!("job {second} cannot be changed now")), "{error}");
    application.commit().await.unwrap();
    it.repair_flows().await;
    assert_eq!(it.claim_one().await.id, second);
    assert!(!it.reaper.recovery_needs().await.unwrap().has_unsettled_jobs);
}

async fn a_waiter_that_the_database_refuses_holds_up_no_result(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let first = it.enqueue("a", "1").await;
    let (refused, other) = (it.waiter_for(first).await, it.waiter_for(first).await);
    it.refuse("UPDATE", &format!("NEW.id = {refused}")).await;
    assert!(it.dispatcher.save_apart(&[finished(&it.claim_one().await, success())]).await.is_empty());
    assert_eq!(it.job(first).await.state, State::Succeeded);
    while it.reaper.settle_left_over(JobId(0)).await.is_ok() {}
    assert_eq!(ids(&it.claim(9).await), [other]);
}
