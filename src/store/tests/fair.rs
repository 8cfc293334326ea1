//! `fair_key`: keys take turns.

use super::fixture::*;
use crate::store::db::dialect::Dialect;
use crate::testing::wait_until;
use std::collections::BTreeMap;

on_every_database!(
    a_small_tenant_starts_within_one_round,
    one_claim_shares_its_slots_evenly_and_leaves_none_idle,
    priority_comes_before_turns,
    turns_hold_under_a_limit_on_the_whole_type,
    a_tenant_at_its_own_limit_holds_up_no_other,
    other_types_take_turns_with_backlogs,
    a_job_whose_optional_key_is_absent_gets_its_turn,
    inserted_retried_and_older_jobs_take_turns_too,
);
on_every_server!(a_locked_row_does_not_use_up_its_keys_turns);

const FAIR: &str = "a fair_key = '{t}'";

fn tenant(name: impl std::fmt::Display) -> EnqueueRequest {
    request(&format!(r#"{{"t":"{name}"}}"#))
}

async fn backlog(it: &Fixture, tenants: usize, each: usize) {
    it.enqueue_all("a", (0..tenants * each).map(|number| tenant(number / each))).await;
}

fn tenants_of(jobs: &[ClaimedJob]) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    for job in jobs {
        *counts.entry(job.payload.split('"').nth(3).unwrap_or("none")).or_default() += 1;
    }
    counts
}

/// Runs jobs one after another, with `slots` free at each claim.
async fn run(it: &Fixture, count: usize, slots: usize) -> Vec<ClaimedJob> {
    let mut ran = Vec::new();
    for _ in 0..count {
        let jobs = it.claim(slots).await;
        assert_eq!(jobs.len(), 1);
        it.finish(&jobs[0], success()).await;
        ran.extend(jobs);
    }
    ran
}

async fn a_small_tenant_starts_within_one_round(database: TestDatabase) {
    let it = Fixture::new(database, FAIR).await;
    backlog(&it, 6, 200).await;
    let first = run(&it, 12, 1).await;
    assert_eq!(tenants_of(&first).into_values().collect::<Vec<_>>(), [2; 6]);
    assert!(ids(&first).iter().all(|id| (id.0 - 1) % 200 < 2), "each tenant's oldest jobs go first");
    it.enqueue_all("a", [tenant("small")]).await;
    assert_eq!(tenants_of(&run(&it, 7, 1).await).len(), 7);
}

async fn one_claim_shares_its_slots_evenly_and_leaves_none_idle(database: TestDatabase) {
    let it = Fixture::new(database, FAIR).await;
    backlog(&it, 1, 100).await;
    assert_eq!(it.claim(16).await.len(), 16);
    it.enqueue_all("a", (0..50).map(|_| tenant("second")).chain(["x", "y"].map(tenant))).await;
    assert_eq!(tenants_of(&it.claim(16).await), [("0", 7), ("second", 7), ("x", 1), ("y", 1)].into());
    it.enqueue_all("a", (100..400).map(tenant)).await;
    assert_eq!(tenants_of(&it.claim(40).await).len(), 40);
}

async fn priority_comes_before_turns(database: TestDatabase) {
    let it = Fixture::new(database, &format!("{FAIR}\nb priority = 1")).await;
    backlog(&it, 2, 20).await;
    let urgent = |priority| EnqueueRequest { priority: Some(priority), ..tenant(format!("at {priority}")) };
    it.enqueue_all("a", [2, 2, 3, -1].map(urgent)).await;
    it.enqueue("b", "1").await;
    assert_eq!(
        tenants_of(&it.claim(6).await),
        [("0", 1), ("1", 1), ("at 2", 2), ("at 3", 1), ("none", 1)].into()
    );
}

async fn turns_hold_under_a_limit_on_the_whole_type(database: TestDatabase) {
    for keys in ["max_running = 1", "overlap = 'queue'"] {
        let it = Fixture::new(database, &format!("{FAIR}, {keys}")).await;
        backlog(&it, 2, 100).await;
        let running = it.claim_one().await;
        for _ in 0..3 {
            assert!(it.claim(16).await.is_empty());
        }
        let small = it.enqueue_all("a", [tenant("small")]).await[0].id;
        assert!(matches!(it.job(small).await.reason, Some(Reason::Limited | Reason::Overlap)));
        it.finish(&running, success()).await;
        assert_eq!(tenants_of(&run(&it, 3, 16).await).len(), 3, "{keys}");
    }
}

async fn a_tenant_at_its_own_limit_holds_up_no_other(database: TestDatabase) {
    let it = Fixture::new(database, &format!("{FAIR}, limit_key = '{{t}}', max_running = 1")).await;
    backlog(&it, 1, 100).await;
    it.keep_up().await;
    let running = it.claim_one().await;
    it.enqueue_all("a", [tenant("small")]).await;
    it.finish(&running, success()).await;
    assert_eq!(tenants_of(&run(&it, 2, 1).await).len(), 2);
}

async fn other_types_take_turns_with_backlogs(database: TestDatabase) {
    let it =
        Fixture::new(database, &format!("{FAIR}\nb fair_key = '{{t}}'\nmail\nurgent priority = 1")).await;
    backlog(&it, 1, 50).await;
    it.enqueue_all("b", (0..50).map(|_| tenant("b"))).await;
    assert_eq!(tenants_of(&run(&it, 6, 1).await), [("0", 3), ("b", 3)].into());
    it.enqueue_all("mail", (0..50).map(|_| tenant("mail"))).await;
    let mut ran = Vec::new();
    for _ in 0..9 {
        it.enqueue_all("urgent", [tenant("urgent")]).await;
        ran.extend(run(&it, 2, 1).await);
    }
    assert_eq!(tenants_of(&ran), [("0", 3), ("b", 3), ("mail", 3), ("urgent", 9)].into());
}

async fn a_job_whose_optional_key_is_absent_gets_its_turn(database: TestDatabase) {
    let it = Fixture::new(database, "a fair_key = '{t?}', expire_after = '1h'").await;
    backlog(&it, 1, 50).await;
    it.enqueue("a", "{}").await;
    assert_eq!(tenants_of(&run(&it, 2, 1).await), [("0", 1), ("none", 1)].into());
}

async fn inserted_retried_and_older_jobs_take_turns_too(database: TestDatabase) {
    let old = Fixture::new(database, "a").await;
    backlog(&old, 1, 50).await;
    let it = old.peer(FAIR).await;
    it.sql(r#"INSERT INTO @jobs (type, payload) VALUES ('a', '{"t":"inserted"}')"#).await;
    it.keep_up().await;
    let round = it.claim(2).await;
    assert_eq!(tenants_of(&round), [("0", 1), ("inserted", 1)].into());
    it.finish_all(round.iter().map(|job| (job, AttemptResult::lost("gone")))).await;
    assert_eq!(tenants_of(&it.claim(2).await), [("0", 1), ("inserted", 1)].into());
    // An older node puts a job back in the queue without its lane.
    it.enqueue_all("a", [tenant("unnamed")]).await;
    it.sql("UPDATE @jobs SET gate = NULL").await;
    assert_eq!(it.claim(64).await.len(), 50);
}

async fn a_locked_row_does_not_use_up_its_keys_turns(database: TestDatabase) {
    let it = Fixture::new(database, FAIR).await;
    backlog(&it, 1, 3).await;
    let heads = it.heads().await;
    let application = it.hold("UPDATE @jobs SET priority = 0 WHERE id = 1").await;
    let claim = async || ids(&it.finish_and_claim(&[], heads.clone(), ClaimId::random(), 1).await);
    if it.store.db.dialect() == (Dialect::MySql { skips_locked: false }) {
        // MySQL 5.7 cannot skip the row, so the type first waits for a few seconds.
        wait_until("the job behind the locked one starts", async || claim().await == [JobId(2)]).await;
    } else {
        assert_eq!([claim().await, claim().await].concat(), [JobId(2)]);
    }
    application.commit().await.unwrap();
}
