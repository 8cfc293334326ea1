//! A flow is pruned whole, after all of it has ended.

use super::*;
use crate::domain::retention::Retention;
use std::collections::HashSet;

on_every_database!(
    a_flow_stays_whole_until_its_last_job_is_past_the_retention,
    a_flow_stays_while_it_has_one_of_a_types_newest_jobs_or_an_open_waiter,
    a_flow_that_is_larger_than_a_transaction_leaves_nothing,
);

const HOUR: Duration = Duration::from_secs(3600);
const TYPES: &str = "a max_attempts = 1\nwaiter";

/// Prunes as if `hours` had passed. Of the `forgotten` types, not even the newest jobs stay.
async fn prune(it: &Fixture, hours: i64, forgotten: &[&str]) -> i64 {
    let passed = hours * 3_600_000;
    it.sql(format!("UPDATE @jobs SET place = place - {passed} WHERE status > 1")).await;
    it.sql(format!("UPDATE @cronce_flows SET ended_at = ended_at - {passed}")).await;
    let retention = Retention { succeeded: HOUR, failed: 10 * HOUR };
    let forgotten: HashSet<String> = forgotten.iter().map(|name| name.to_string()).collect();
    for mut history in it.reaper.expired_history(&retention.into(), &forgotten).await.unwrap() {
        while !history.is_pruned() {
            it.reaper.prune(&mut history).await.unwrap();
        }
    }
    for mut flows in it.reaper.expired_flows(&retention.into(), &forgotten).await.unwrap() {
        while !flows.is_pruned() {
            assert!(it.reaper.prune_flows(&mut flows).await.unwrap().refused.is_none());
        }
    }
    it.number("SELECT COUNT(*) FROM @jobs").await
}

async fn assert_nothing_is_left(it: &Fixture) {
    for table in ["jobs", "job_attempts", "cronce_flows", "cronce_steps", "cronce_waits"] {
        assert_eq!(it.number(&format!("SELECT COUNT(*) FROM @{table}")).await, 0, "{table}");
    }
}

async fn a_flow_stays_whole_until_its_last_job_is_past_the_retention(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    it.post::<3>(chain(3)).await;
    it.finish(&it.claim_one().await, success()).await;
    assert_eq!(prune(&it, 99, &["a"]).await, 3);
    it.run_all("a").await;
    it.post::<2>(chain(2)).await;
    it.run_all("").await;
    assert_eq!(prune(&it, 0, &["a"]).await, 5);
    assert_eq!(prune(&it, 2, &["a"]).await, 3);
    prune(&it, 9, &["a"]).await;
    assert_nothing_is_left(&it).await;
}

async fn a_flow_stays_while_it_has_one_of_a_types_newest_jobs_or_an_open_waiter(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let [_, last] = it.post(chain(2)).await;
    it.waiter_for(last).await;
    it.run_all("").await;
    assert_eq!(prune(&it, 2, &["waiter"]).await, 3);
    assert_eq!(prune(&it, 2, &["a"]).await, 3);

    let delayed = it.enqueue_all("a", [later("1")]).await[0].id;
    it.post::<1>(json!([{"type": "waiter", "after": [delayed, last]}])).await;
    assert_eq!(prune(&it, 2, &["a", "waiter"]).await, 5);
    it.cancel(delayed).await;
    prune(&it, 2, &["a", "waiter"]).await;
    assert_nothing_is_left(&it).await;
}

async fn a_flow_that_is_larger_than_a_transaction_leaves_nothing(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let failed = it.enqueue("a", "1").await;
    it.run_all("a").await;
    it.try_post((0..4200).map(|_| json!({"type": "waiter", "after": [failed]})).collect()).await.unwrap();
    it.repair_flows().await;
    prune(&it, 11, &["a", "waiter"]).await;
    assert_nothing_is_left(&it).await;
}
