//! Batched writes, and connections that break.

use super::fixture::*;
use crate::store::jobs::rows::update_jobs;
use entity::jobs::{self, Column, Entity as Jobs};
use sea_orm::{ActiveValue::Set, DerivePartialModel, QueryOrder};

on_every_database!(
    a_batched_update_keeps_null_apart_from_every_value,
    an_abandoned_transaction_cannot_swallow_later_writes,
);

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct OneOfEachKind {
    exit_code: Option<i64>,
    detail: Option<String>,
    output: Option<Vec<u8>>,
}

async fn a_batched_update_keeps_null_apart_from_every_value(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let wanted = [
        (None, None, None),
        (Some(i64::MIN), Some(String::new()), Some(vec![])),
        (Some(-i64::MAX), Some("?".to_owned()), Some(vec![0])),
    ];
    let mut changes = Vec::new();
    for (number, text, bytes) in wanted.clone() {
        let change = jobs::ActiveModel {
            exit_code: Set(number),
            detail: Set(text),
            output: Set(bytes),
            ..Default::default()
        };
        changes.push((it.enqueue("a", "1").await, change));
    }
    it.store.db.write(async |tx| update_jobs(tx, changes.clone()).await).await.unwrap();
    let stored: Vec<OneOfEachKind> =
        it.store.db.read(async |db| db.rows(db.select(Jobs).order_by_asc(Column::Id)).await).await.unwrap();
    assert_eq!(
        stored.into_iter().map(|row| (row.exit_code, row.detail, row.output)).collect::<Vec<_>>(),
        wanted
    );
}

async fn an_abandoned_transaction_cannot_swallow_later_writes(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let inserted = tokio::sync::Notify::new();
    let abandoned = it.store.db.write(async |tx| {
        tx.execute_raw(&it.with_prefix("INSERT INTO @jobs (type, payload) VALUES ('a', '0')")).await?;
        inserted.notify_one();
        std::future::pending::<crate::store::Result<()>>().await
    });
    tokio::select! { ended = abandoned => panic!("{ended:?}"), () = inserted.notified() => {} }
    it.enqueue("a", "1").await;
    let seen = it.peer("a").await.jobs("a").await;
    assert_eq!(seen.iter().map(|job| job.payload.as_str()).collect::<Vec<_>>(), ["1"]);
}
