//! Where the databases differ in ways that sea-query does not cover.

use super::one_statement::look_up;
use sea_orm::sea_query::extension::postgres::PgFunc;
use sea_orm::sea_query::{Expr, ExprTrait, Func, LockBehavior, LockType, OnConflict};
use sea_orm::{ColumnTrait, DbBackend, QuerySelect, Statement, Value};
use std::iter::repeat_n;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
    /// Also MariaDB.
    MySql {
        /// MySQL 5.7 has no `SKIP LOCKED`.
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

    pub fn has_returning(self) -> bool {
        !matches!(self, Self::MySql { .. })
    }

    /// The database's clock, in Unix milliseconds.
    pub fn now(self) -> Expr {
        Expr::cust(self.now_in_sql())
    }

    pub fn now_in_sql(self) -> &'static str {
        match self {
            Self::Sqlite => "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)",
            // As a subquery it is worked out once, and not for each row.
            Self::Postgres => "(SELECT floor(date_part('epoch', statement_timestamp()) * 1000)::bigint)",
            Self::MySql { .. } => "CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)",
        }
    }

    /// 1 if the server is a replica or has been made read-only, and otherwise 0.
    pub fn is_read_only(self) -> Expr {
        self.to_i64(Expr::cust(match self {
            Self::Sqlite => "0",
            Self::Postgres => "current_setting('transaction_read_only')::bool::int",
            Self::MySql { .. } => "CAST(@@read_only AS CHAR) NOT IN ('0', 'OFF')",
        }))
    }

    pub fn to_i64(self, number: Expr) -> Expr {
        number.cast_as(if matches!(self, Self::MySql { .. }) { "SIGNED" } else { "BIGINT" })
    }

    /// A number in the form that `substr` takes.
    pub fn to_position(self, number: Expr) -> Expr {
        if self == Self::Postgres { number.cast_as("INTEGER") } else { number }
    }

    /// A text column in a form that is read as bytes.
    pub fn to_bytes(self, text: impl ColumnTrait) -> Expr {
        match self {
            Self::Postgres => Func::cust("convert_to").arg(text.into_expr()).arg(literal("UTF8")).into(),
            // SQLite's text functions stop at a NUL, which would hide what follows it.
            Self::Sqlite => text.into_expr().cast_as("BLOB"),
            Self::MySql { .. } => text.into_expr(),
        }
    }

    /// Locks the rows that `query` reads, and leaves out those that another transaction has locked. MySQL 5.7
    /// waits for those instead. On SQLite sea-query drops the clause, since a writer holds the whole file.
    pub fn lock_or_skip<Q: QuerySelect>(self, query: Q) -> Q {
        match self {
            Self::MySql { skips_locked: false } => query.lock_exclusive(),
            _ => query.lock_with_behavior(LockType::Update, LockBehavior::SkipLocked),
        }
    }

    /// Holds MySQL to the primary key for an `UPDATE`. Otherwise it weighs each listed id against every index,
    /// which takes a busy server several percent of its time. sea-query has index hints only for `SELECT`.
    pub fn via_primary_key(self, mut update: Statement) -> Statement {
        if matches!(self, Self::MySql { .. }) {
            update.sql = update.sql.replacen(" SET ", " FORCE INDEX (PRIMARY) SET ", 1);
        }
        update
    }

    /// `left IN (values)`, in a form for which a few prepared statements serve every number of values.
    pub fn is_among(self, left: Expr, values: impl IntoIterator<Item = impl Into<Value>>) -> Expr {
        let mut values: Vec<Value> = values.into_iter().map(Into::into).collect();
        let Some(last) = values.last().cloned() else { return literal(false) };
        if self == Self::Postgres {
            return left.eq(PgFunc::any(array(&last, values)));
        }
        values.resize(values.len().next_power_of_two(), last);
        left.is_in(values)
    }

    /// `(first, second) >= (from_first, from_second)`, in a form that starts a scan of an index there.
    pub fn pair_at_least(self, [first, second]: [Expr; 2], [from_first, from_second]: [Value; 2]) -> Expr {
        match self {
            Self::MySql { .. } => {
                first.clone().gt(from_first.clone()).or(first.eq(from_first).and(second.gte(from_second)))
            }
            _ => Expr::tuple([first, second]).gte(Expr::tuple([from_first.into(), from_second.into()])),
        }
    }

    /// An expression that gives each row its own value. `values` has one for each of `keys`.
    pub fn value_by_key(self, key_column: impl ColumnTrait, keys: &[Value], mut values: Vec<Value>) -> Expr {
        if values.windows(2).all(|pair| pair[0] == pair[1]) {
            return values.pop().map_or(Expr::null(), Expr::Value);
        }
        let (null_key, null_value) = (keys[0].as_null(), values[0].as_null());
        // Both forms give null for a key that is not listed, and sea-query's arrays cannot hold a null.
        let pairs = keys.iter().cloned().zip(values).filter(|(_, value)| value.is_some());
        if self == Self::Postgres {
            let (keys, values) = pairs.unzip();
            return look_up(Expr::col(key_column), array(&null_key, keys), array(&null_value, values));
        }
        let count = keys.len().next_power_of_two();
        let padded = pairs.chain(repeat_n((null_key, null_value), count)).take(count);
        let arms = padded.flat_map(|(key, value)| [Expr::Value(key), Expr::Value(value)]);
        let case = format!("CASE ? {}END", "WHEN ? THEN ? ".repeat(count));
        Expr::cust_with_exprs(case, [Expr::col(key_column)].into_iter().chain(arms))
    }

    /// Makes an insert lock a row whose `key` exists, and leave it as it is.
    pub fn lock_existing(self, key: impl ColumnTrait) -> OnConflict {
        let mut on_conflict = OnConflict::column(key);
        match self {
            // An update that matches nothing still locks the row, which `DO NOTHING` would not.
            Self::Postgres => on_conflict.update_column(key).action_and_where(literal(false)),
            _ => on_conflict.do_nothing_on([key]),
        };
        on_conflict
    }
}

/// One of our own constants, written into the statement so that the database knows its type when it plans.
pub fn literal(value: impl Into<Value>) -> Expr {
    Expr::Constant(value.into())
}

/// A number column in a form that no index serves, so that a condition on it cannot draw the planner away
/// from the index that the query is written for.
pub fn unindexed(column: impl ColumnTrait) -> Expr {
    column.into_expr().add(literal(0))
}

fn array(example: &Value, items: Vec<Value>) -> Expr {
    Expr::Value(Value::Array(example.array_type(), Some(Box::new(items))))
}
