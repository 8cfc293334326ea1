//! Creating the tables, batched writes, and connections that break.

use super::fixture::*;
use crate::domain::settings::DatabaseSettings;
use crate::store::{StoreError, session::row, sql::sql};

on_every_database!(
    nodes_that_start_together_migrate_once,
    a_foreign_jobs_table_is_left_alone,
    a_newer_schema_still_opens,
    an_abandoned_transaction_cannot_swallow_later_writes,
    a_batched_update_keeps_null_apart_from_every_value,
);

async fn a_batched_update_keeps_null_apart_from_every_value(server: Server) {
    let it = Fixture::new(server, "a").await;
    let wanted = [
        (None, None, None),
        (Some(i64::MIN), Some(String::new()), Some(vec![])),
        (Some(-i64::MAX), Some("?".to_owned()), Some(vec![0])),
    ];
    let mut changes = Vec::new();
    for (number, text, bytes) in wanted.clone() {
        changes.push((it.enqueue("a", "1").await, row![exit_code: number, detail: text, output: bytes]));
    }
    it.store.write(async |tx| tx.update_jobs(changes.clone()).await).await.unwrap();
    let query = "SELECT exit_code, detail, output FROM @jobs ORDER BY id";
    let stored = it
        .store
        .read(async |db| db.all::<(Option<i64>, Option<String>, Option<Vec<u8>>)>(sql!(query)).await)
        .await
        .unwrap();
    assert_eq!(stored, wanted);
}

async fn nodes_that_start_together_migrate_once(server: Server) {
    let folder = tempfile::tempdir().unwrap();
    let settings = settings(server, folder.path());
    assert!(matches!(Store::open(&settings, Tables::Require).await, Err(StoreError::NoTables)));
    let ids =
        join_all((0..12).map(async |_| Store::open(&settings, Tables::Upgrade).await.unwrap().id())).await;
    assert!(ids.iter().all(|id| *id == ids[0]));
}

async fn a_foreign_jobs_table_is_left_alone(server: Server) {
    let it = Fixture::new(server, "a").await;
    it.sql("CREATE TABLE @app_jobs (queue TEXT)").await;
    let settings =
        DatabaseSettings { table_prefix: format!("{}app_", it.settings.table_prefix), ..it.settings.clone() };
    // A second try would get further if the first had left anything behind.
    for _ in 0..2 {
        let error = Store::open(&settings, Tables::Upgrade).await.err().unwrap();
        assert!(error.is_misconfiguration() && error.to_string().contains("set `table_prefix`"), "{error}");
    }
}

async fn a_newer_schema_still_opens(server: Server) {
    let it = Fixture::new(server, "a").await;
    it.sql("ALTER TABLE @jobs ADD COLUMN from_the_future BIGINT").await;
    it.sql("UPDATE @cronce_meta SET number = 99 WHERE name = 'version'").await;
    let older = it.peer("a").await;
    assert_eq!(older.enqueue("a", "1").await, older.claim_one().await.id);
    assert_eq!(it.number("SELECT number FROM @cronce_meta WHERE name = 'version'").await, 99);
}

async fn an_abandoned_transaction_cannot_swallow_later_writes(server: Server) {
    let it = Fixture::new(server, "a").await;
    let (inserted, is_inserted) = tokio::sync::watch::channel(());
    let abandoned = it.store.write(async |tx| {
        tx.run(sql!("INSERT INTO @jobs (type, payload) VALUES ('a', '0')")).await?;
        inserted.send_replace(());
        std::future::pending::<crate::store::Result<()>>().await
    });
    let mut is_inserted = is_inserted;
    tokio::select! { _ = abandoned => {}, _ = is_inserted.changed() => {} }
    it.enqueue("a", "1").await;
    let seen = it.peer("a").await.jobs("a").await;
    assert_eq!(seen.iter().map(|job| job.payload.as_str()).collect::<Vec<_>>(), ["1"]);
}
