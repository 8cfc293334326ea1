//! Creates and upgrades the tables, safely when nodes start together and while others work.
//!
//! sea-orm's own migrator would not do: it takes no lock, so most of several nodes that start together fail,
//! and an older binary fails on a migration that it does not know.

use super::batch::insert_all;
use super::database::Database;
use super::dialect::Dialect;
use super::error::{ErrorKind, Result, StoreError};
use super::meta::{meta_row, read_meta, set_meta};
use super::session::Session;
use crate::domain::{ids::random_id, uptime::Uptime};
use entity::meta::{self, Entity as Meta, MetaKey};
use migration::{MigrationTrait, OLDEST_FORMAT_FOR_COMMANDS, SchemaManager, TABLES, migrations};
use sea_orm::ActiveValue::Set;
use sea_orm::sea_query::{ColumnDef, Expr, Func, Query, SelectStatement, Table};
use std::{pin::pin, time::Duration};

/// How long a node waits for another node's migration, or for a table that stays in use.
const PATIENCE: Duration = Duration::from_secs(600);
const WARN_AFTER: Duration = Duration::from_secs(2);
const WAIT_FOR_OTHER_MIGRATION: Duration = Duration::from_millis(50);
/// Each try holds up other nodes briefly, so the wait between tries must let their renewals through.
const WAIT_FOR_BUSY_TABLE: Duration = Duration::from_secs(2);

/// "cronce" in ASCII.
const POSTGRES_LOCK: i64 = 0x6372_6F6E_6365;
const MYSQL_LOCK: &str = "cronce migration";

/// What opening a store may do to its tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tables {
    /// Nothing.
    Require,
    CreateIfNone,
    /// Create them, or bring them up to date. A process that runs jobs needs this.
    Upgrade,
}

type Migrations = [Box<dyn MigrationTrait>];

/// Returns the store's id. With current tables it runs no DDL, and so needs no right to.
pub async fn prepare_tables(database: &Database, tables: Tables) -> Result<i64> {
    let format = database.read(stored_format).await?;
    let moved_at =
        async |db: &Session| db.column::<i64, _>(meta_row(db, MetaKey::MovedAt), meta::Column::Number).await;
    if database.is_sqlite() && format > 0 && !database.read(moved_at).await?.is_empty() {
        return Err(StoreError::Moved);
    }
    if database.is_sqlite() && tables != Tables::Require {
        // With a write-ahead log, readers and the writer do not block each other. The file keeps this mode.
        database.read(async |db| db.execute_raw("PRAGMA journal_mode = WAL").await).await?;
    }
    let migrations = migrations(database.prefix());
    match (tables, format) {
        // A newer format is fine, since migrations only add.
        _ if format >= migrations.len() => {}
        (Tables::Upgrade | Tables::CreateIfNone, 0) => migrate(database, &migrations).await?,
        (Tables::Upgrade, _) => upgrade(database, &migrations, format).await?,
        (Tables::Require, 0) => return Err(StoreError::NoTables),
        _ if format < OLDEST_FORMAT_FOR_COMMANDS => return Err(StoreError::Outdated),
        _ => {}
    }
    let has_migrated = tables == Tables::Upgrade || format == 0;
    database.set_format(if has_migrated { format.max(migrations.len()) } else { format });
    Ok(database.read(async |db| read_meta(db, MetaKey::StoreId).await).await?.number)
}

/// Migrates tables that are in use, and tells the operator how that goes.
async fn upgrade(database: &Database, migrations: &Migrations, from: usize) -> Result<()> {
    let to = migrations.len();
    let mut migrating = pin!(migrate(database, migrations));
    let migrated = match tokio::time::timeout(WARN_AFTER, &mut migrating).await {
        Ok(migrated) => migrated,
        Err(_) => {
            tracing::warn!(
                "still upgrading the tables; they may be large, or in use by a long transaction such as a backup"
            );
            migrating.await
        }
    };
    migrated.map_err(|cause| StoreError::NotUpgraded { from, to, cause: Box::new(cause) })?;
    tracing::info!(from, to, "the tables have a new storage format");
    Ok(())
}

/// Applies those of `migrations` that the store has not had.
pub async fn migrate(database: &Database, migrations: &Migrations) -> Result<()> {
    // A database user may be allowed only a few connections, so the idle ones make way.
    database.close_idle().await;
    // These connections are closed afterwards, so that no setting of a migration stays with them.
    let database = database.with_own_connections().with_timeout(PATIENCE);
    let give_up = Uptime::now() + PATIENCE;
    while !give_up.has_passed() {
        let pause = match try_under_lock(&database, migrations).await? {
            MigrationTry::Applied => {
                database.close_idle().await;
                return Ok(());
            }
            MigrationTry::AnotherMigrates => WAIT_FOR_OTHER_MIGRATION,
            MigrationTry::TableIsBusy => WAIT_FOR_BUSY_TABLE,
        };
        tokio::time::sleep(pause).await;
    }
    Err(StoreError::TablesBusy(PATIENCE))
}

enum MigrationTry {
    Applied,
    AnotherMigrates,
    TableIsBusy,
}

