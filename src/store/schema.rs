//! Creates and upgrades the tables, safely when nodes start together.

use super::session::{Session, row};
use super::sql::{list, sql};
use super::{Result, Store, StoreError, dialect::Dialect};
use crate::domain::{ids::random_id, time::Time};
use migration::{SchemaManager, TABLES, migrations};
use std::time::Duration;

const MIGRATION_TIMEOUT: Duration = Duration::from_secs(600);
/// "cronce" in ASCII.
const ADVISORY_LOCK: i64 = 0x6372_6F6E_6365;

/// What opening a store may do to its tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tables {
    Require,
    CreateIfNone,
    Upgrade,
}

impl Store {
    /// Returns the store's id. With current tables it runs no DDL, and so needs no right to.
    pub(super) async fn prepare_tables(&self, tables: Tables) -> Result<i64> {
        let version = self.read(async |db| db.schema_version().await).await?;
        if self.is_sqlite() && tables != Tables::Require {
            self.read(async |db| db.all::<String>(sql!("PRAGMA journal_mode = WAL")).await).await?;
        }
        // A newer schema is fine: migrations only add.
        if version < migrations("").len() {
            match (tables, version) {
                (Tables::Require, 0) => return Err(StoreError::NoTables),
                (Tables::Require | Tables::CreateIfNone, 1..) => return Err(StoreError::Outdated),
                _ => self.with_timeout(MIGRATION_TIMEOUT).migrate_alone().await?,
            }
        }
        self.read(async |db| db.meta("store_id").await).await.map(|(_, id)| id)
    }

    async fn migrate_alone(&self) -> Result<()> {
        match self.shared.dialect {
            Dialect::Sqlite => self.write(async |tx| tx.migrate().await).await,
            Dialect::Postgres => {
                self.write(async |tx| {
                    tx.run(sql!("SELECT pg_advisory_xact_lock(?)", ADVISORY_LOCK)).await?;
                    tx.migrate().await
                })
                .await
            }
            // MySQL commits each DDL statement, so the lock is the connection's, and ends with it on failure.
            Dialect::MySql { .. } => {
                self.once(async |db| {
                    if db.one::<Option<i64>>(sql!("SELECT GET_LOCK('cronce migration', 590)")).await?
                        != Some(1)
                    {
                        return Err(StoreError::Timeout(MIGRATION_TIMEOUT));
                    }
                    db.migrate().await?;
                    db.run(sql!("DO RELEASE_LOCK('cronce migration')")).await.map(drop)
                })
                .await
            }
        }
    }
}

impl Session<'_> {
    /// The clock, and one of the store-wide numbers.
    pub(super) async fn meta(&self, name: &str) -> Result<(Time, i64)> {
        let (now, number) =
            self.one(sql!("SELECT $now, number FROM @cronce_meta WHERE name = ?", name)).await?;
        Ok((Time(now), number))
    }

    /// `cronce_meta` is created first, so any other table of our names without it is someone else's.
    async fn schema_version(&self) -> Result<usize> {
        let prefix = &self.store.shared.prefix;
        let ours = TABLES.map(|table| format!("{prefix}{table}"));
        let existing: Vec<String> = self.all(sql!(self.dialect.existing_tables(), list(ours))).await?;
        if !existing.contains(&format!("{prefix}cronce_meta")) {
            return existing.into_iter().next().map_or(Ok(0), |table| Err(StoreError::ForeignTable(table)));
        }
        let version: Vec<i64> =
            self.all(sql!("SELECT number FROM @cronce_meta WHERE name = 'version'")).await?;
        Ok(version.first().map_or(0, |version| *version as usize))
    }

    async fn migrate(&self) -> Result<()> {
        let applied = self.schema_version().await?;
        self.run(sql!(
            "CREATE TABLE IF NOT EXISTS @cronce_meta (name VARCHAR(64) PRIMARY KEY, number BIGINT NOT NULL)"
        ))
        .await?;
        let seeds = [("fence_floor", 0), ("schedule_edits", 0), ("store_id", random_id()), ("version", 0)];
        let seeds = seeds.map(|(name, number)| row![name: name, number: number]);
        self.insert("cronce_meta", seeds.into(), self.dialect.or_lock_existing()).await?;
        for (index, migration) in migrations(&self.store.shared.prefix).iter().enumerate().skip(applied) {
            migration.up(&SchemaManager::new(self.executor())).await?;
            self.run(sql!("UPDATE @cronce_meta SET number = ? WHERE name = 'version'", index + 1)).await?;
        }
        Ok(())
    }
}
