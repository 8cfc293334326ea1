//! Builds statements for this store's tables, and runs them on one connection.
//!
//! An entity's table name is fixed at compile time, while `table_prefix` is not. So a statement starts here
//! and never from the entity: it names the prefixed table, under the entity's own name as an alias.

use super::connection::Connection;
use super::dialect::{Dialect, literal};
use super::error::{Result, StoreError, in_time};
use super::{held_gates::HeldGates, set_aside::SetAside, sqlite_file::SqliteFile};
use crate::domain::cluster::LoadedTypes;
use crate::domain::{queue::fair::Turns, time::Time};
use sea_orm::sea_query::extension::mysql::{IndexHintScope, MySqlSelectStatementExt};
use sea_orm::sea_query::{
    Asterisk, DeleteStatement, Expr, Func, InsertStatement, IntoIden, IntoTableRef, Query, SelectStatement,
    TableRef, UnionType,
};
use sea_orm::{
    ColumnTrait, DatabaseConnection, DbErr, EntityTrait, ExecResult, FromQueryResult, PartialModelTrait,
    QueryFilter, QueryResult, QuerySelect, QueryTrait, Select, Statement, StatementBuilder, TryGetable,
    UpdateMany, Value,
};
use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The most values in one `IN` list. It is far below every database's limit on bound values.
pub const MOST_LISTED: usize = 1024;
pub const MOST_IN_ONE_UNION: usize = 64;

/// What all of a process's connections to one store have in common.
pub struct Shared {
    pub dialect: Dialect,
    pub prefix: String,
    /// The storage format. It is older than this release's only in a command that runs no jobs.
    pub format: AtomicUsize,
    /// Set on SQLite.
    pub file: Option<Arc<SqliteFile>>,
    pub set_aside: SetAside,
    pub held_gates: HeldGates,
    pub turns: Mutex<Turns>,
    /// The types of each live node, by revision. A node may list 10,000, and they rarely change.
    pub node_types: Mutex<HashMap<i64, Arc<LoadedTypes>>>,
}

impl Shared {
    pub fn turns(&self) -> MutexGuard<'_, Turns> {
        self.turns.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Session {
    pub dialect: Dialect,
    pub shared: Arc<Shared>,
    timeout: Duration,
    statements: AtomicU32,
    pub(super) connection: Arc<Connection>,
}

/// Starting statements.
impl Session {
    pub fn table(&self, entity: impl EntityTrait) -> String {
        format!("{}{}", self.shared.prefix, entity.table_name())
    }

    pub fn has_format(&self, format: usize) -> bool {
        self.shared.format.load(Relaxed) >= format
    }

    /// For a command, which may run on older tables.
    pub fn require_format(&self, format: usize) -> Result<()> {
        if self.has_format(format) { Ok(()) } else { Err(StoreError::Outdated) }
    }

    /// A column that came with `format`, or null on tables that do not have it yet.
    pub fn column_since(&self, format: usize, column: impl ColumnTrait) -> Expr {
        if self.has_format(format) {
            column.into_expr()
        } else {
            Func::cust("NULLIF").args([literal(""), literal("")]).into()
        }
    }

    /// A query with no columns yet. They come from the type that it is read as.
    pub fn select<E: EntityTrait>(&self, entity: E) -> Select<E> {
        let mut select = E::find().select_only();
        QueryTrait::query(&mut select).from_clear().from(self.aliased(entity));
        select
    }

    /// A query that is written for one index. MySQL is held to it, because a queue's statistics are always stale
    /// and MySQL locks every row that it reads. PostgreSQL is steered by the settings in `connect.rs`.
    pub fn select_via<E: EntityTrait>(&self, entity: E, index: impl IntoIden) -> Select<E> {
        let mut select = self.select(entity);
        QueryTrait::query(&mut select).force_index(index, IndexHintScope::All);
        select
    }

    pub fn select_via_primary_key<E: EntityTrait>(&self, entity: E) -> Select<E> {
        self.select_via(entity, "PRIMARY")
    }

    /// The update must name its rows by their primary key, since [`Self::run`] holds MySQL to that index.
    pub fn update<E: EntityTrait>(&self, entity: E) -> UpdateMany<E> {
        let mut update = E::update_many();
        QueryTrait::query(&mut update).table(self.aliased(entity));
        update
    }

