//! Where the databases' SQL differs.

use super::sql::{Sql, list, sql};
use crate::domain::{frontier::Rank, ids::JobId};
use sea_orm::DbBackend;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
    /// Also MariaDB.
    MySql {
        skips_locked: bool,
    },
}

impl Dialect {
    pub fn backend(self) -> DbBackend {
        match self {
            Self::Sqlite => DbBackend::Sqlite,
            Self::Postgres => DbBackend::Postgres,
            Self::MySql { .. } => DbBackend::MySql,
        }
    }

    /// Expands the `$word`s of a statement.
    pub fn word(self, word: &str) -> Option<&'static str> {
        Some(match (word, self) {
            ("now", Self::Sqlite) => "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)",
            ("now", Self::Postgres) => {
                "(SELECT floor(date_part('epoch', statement_timestamp()) * 1000)::bigint)"
            }
            ("now", Self::MySql { .. }) => "CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)",
            // A SQLite writer holds the whole file.
            ("lock" | "lock_or_skip", Self::Sqlite) => "",
            ("lock", _) | ("lock_or_skip", Self::MySql { skips_locked: false }) => "FOR UPDATE",
            ("lock_or_skip", _) => "FOR UPDATE SKIP LOCKED",
            ("greatest", Self::Sqlite) => "max",
            ("greatest", _) => "GREATEST",
            ("integer", Self::MySql { .. }) => "SIGNED",
            ("integer", _) => "BIGINT",
            ("payload_bytes", Self::Postgres) => "convert_to(payload, 'UTF8')",
            ("payload_bytes", _) => "payload",
            ("id_step", _) => "@@auto_increment_increment",
            _ => return None,
        })
    }

    /// Pins the index. A queue's statistics are always stale, and MySQL locks every row that it reads.
    pub fn index_hint(self, table: &str, index: &str) -> String {
        match (self, index) {
            (Self::Postgres, _) | (Self::Sqlite, "name") => String::new(),
            (Self::Sqlite, "id") => " NOT INDEXED".to_owned(),
            (Self::Sqlite, _) => format!(" INDEXED BY {table}_{index}"),
            (Self::MySql { .. }, "id" | "name") => " FORCE INDEX (PRIMARY)".to_owned(),
            (Self::MySql { .. }, _) => format!(" FORCE INDEX ({index})"),
        }
    }

    /// Starts a scan at `rank`, past the dead index entries of jobs already taken. SQLite has none.
    pub fn starting_at(self, rank: Rank) -> Sql {
        match self {
            Self::Sqlite => sql!("1"),
            Self::Postgres => sql!("(place, id) >= (?, ?)", rank.place, rank.id),
            Self::MySql { .. } => {
                sql!("(place > ? OR (place = ? AND id >= ?))", rank.place, rank.place, rank.id)
            }
        }
    }

    pub fn starting_at_type(self, stage: i64, job_type: &str) -> Sql {
        match self {
            Self::MySql { .. } => sql!("(stage > ? OR (stage = ? AND type >= ?))", stage, stage, job_type),
            _ => sql!("(stage, type) >= (?, ?)", stage, job_type),
        }
    }

    /// Ends an `INSERT` so that a row whose `name` exists is locked and left as it is.
    pub fn or_lock_existing(self) -> &'static str {
        match self {
            Self::Sqlite => "ON CONFLICT (name) DO NOTHING",
            Self::Postgres => "ON CONFLICT (name) DO UPDATE SET name = EXCLUDED.name WHERE FALSE",
            Self::MySql { .. } => "ON DUPLICATE KEY UPDATE name = name",
        }
    }

    /// Ends an `INSERT` so that it overwrites `columns` of a row with the same `key`.
    pub fn or_overwrite(self, key: &str, columns: &[&str]) -> String {
        let (clause, value): (_, fn(&&str) -> String) = match self {
            Self::MySql { .. } => {
                ("ON DUPLICATE KEY UPDATE".to_owned(), |name| format!("{name} = VALUES({name})"))
            }
            _ => (format!("ON CONFLICT ({key}) DO UPDATE SET"), |name| format!("{name} = EXCLUDED.{name}")),
        };
        format!("{clause} {}", columns.iter().map(value).collect::<Vec<_>>().join(", "))
    }

    /// MySQL's `DELETE` takes no `FORCE INDEX`, and a scan would wait for an application's open insert.
    pub fn delete_jobs(self, ids: &[JobId]) -> Sql {
        let listed = list(ids.iter().copied());
        match self {
            Self::MySql { .. } => {
                sql!(
                    "DELETE /*+ INDEX(@jobs PRIMARY) */ FROM @jobs WHERE id IN ? ORDER BY id LIMIT ?",
                    listed,
                    ids.len()
                )
            }
            _ => sql!("DELETE FROM @jobs WHERE id IN ?", listed),
        }
    }

    /// Reads the clock, and on PostgreSQL limits the transaction, in a way that a pooler keeps.
    pub fn opening_statement(self) -> Sql {
        match self {
            Self::Postgres => sql!(
                "SELECT $now, set_config('lock_timeout', '4s', true), set_config('tcp_user_timeout', '3s', true),
                 set_config('idle_in_transaction_session_timeout', '3s', true)"
            ),
            _ => sql!("SELECT $now"),
        }
    }

    pub fn existing_tables(self) -> &'static str {
        match self {
            Self::Sqlite => "SELECT lower(name) FROM sqlite_master WHERE lower(name) IN ?",
            Self::Postgres => {
                "SELECT relname::text FROM pg_class WHERE relname::text IN ? AND pg_table_is_visible(oid)"
            }
            Self::MySql { .. } => {
                "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name IN ?"
            }
        }
    }
}
