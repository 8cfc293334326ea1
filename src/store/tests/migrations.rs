//! Creating and upgrading the tables, also while they are in use.

use super::fixture::*;
use crate::domain::settings::DatabaseSettings;
use crate::store::{Payloads, db::migrate::migrate};
use crate::testing::{private_tables, wait_until};
use migration::{
    MigrationName, MigrationTrait, OLDEST_FORMAT_FOR_COMMANDS, SchemaManager, async_trait::async_trait, live,
    migrations,
};
use sea_orm::DbErr;
use sea_orm::sea_query::{ColumnDef, Index};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

on_every_database!(
    nodes_that_start_together_migrate_once,
    a_foreign_jobs_table_is_left_alone,
    a_newer_schema_still_opens,
    a_job_in_a_stage_from_a_later_release_is_pending_and_left_alone,
    commands_work_on_an_old_format_and_a_node_upgrades_it,
    a_migration_that_was_cut_off_can_be_repeated,
);
on_every_server!(renewals_go_on_while_a_migration_waits_for_the_table);

const FORMAT: &str = "SELECT number FROM @cronce_meta WHERE name = 'version'";

#[derive(Clone, Copy)]
enum Change {
    Column,
    Index,
}

/// A migration such as a later release may have.
struct Later {
    table: String,
    change: Change,
    tries: Arc<AtomicUsize>,
}

impl MigrationName for Later {
    fn name(&self) -> &str {
        "later"
    }
}

#[async_trait]
impl MigrationTrait for Later {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        self.tries.fetch_add(1, SeqCst);
        match self.change {
            Change::Column => {
                live::add_column(manager, &self.table, ColumnDef::new("later").big_integer().take()).await
            }
            Change::Index => {
                live::add_index(manager, &self.table, "by_tick", Index::create().col("tick").take()).await
            }
        }
    }
}

async fn migrate_further(it: &Fixture, change: Change, tries: &Arc<AtomicUsize>) {
    let mut all = migrations(&it.settings.table_prefix);
    all.push(Box::new(Later { table: it.with_prefix("@jobs"), change, tries: tries.clone() }));
    migrate(&it.store.db, &all).await.unwrap();
    assert_eq!(it.number(FORMAT).await, all.len() as i64);
}

/// Fails unless the column exists, or the index does and can be used.
async fn assert_changed(it: &Fixture, database: TestDatabase, change: Change) {
    let query = match (change, database) {
        (Change::Column, _) => "SELECT COUNT(*) + 1 FROM @jobs WHERE later = 1",
        (Change::Index, TestDatabase::Sqlite) => {
            "SELECT COUNT(*) FROM sqlite_master WHERE name = '@jobs_by_tick'"
        }
        (Change::Index, TestDatabase::MySql) => {
            "SELECT COUNT(*) + 1 FROM @jobs FORCE INDEX (by_tick) WHERE tick = 1"
        }
        (Change::Index, TestDatabase::Postgres) => {
            "SELECT COUNT(*) FROM pg_index WHERE indexrelid = to_regclass('@jobs_by_tick') AND indisvalid"
        }
    };
    assert_eq!(it.number(query).await, 1);
}

async fn nodes_that_start_together_migrate_once(database: TestDatabase) {
    let folder = tempfile::tempdir().unwrap();
    let settings = private_tables(database, folder.path());
    let error = Store::open(&settings, Tables::Require).await.err().unwrap();
    assert!(error.to_string().contains("no cronce tables yet"), "{error}");
    let ids =
        join_all((0..12).map(async |_| Store::open(&settings, Tables::Upgrade).await.unwrap().id())).await;
    assert!(ids.iter().all(|id| *id == ids[0]));
}

async fn a_foreign_jobs_table_is_left_alone(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    it.sql("CREATE TABLE @app_jobs (queue TEXT)").await;
    let settings =
        DatabaseSettings { table_prefix: format!("{}app_", it.settings.table_prefix), ..it.settings.clone() };
    // A second try would get further if the first had left anything behind.
    for _ in 0..2 {
        let error = Store::open(&settings, Tables::Upgrade).await.err().unwrap();
        assert!(error.is_misconfiguration() && error.to_string().contains("set `table_prefix`"), "{error}");
    }
}

async fn a_newer_schema_still_opens(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    it.sql("ALTER TABLE @jobs ADD COLUMN from_the_future BIGINT").await;
    it.sql("UPDATE @cronce_meta SET number = 99 WHERE name = 'version'").await;
    let older = it.peer("a").await;
    assert_eq!(older.enqueue("a", "1").await, older.claim_one().await.id);
    assert_eq!(it.number(FORMAT).await, 99);
}