    pub fn insert(&self, entity: impl EntityTrait) -> InsertStatement {
        Query::insert().into_table(self.table(entity)).take()
    }

    /// MySQL allows no alias here, so conditions must name their columns alone, with `Expr::col`.
    pub fn delete(&self, entity: impl EntityTrait) -> DeleteStatement {
        Query::delete().from_table(self.table(entity)).take()
    }

    /// A condition that `column` has one of up to [`MOST_LISTED`] values.
    pub fn is_among(
        &self,
        column: impl ColumnTrait,
        values: impl IntoIterator<Item = impl Into<Value>>,
    ) -> Expr {
        self.dialect.is_among(Expr::col(column), values)
    }

    /// The table, for a join.
    pub fn aliased(&self, entity: impl EntityTrait) -> TableRef {
        self.table(entity).into_table_ref().alias(entity.table_name())
    }
}

/// Running statements, each within the store's time limit.
impl Session {
    pub fn new(shared: Arc<Shared>, connection: Arc<Connection>, timeout: Duration) -> Self {
        Self { dialect: shared.dialect, shared, timeout, statements: 0.into(), connection }
    }

    /// How many statements it has sent.
    pub fn statements(&self) -> u32 {
        self.statements.load(Relaxed)
    }

    /// Reads the columns that `R` names.
    pub async fn rows<R: PartialModelTrait>(&self, query: Select<impl EntityTrait>) -> Result<Vec<R>> {
        self.fetch(R::select_cols(query).as_query()).await
    }

    /// Locks and reads those rows of `query` that no other transaction has locked. MySQL 5.7 cannot skip a row, so
    /// there it fails instead. A time limit makes that quick, where the shortest wait for a lock is a second.
    pub async fn lock_or_skip_rows<R: PartialModelTrait>(
        &self,
        query: Select<impl EntityTrait>,
    ) -> Result<Vec<R>> {
        let mut statement = R::select_cols(self.dialect.lock_or_skip(query)).build(self.dialect.backend());
        if self.dialect == (Dialect::MySql { skips_locked: false }) {
            statement.sql = statement.sql.replacen("SELECT", "SELECT /*+ MAX_EXECUTION_TIME(25) */", 1);
        }
        match self.query_built(statement).await {
            Err(error) if error.is_past_mysql_time_limit() => Err(StoreError::RowHeld),
            rows => read_as(rows?),
        }
    }

    /// Reads the rows in which `column` has one of any number of values. With no values, it runs nothing.
    pub async fn rows_among<R: PartialModelTrait, E: EntityTrait>(
        &self,
        query: Select<E>,
        column: E::Column,
        values: impl IntoIterator<Item = impl Into<Value>>,
    ) -> Result<Vec<R>> {
        let (mut values, mut rows) = (values.into_iter().peekable(), Vec::new());
        while values.peek().is_some() {
            let listed = self.is_among(column, values.by_ref().take(MOST_LISTED));
            rows.extend(self.rows(query.clone().filter(listed)).await?);
        }
        Ok(rows)
    }

    pub async fn column<T: TryGetable, E: EntityTrait>(
        &self,
        query: Select<E>,
        column: E::Column,
    ) -> Result<Vec<T>> {
        self.first_column(query.column(column).as_query()).await
    }

    /// Reads a statement that names its own columns.
    pub async fn fetch<R: FromQueryResult>(&self, statement: &impl StatementBuilder) -> Result<Vec<R>> {
        read_as(self.query(statement).await?)
    }

    /// Like [`Self::fetch`], for a statement that always gives a row.
    pub async fn fetch_one<R: FromQueryResult>(&self, statement: &impl StatementBuilder) -> Result<R> {
        only_row(self.fetch(statement).await?)
    }