async fn try_under_lock(database: &Database, migrations: &Migrations) -> Result<MigrationTry> {
    let apply_unless_busy = async |db: &Session| match apply(db, migrations).await {
        Err(error)
            if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Duplicate | ErrorKind::Locked) =>
        {
            Ok(MigrationTry::TableIsBusy)
        }
        applied => applied.map(|()| MigrationTry::Applied),
    };
    match database.dialect() {
        // A transaction holds the whole file.
        Dialect::Sqlite => {
            database.write(async |tx| apply(tx, migrations).await.map(|()| MigrationTry::Applied)).await
        }
        // A concurrent index build cannot run in a transaction, and a lock outside one is unsafe behind a pooler.
        // So one connection's transaction only holds the lock, while a second connection migrates.
        Dialect::Postgres => {
            database
                .write(async |tx| {
                    // Waiting for the lock inside a statement would deadlock with the holder's index build.
                    if !tx.value::<bool>(&call("pg_try_advisory_xact_lock", [POSTGRES_LOCK.into()])).await? {
                        return Ok(MigrationTry::AnotherMigrates);
                    }
                    // As an unprepared statement, this also drops the last snapshot, which that build would wait for.
                    tx.execute_raw("SET LOCAL idle_in_transaction_session_timeout = 0").await?;
                    let apply_patiently = async |db: &Session| {
                        // An index build waits for older transactions, and holds nobody up while it does.
                        db.execute_raw("SET lock_timeout = 0").await?;
                        apply_unless_busy(db).await
                    };
                    database.write_once(apply_patiently).await
                })
                .await
        }
        // The lock belongs to the connection. An error closes the connection, which frees the lock.
        Dialect::MySql { .. } => {
            database
                .write_once(async |db| {
                    if db.value::<Option<i64>>(&call("GET_LOCK", [MYSQL_LOCK.into(), 0.into()])).await?
                        != Some(1)
                    {
                        return Ok(MigrationTry::AnotherMigrates);
                    }
                    let tried = apply_unless_busy(db).await?;
                    db.execute(&call("RELEASE_LOCK", [MYSQL_LOCK.into()])).await?;
                    Ok(tried)
                })
                .await
        }
    }
}

fn call<const N: usize>(function: &'static str, arguments: [Expr; N]) -> SelectStatement {
    Query::select().expr(Func::cust(function).args(arguments)).take()
}

async fn apply(db: &Session, migrations: &Migrations) -> Result<()> {
    let applied = stored_format(db).await?;
    if applied == 0 {
        create_meta(db).await?;
    }
    for (index, migration) in migrations.iter().enumerate().skip(applied) {
        migration.up(&SchemaManager::new(&db.lend_connection().await)).await?;
        set_meta(db, MetaKey::Version, index as i64 + 1).await?;
    }
    Ok(())
}

async fn create_meta(db: &Session) -> Result<()> {
    let mut table = Table::create();
    table
        .table(db.table(Meta))
        .if_not_exists()
        .col(ColumnDef::new(meta::Column::Name).string_len(64).primary_key())
        .col(ColumnDef::new(meta::Column::Number).big_integer().not_null());
    db.execute(&table).await?;
    let first_values = [
        (MetaKey::FenceFloor, 0),
        (MetaKey::ScheduleEdits, 0),
        (MetaKey::StoreId, random_id()),
        (MetaKey::Version, 0),
    ];
    let rows = first_values.map(|(name, number)| meta::ActiveModel { name: Set(name), number: Set(number) });
    insert_all(db, rows, db.dialect.lock_existing(meta::Column::Name)).await
}

/// How many migrations have been applied.
async fn stored_format(db: &Session) -> Result<usize> {
    let existing = existing_tables(db).await?;
    // `cronce_meta` is created first, so without it any table that has one of our names is someone else's.
    if !existing.contains(&db.table(Meta)) {
        let Some(table) = existing.into_iter().next() else { return Ok(0) };
        return Err(match other_schema_of(db, &table).await? {
            Some(schema) => StoreError::WouldHideTable(format!("{schema}.{table}")),
            None => StoreError::ForeignTable(table),
        });
    }
    let version: Vec<i64> = db.column(meta_row(db, MetaKey::Version), meta::Column::Number).await?;
    Ok(version.first().map_or(0, |version| *version as usize))
}

/// The schema of a table that PostgreSQL finds, unless it is the one in which new tables are made.
async fn other_schema_of(db: &Session, table: &str) -> Result<Option<String>> {
    if db.dialect != Dialect::Postgres {
        return Ok(None);
    }
    let mut query = Query::select();
    query
        .expr(Expr::cust("nspname::text"))
        .from("pg_class")
        .from("pg_namespace")
        .and_where(Expr::cust("relnamespace = pg_namespace.oid AND nspname <> current_schema()"))
        .and_where(Expr::cust_with_values("pg_class.oid = to_regclass($1)", [table]));
    Ok(db.first_column(&query).await?.pop())
}

/// The tables that exist under the names that cronce uses.
async fn existing_tables(db: &Session) -> Result<Vec<String>> {
    let mut query = Query::select();
    let name = match db.dialect {
        Dialect::Sqlite => {
            query.from("sqlite_master");
            Expr::cust("lower(name)")
        }
        Dialect::Postgres => {
            query.from("pg_class").and_where(Expr::cust("pg_table_is_visible(oid)"));
            Expr::cust("relname::text")
        }
        Dialect::MySql { .. } => {
            query.from(("information_schema", "tables")).and_where(Expr::cust("table_schema = DATABASE()"));
            Expr::cust("table_name")
        }
    };
    let ours = TABLES.map(|table| format!("{}{table}", db.shared.prefix));
    db.first_column(query.expr(name.clone()).and_where(db.dialect.is_among(name, ours))).await
}
