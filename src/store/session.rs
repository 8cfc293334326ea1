//! Runs statements on one connection, in or out of a transaction.

use super::sql::{Arg, Param, Sql, list, sql};
use super::{Result, Store, StoreError, dialect::Dialect};
use crate::domain::{cluster::Cluster, gate::GateName};
use crate::domain::{frontier::Wake, ids::JobId, time::Time};
use sea_orm::{
    ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbErr, ExecResult, FromQueryResult,
    QueryResult, SqliteTransactionMode, TransactionOptions, TransactionTrait, TryGetableMany,
};
use std::collections::{BTreeSet, HashSet};
use std::{cell::RefCell, ops::Deref};
use tokio::sync::OnceCell;

/// Far below every database's limit on bound values, and MySQL's on a packet.
const ROWS_AT_ONCE: usize = 256;
const BYTES_AT_ONCE: usize = 2 << 20;

/// Columns and their values. Rows written together have the same columns.
pub type Row = Vec<(&'static str, Param)>;

macro_rules! row {
    ($($column:tt: $value:expr),* $(,)?) => {
        vec![$((stringify!($column), $crate::store::sql::Param::from($value))),*]
    };
}
pub(super) use row;

pub struct Session<'a> {
    pub store: &'a Store,
    pub dialect: Dialect,
    connection: DatabaseConnection,
    transaction: Option<DatabaseTransaction>,
}

pub struct Tx<'a> {
    session: Session<'a>,
    /// The database's clock when the transaction began.
    pub now: Time,
    /// What to tell the nodes once it has committed.
    pub wake: RefCell<Wake>,
    /// Gates to be looked at once it has committed.
    pub crowded: RefCell<BTreeSet<GateName>>,
    pub cluster_and_paused: OnceCell<(Cluster, HashSet<String>)>,
}

impl<'a> Session<'a> {
    pub fn new(store: &'a Store, connection: DatabaseConnection) -> Self {
        Self { store, dialect: store.shared.dialect, connection, transaction: None }
    }

    pub async fn begin(mut self) -> Result<Tx<'a>> {
        let options = TransactionOptions {
            sqlite_transaction_mode: Some(SqliteTransactionMode::Immediate),
            ..Default::default()
        };
        self.transaction = Some(self.store.in_time(self.connection.begin_with_options(options)).await??);
        let now = Time(self.one(self.dialect.opening_statement()).await?);
        Ok(Tx {
            session: self,
            now,
            wake: RefCell::default(),
            crowded: RefCell::default(),
            cluster_and_paused: OnceCell::new(),
        })
    }

    pub fn executor(&self) -> sea_orm::DatabaseExecutor<'_> {
        self.transaction.as_ref().map_or_else(|| (&self.connection).into(), Into::into)
    }

    async fn execute(&self, sql: Sql) -> Result<ExecResult> {
        let statement = sql.render(self.dialect, &self.store.shared.prefix);
        Ok(self.store.in_time(self.executor().execute_raw(statement)).await??)
    }

    /// Returns how many rows matched.
    pub async fn run(&self, sql: Sql) -> Result<usize> {
        Ok(self.execute(sql).await?.rows_affected() as usize)
    }

    async fn rows(&self, sql: Sql) -> Result<Vec<QueryResult>> {
        let statement = sql.render(self.dialect, &self.store.shared.prefix);
        Ok(self.store.in_time(self.executor().query_all_raw(statement)).await??)
    }

    pub async fn all<T: TryGetableMany>(&self, sql: Sql) -> Result<Vec<T>> {
        Ok(self.rows(sql).await?.iter().map(QueryResult::try_get_many_by_index).collect::<Result<_, _>>()?)
    }

    pub async fn one<T: TryGetableMany>(&self, sql: Sql) -> Result<T> {
        Ok(self.all(sql).await?.pop().ok_or_else(|| DbErr::RecordNotFound("a row is missing".to_owned()))?)
    }

    pub async fn models<M: FromQueryResult>(&self, sql: Sql) -> Result<Vec<M>> {
        Ok(self.rows(sql).await?.iter().map(|row| M::from_query_result(row, "")).collect::<Result<_, _>>()?)
    }

    /// Runs `query` on as many slices of `items` as the limit on bound values needs, and not at all on none.
    pub async fn in_chunks<I: Into<Param>, T>(
        &self,
        items: impl IntoIterator<Item = I>,
        query: impl AsyncFn(Arg) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let (mut items, mut found) = (items.into_iter().peekable(), Vec::new());
        while items.peek().is_some() {
            found.extend(query(list(items.by_ref().take(ROWS_AT_ONCE * 4))).await?);
        }
        Ok(found)
    }

    pub async fn clock(&self) -> Result<Time> {
        self.one(sql!("SELECT $now")).await.map(Time)
    }

    pub async fn insert(&self, table: &str, rows: Vec<Row>, ending: &str) -> Result<()> {
        for chunk in chunks(rows, |row| row, true) {
            self.run(sql!("? ?", insert(table, chunk), sql!(ending.to_owned()))).await?;
        }
        Ok(())
    }

    pub async fn insert_jobs(&self, rows: Vec<Row>) -> Result<Vec<JobId>> {
        let mut ids = Vec::new();
        for chunk in chunks(rows, |row| row, true) {
            let count = chunk.len() as i64;
            if matches!(self.dialect, Dialect::MySql { .. }) {
                // The ids of one plain multi-row insert are evenly spaced, in every auto-increment mode.
                let first = self.execute(insert("jobs", chunk)).await?.last_insert_id() as i64;
                let step = sql!("SELECT CAST($id_step AS SIGNED)");
                let step: i64 = if count > 1 { self.one(step).await? } else { 1 };
                ids.extend((0..count).map(|n| JobId(first + n * step)));
            } else {
                let mut returned: Vec<i64> = self.all(sql!("? RETURNING id", insert("jobs", chunk))).await?;
                returned.sort_unstable();
                ids.extend(returned.into_iter().map(JobId));
            }
        }
        Ok(ids)
    }

    /// Gives each row, found by its primary key `key`, its own values.
    pub async fn update(&self, table: &str, key: &'static str, mut rows: Vec<(Param, Row)>) -> Result<()> {
        rows.sort_by(|a, b| a.0.cmp(&b.0));
        for chunk in chunks(rows, |(_, row)| row, false) {
            let keys = list(chunk.iter().map(|(key, _)| key.clone()));
            self.run(sql!(
                format!("UPDATE @{table}[{key}] SET ? WHERE {key} IN ?"),
                assignments(key, chunk),
                keys
            ))
            .await?;
        }
        Ok(())
    }
}