async fn a_job_in_a_stage_from_a_later_release_is_pending_and_left_alone(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let id = it.enqueue("a", "1").await;
    let spare = *Stage::SPARE_CODES.start();
    it.sql(format!("UPDATE @jobs SET stage = {spare}")).await;
    it.keep_up().await;
    assert!(it.claim(9).await.is_empty());
    assert_eq!((it.job(id).await.state, it.number("SELECT stage FROM @jobs").await), (State::Pending, spare));
    assert_eq!(State::of(it.ops.tallies().await.unwrap()[0].stage), State::Pending);
    assert_eq!(it.jobs("a").await.iter().map(|job| job.id).collect::<Vec<_>>(), [id]);
    it.ops.cancel(&[id], &ById, false).await.unwrap();
    assert_eq!(it.job(id).await.state, State::Cancelled);
}

async fn commands_work_on_an_old_format_and_a_node_upgrades_it(database: TestDatabase) {
    let it = Fixture::new(database, "a\nordered lock_key = 'k', ordered = true").await;
    let settings = DatabaseSettings { table_prefix: it.with_prefix("@old_"), ..it.settings.clone() };
    let empty = crate::store::db::database::Database::connect(&settings, true).await.unwrap();
    migrate(&empty, &migrations(&settings.table_prefix)[..OLDEST_FORMAT_FOR_COMMANDS]).await.unwrap();
    let format = async || it.number(&FORMAT.replace('@', "@old_")).await;

    for tables in [Tables::Require, Tables::CreateIfNone] {
        let ops = Store::open(&settings, tables).await.unwrap().for_ops();
        let job = || NewJob::new(&it.types["a"], request("1")).into_iter();
        let id = ops.enqueue(job, |_| ()).await.unwrap()[0].id;
        assert_eq!(ops.cancel(&[id], &ById, false).await.unwrap().done, [id]);
        assert_eq!(ops.retry(&[id], &ById, false, false).await.unwrap().done, [id]);
        assert_eq!(ops.list(&Default::default(), 1, Payloads::Whole).await.unwrap().items[0].id, id);
        assert_eq!(ops.job(id).await.unwrap().unwrap().state, State::Pending);
        let ordered = || NewJob::new(&it.types["ordered"], request("1")).into_iter();
        assert!(ops.enqueue(ordered, |_| ()).await.unwrap_err().to_string().contains("cronce migrate"));
        assert_eq!(format().await, OLDEST_FORMAT_FOR_COMMANDS as i64);
    }
    Store::open(&settings, Tables::Upgrade).await.unwrap();
    assert_eq!(format().await, migrations("").len() as i64);
    assert_eq!(it.number("SELECT COUNT(*) FROM @old_jobs WHERE has_follow_up = 0").await, 2);
}

async fn a_migration_that_was_cut_off_can_be_repeated(database: TestDatabase) {
    for change in [Change::Column, Change::Index] {
        let (it, tries) = (Fixture::new(database, "a").await, Arc::default());
        migrate_further(&it, change, &tries).await;
        it.sql("UPDATE @cronce_meta SET number = 1 WHERE name = 'version'").await;
        if database == TestDatabase::Postgres {
            it.sql("UPDATE pg_index SET indisvalid = false WHERE indexrelid = to_regclass('@jobs_by_tick')")
                .await;
        }
        migrate_further(&it, change, &tries).await;
        assert_changed(&it, database, change).await;
    }
}

/// An application's open transaction keeps the migration from ending, as a large table would. A plain
/// `CREATE INDEX` or `ALTER TABLE` would hold up every renewal until then.
async fn renewals_go_on_while_a_migration_waits_for_the_table(database: TestDatabase) {
    for change in [Change::Column, Change::Index] {
        let (it, tries) = (Fixture::new(database, "a").await, Arc::<AtomicUsize>::default());
        it.enqueue_all("a", (0..1000).map(|_| request("1"))).await;
        let holding = [it.claim_one().await.holding()];
        let application = it.uncommitted_insert().await;
        let is_building = async || {
            database == TestDatabase::Postgres
                && it.number("SELECT COUNT(*) FROM pg_class WHERE relname = '@jobs_by_tick'").await == 1
        };
        let renewing = async {
            let renews_while_stuck = async || {
                let is_stuck = tries.load(SeqCst) > 1 || is_building().await;
                assert_eq!(it.locks.renew(&holding).await.unwrap(), NotRenewed::default());
                is_stuck
            };
            wait_until("the migration is stuck", renews_while_stuck).await;
            assert_eq!(it.number(FORMAT).await, migrations("").len() as i64);
            application.commit().await.unwrap();
        };
        tokio::join!(migrate_further(&it, change, &tries), renewing);
        assert_changed(&it, database, change).await;
    }
}
