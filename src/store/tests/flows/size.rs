//! What a large flow costs, counted in statements. `benches` has the times.

use super::*;
use crate::store::db::session::recorder::statements_of;

on_every_database!(
    an_end_costs_the_same_in_a_flow_of_any_size,
    a_long_chain_is_skipped_and_revived_in_few_statements,
    a_job_in_no_flow_never_touches_the_tables_of_flows,
);

const TYPES: &str = "a max_attempts = 1\nwaiter\nkeyed lock_key = 'k'";

async fn an_end_costs_the_same_in_a_flow_of_any_size(database: TestDatabase) {
    let mut costs = Vec::new();
    for size in [3, 1500] {
        let (wide, long) = (Fixture::new(database, TYPES).await, Fixture::new(database, TYPES).await);
        wide.waiter_for(wide.enqueue("a", "1").await).await;
        wide.reply(&wide.claim_one().await, (0..size).map(|_| json!({"type": "a"})).collect()).await;
        long.try_post(chain(size)).await.unwrap();
        for it in [wide, long] {
            let job = it.claim_one().await;
            let statements = statements_of(it.finish(&job, success())).await;
            costs.push(Vec::from_iter(
                statements.iter().map(|statement| statement.sql.replace(&it.settings.table_prefix, "")),
            ));
        }
    }
    assert_eq!(costs[..2], costs[2..]);
}

/// The chain is longer than one batch of an enqueue, and than one transaction may move.
async fn a_long_chain_is_skipped_and_revived_in_few_statements(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let first = it.try_post(chain(4300)).await.unwrap()[0].id;
    let skipping = async {
        it.finish(&it.claim_one().await, AttemptResult::failed("no")).await;
        assert!(it.reaper.recovery_needs().await.unwrap().has_unsettled_jobs);
        it.repair_flows().await;
    };
    let reviving = async {
        it.retry(&[first]).await;
        it.repair_flows().await;
    };
    assert!(statements_of(skipping).await.len() < 430);
    assert_eq!(it.flow(first).await.counts_note(), "1 failed, 4299 skipped");
    assert!(statements_of(reviving).await.len() < 430);
    assert_eq!(it.flow(first).await.counts_note(), "4300 pending");
    assert_eq!(ids(&it.claim(9).await), [first]);
}

async fn a_job_in_no_flow_never_touches_the_tables_of_flows(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let working = async {
        let [failing, ..] = it.post::<3>(json!([{"type": "a"}, {"type": "waiter"}, {"type": "keyed"}])).await;
        it.sql("INSERT INTO @jobs (type) VALUES ('waiter')").await;
        it.keep_up().await;
        assert_eq!(it.run_all("a").await.len(), 4);
        it.retry(&[failing]).await;
        it.cancel(failing).await;
    };
    for statement in statements_of(working).await {
        assert!(
            !["cronce_flows", "cronce_steps", "cronce_waits"].iter().any(|it| statement.sql.contains(it)),
            "{statement}"
        );
    }
}