impl Tx<'_> {
    pub async fn prepare_commit(&self) -> Result<()> {
        self.wake_crowded_gates().await?;
        let brief = self.wake.borrow().abridged();
        self.notify(brief).await
    }

    pub async fn commit(mut self) -> Result<()> {
        let (store, wake) = (self.session.store, self.wake.take());
        if let Some(transaction) = self.session.transaction.take() {
            let committed = async { Ok(store.in_time(transaction.commit()).await??) };
            committed.await.map_err(|error| StoreError::InDoubt(Box::new(error)))?;
        }
        store.announce(wake);
        Ok(())
    }

    pub async fn rollback(mut self) -> Result<()> {
        if let Some(transaction) = self.session.transaction.take() {
            self.session.store.in_time(transaction.rollback()).await??;
        }
        Ok(())
    }
}

impl<'a> Deref for Tx<'a> {
    type Target = Session<'a>;

    fn deref(&self) -> &Session<'a> {
        &self.session
    }
}

/// `a = …, b = …` for rows sorted by `key`.
pub fn assignments(key: &'static str, rows: Vec<(Param, Row)>) -> Sql {
    let (keys, rows): (Vec<Param>, Vec<Row>) = rows.into_iter().unzip();
    let mut columns: Vec<(&str, Vec<Param>)> = rows[0].iter().map(|(name, _)| (*name, Vec::new())).collect();
    for row in rows {
        columns.iter_mut().zip(row).for_each(|((_, values), (_, value))| values.push(value));
    }
    let assignment = |(name, values): (&str, Vec<Param>)| {
        let keys = if values.iter().all(|value| *value == values[0]) { Vec::new() } else { keys.clone() };
        sql!(format!("{name} = ?"), Arg::PerRow { key, keys, values })
    };
    Sql::join(columns.into_iter().map(assignment), ", ")
}

/// Leaves out the columns that are null throughout.
fn insert(table: &str, rows: Vec<Row>) -> Sql {
    let used: Vec<bool> = (0..rows[0].len()).map(|at| rows.iter().any(|row| !row[at].1.is_null())).collect();
    let names: Vec<&str> =
        rows[0].iter().zip(&used).filter(|(_, used)| **used).map(|((name, _), _)| *name).collect();
    let tuples = vec![format!("({})", vec!["?"; names.len()].join(",")); rows.len()].join(",");
    let values = rows.into_iter().flatten().zip(used.iter().cycle()).filter(|(_, used)| **used);
    let args = values.map(|((_, value), _)| Arg::One(value)).collect();
    Sql::new(format!("INSERT INTO @{table} ({}) VALUES {tuples}", names.join(", ")), args)
}

/// Slices of bounded rows and bytes. Lengths that are powers of two need few prepared statements.
pub fn chunks<T>(
    items: Vec<T>,
    row: impl Fn(&T) -> &Row,
    power_of_two: bool,
) -> impl Iterator<Item = Vec<T>> {
    let mut items = items.into_iter();
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fits = |item: &&T| {
            bytes += row(item).iter().map(|(_, value)| value.size()).sum::<usize>();
            bytes <= BYTES_AT_ONCE
        };
        let count = items.as_slice().iter().take(ROWS_AT_ONCE).take_while(fits).count().max(1);
        let chunk: Vec<T> =
            items.by_ref().take(if power_of_two { 1 << count.ilog2() } else { count }).collect();
        (!chunk.is_empty()).then_some(chunk)
    })
}
