//! The indexes that the databases choose for a working node's statements.

use super::fixture::*;
use crate::domain::job::filter::{Filter, KeyFilter};
use crate::domain::{retention::Retention, schedule::cursor::Cursor};
use crate::store::{Payloads, db::session::recorder::statements_of};
use sea_orm::{ConnectionTrait, Statement};

const TYPES: &str = "plain unique_key = '{k}', on_success = ['hook'], expect_success_within = '1h'
    keyed lock_key = 'k', max_running = 5, overlap = 'queue'
    timed schedule = '@every 1s', start_within = '1h'
    turns fair_key = '{k}', lock_key = '{k}', ordered = true, unique_key = '{k}', on_duplicate = 'replace'
    root overlap = 'queue'
    step after = 'root', inputs = true
    hook";

/// A scan here would make each job cost more as the history grows.
#[tokio::test]
async fn no_statement_of_a_working_node_reads_the_whole_jobs_table() {
    let it = Fixture::new(TestDatabase::Sqlite, TYPES).await;
    let statements = statements_of(work_like_a_node(&it)).await;
    assert!(statements.len() > 100);
    let application = it.application().await;
    for Statement { sql, values, db_backend } in statements {
        let explain = Statement { sql: format!("EXPLAIN QUERY PLAN {sql}"), values, db_backend };
        for step in application.query_all_raw(explain).await.unwrap() {
            let step: String = step.try_get("", "detail").unwrap();
            let names_ids = ["WHERE", "AND"].map(|word| format!(r#"{word} "jobs"."id" IN (?"#));
            let uses_stage_for_ids = names_ids.iter().any(|it| sql.contains(it)) && step.contains("by_stage");
            let walks_ids = step.contains("rowid<");
            let is_large = |word: &str| {
                ["jobs", "flows", "steps", "waits", "waiter"].iter().any(|it| word.ends_with(it))
            };
            let scans = step.starts_with("SCAN") && step.split(' ').any(is_large);
            assert!(!scans && !walks_ids && !uses_stage_for_ids, "{step}\n{sql}");
        }
    }
}

mod mysql {
    use super::*;

    /// This fails both for an update that has lost its hint and for one that does not name its rows' keys.
    #[tokio::test]
    #[ignore = "needs MariaDB or MySQL; use tests/run"]
    async fn each_update_of_a_working_node_weighs_only_the_primary_key() {
        let it = Fixture::new(TestDatabase::MySql, TYPES).await;
        let mut updates = statements_of(work_like_a_node(&it)).await;
        updates.retain(|statement| statement.sql.starts_with("UPDATE"));
        assert!(updates.len() > 10);
        let application = it.application().await;
        for Statement { sql, values, db_backend } in updates {
            let explain = Statement { sql: format!("EXPLAIN {sql}"), values, db_backend };
            let plan = application.query_one_raw(explain).await.unwrap().unwrap();
            let weighed: Option<String> = plan.try_get("", "possible_keys").unwrap();
            assert_eq!(weighed.as_deref(), Some("PRIMARY"), "{sql}");
        }
    }
}

/// Unboxed, these futures overflow the stack of a test in a debug build.
async fn work_like_a_node(it: &Fixture) {
    Box::pin(work_on_a_flow(it)).await;
    Box::pin(work_on_single_jobs(it)).await;
}

async fn work_on_a_flow(it: &Fixture) {
    let root = it.enqueue("root", "1").await;
    it.finish(&it.claim_one().await, success()).await;
    let step = it.claim_one().await;
    it.worker.inputs(&step).await.unwrap();
    it.reaper.repair_steps(State::Pending, JobId(0)).await.unwrap();
    it.reaper.settle_left_over(JobId(0)).await.unwrap();
    it.ops.flow(step.flow.unwrap(), &Default::default(), 9).await.unwrap();
    let in_flow = it.ops.matching(&Filter { flow: step.flow, ..Filter::default() }, 9, Duration::ZERO).await;
    assert_eq!(in_flow.unwrap().items, [step.id, root]);
    it.finish(&step, success()).await;
    it.sql("UPDATE @cronce_flows SET ended_at = 1").await;
    let retention = Retention { succeeded: Duration::ZERO, failed: Duration::ZERO };
    let [mut flows, _] =
        it.reaper.expired_flows(&retention.into(), &["root", "step"].map(String::from).into()).await.unwrap();
    assert_eq!(it.reaper.prune_flows(&mut flows).await.unwrap().deleted, 2);
}

async fn work_on_single_jobs(it: &Fixture) {
    let cursor = [Cursor::shared(
        "timed",
        it.schedules.get("timed").cloned(),
        it.node.types["timed"].schedule.clone(),
    )];
    for _ in 0..2 {
        it.scheduler.fire(&cursor, "host").await.unwrap();
        it.sql("UPDATE @job_schedules SET handled_until = handled_until - 5000").await;
    }
    it.sql("INSERT INTO @jobs (type, payload, idempotency_key) VALUES ('plain', '{\"k\":0}', 'key')").await;
    it.enqueue_all("plain", (1..40).map(|key| request(&format!("{{\"k\":{key}}}")))).await;
    it.enqueue_all("keyed", (0..40).map(|_| request("1"))).await;
    it.enqueue_all(
        "hook",
        [EnqueueRequest { when: Some(When::After(Duration::from_secs(60))), ..request("1") }],
    )
    .await;
    for round in 0..3 {
        it.enqueue_all("turns", (0..80).map(|key| request(&format!("{{\"k\":{key}}}")))).await;
        it.keep_up().await;
        let claim = ClaimId::random();
        let jobs = it.claim_as(claim, 50).await;
        it.locks.renew(&jobs.iter().map(ClaimedJob::holding).collect::<Vec<_>>()).await.unwrap();
        it.worker.cancelled(&ids(&jobs)).await.unwrap();
        match round {
            0 => drop(it.dispatcher.release_unstarted(&[claim]).await.unwrap()),
            _ => it.finish_all(jobs.iter().map(|job| (job, success()))).await,
        }
    }
    it.claim(50).await;
    it.expire_leases().await;
    it.claim(50).await;
    it.reaper.recovery_needs().await.unwrap();
    it.reaper.recover_expired().await.unwrap();
    it.reaper.skip_late_jobs().await.unwrap();
    it.reaper.repair_lines("").await.unwrap();
    let key = Some(KeyFilter { key: "7".into(), types: it.types.keys().cloned().collect() });
    let by_key = Filter { key, before: Some(JobId(9999)), ..Filter::default() };
    assert!(it.ops.list(&by_key, 5, Payloads::Start).await.unwrap().items.len() > 1);
    it.sql("UPDATE @jobs SET place = 1 WHERE status > 1").await;
    let retention = Retention { succeeded: Duration::ZERO, failed: Duration::ZERO };
    for mut history in it.reaper.expired_history(&retention.into(), &Default::default()).await.unwrap() {
        it.reaper.prune(&mut history).await.unwrap();
    }
    let succeeded =
        Filter { job_type: Some("plain".into()), state: Some(State::Succeeded), ..Filter::default() };
    let id = it.ops.list(&succeeded, 5, Payloads::UpTo(99)).await.unwrap().items[0].id;
    it.ops.retry(&[id], &ById, false, false).await.unwrap();
    it.ops.cancel(&[id], &ById, false).await.unwrap();
    it.locks.recover_node(it.node.identity.id, Departure::Stopped).await.unwrap();
}