    /// Reads the rows of all `queries` with few statements. Each query keeps its own order and limit.
    pub async fn fetch_union<R: FromQueryResult>(
        &self,
        queries: impl Iterator<Item = Select<impl EntityTrait>>,
    ) -> Result<Vec<R>> {
        // SQLite allows no `LIMIT` directly on a part of a union.
        let mut parts = queries
            .map(|query| Query::select().column(Asterisk).from_subquery(query.into_query(), "part").take());
        let mut rows = Vec::new();
        while let Some(union) = parts
            .by_ref()
            .take(MOST_IN_ONE_UNION)
            .reduce(|mut all, next| all.union(UnionType::All, next).take())
        {
            rows.extend(self.fetch(&union).await?);
        }
        Ok(rows)
    }

    pub async fn first_column<T: TryGetable>(&self, statement: &impl StatementBuilder) -> Result<Vec<T>> {
        let rows = self.query(statement).await?;
        Ok(rows.iter().map(|row| row.try_get_by_index(0)).collect::<Result<_, _>>()?)
    }

    /// The value of a query that always gives one.
    pub async fn value<T: TryGetable>(&self, query: &SelectStatement) -> Result<T> {
        only_row(self.first_column(query).await?)
    }

    pub async fn clock(&self) -> Result<Time> {
        self.value(Query::select().expr(self.dialect.now())).await
    }

    /// Returns how many rows matched, whether or not that changed them.
    pub async fn run(&self, update: UpdateMany<impl EntityTrait>) -> Result<usize> {
        let statement = self.dialect.via_primary_key(update.build(self.dialect.backend()));
        Ok(self.execute_built(statement).await?.rows_affected() as usize)
    }

    pub async fn execute(&self, statement: &impl StatementBuilder) -> Result<ExecResult> {
        self.execute_built(statement.build(&self.dialect.backend())).await
    }

    /// For fixed SQL with no values, which needs no prepared statement.
    pub async fn execute_raw(&self, sql: &str) -> Result<Vec<QueryResult>> {
        self.in_time(self.connection.query_unprepared(sql)).await
    }

    /// For migrations, which sea-orm runs itself.
    pub async fn lend_connection(&self) -> DatabaseConnection {
        self.connection.lend().await
    }

    async fn query(&self, statement: &impl StatementBuilder) -> Result<Vec<QueryResult>> {
        self.query_built(statement.build(&self.dialect.backend())).await
    }

    async fn query_built(&self, statement: Statement) -> Result<Vec<QueryResult>> {
        #[cfg(test)]
        recorder::record(&statement);
        self.in_time(self.connection.query(statement)).await
    }

    async fn execute_built(&self, statement: Statement) -> Result<ExecResult> {
        #[cfg(test)]
        recorder::record(&statement);
        self.in_time(self.connection.execute(statement)).await
    }

    /// A driver's future is large. Unboxed, it would swell that of every caller.
    fn in_time<T>(&self, work: impl Future<Output = Result<T, DbErr>>) -> impl Future<Output = Result<T>> {
        self.statements.fetch_add(1, Relaxed);
        let limited = in_time(self.timeout, Box::pin(work));
        async { Ok(limited.await??) }
    }
}

fn read_as<R: FromQueryResult>(rows: Vec<QueryResult>) -> Result<Vec<R>> {
    Ok(rows.iter().map(|row| R::from_query_result(row, "")).collect::<Result<_, _>>()?)
}

pub(super) fn only_row<T>(mut rows: Vec<T>) -> Result<T> {
    Ok(rows.pop().ok_or_else(|| DbErr::RecordNotFound("a row is missing".to_owned()))?)
}

/// A query as a value or a list inside another statement.
pub fn subquery(query: Select<impl EntityTrait>) -> Expr {
    query.into_query().into()
}

/// Lets a test see the statements that its own thread runs.
#[cfg(test)]
pub mod recorder {
    use sea_orm::Statement;
    use std::cell::RefCell;

    thread_local! {
        static RECORDED: RefCell<Option<Vec<Statement>>> = const { RefCell::new(None) };
    }

    pub async fn statements_of(work: impl Future<Output = ()>) -> Vec<Statement> {
        RECORDED.set(Some(Vec::new()));
        work.await;
        RECORDED.take().unwrap_or_default()
    }

    pub(super) fn record(statement: &Statement) {
        RECORDED.with_borrow_mut(|recorded| {
            if let Some(recorded) = recorded {
                recorded.push(statement.clone());
            }
        });
    }
}
