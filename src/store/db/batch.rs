//! Inserts and updates many rows with few statements.

use super::error::Result;
use super::session::Session;
use sea_orm::sea_query::{Expr, InsertStatement, OnConflict, Query};
use sea_orm::{ActiveModelTrait, DbErr, EntityTrait, Iterable, QueryFilter, UpdateMany, Value};

/// Both are far below every database's limit on bound values, and MySQL's on a packet.
const MOST_ROWS: usize = 256;
const MOST_BYTES: usize = 2 << 20;

type ColumnOf<A> = <<A as ActiveModelTrait>::Entity as EntityTrait>::Column;

/// A row's value for each column of its entity, if that is set.
struct SetValues(Vec<Option<Value>>);

impl SetValues {
    fn of<A: ActiveModelTrait>(mut row: A) -> Self {
        Self(ColumnOf::<A>::iter().map(|column| row.take(column).into_value()).collect())
    }

    fn size(&self) -> usize {
        let size = |value: &Value| match value {
            Value::String(Some(text)) => text.len(),
            Value::Bytes(Some(bytes)) => bytes.len(),
            _ => 8,
        };
        self.0.iter().flatten().map(size).sum()
    }

    fn set_columns(&self) -> impl Iterator<Item = bool> {
        self.0.iter().map(Option::is_some)
    }
}

/// How many of the first items fit in one statement, given the size of each. At least one always does.
pub fn fitting(sizes: impl Iterator<Item = usize>) -> usize {
    let mut bytes = 0;
    let fits = |size: &usize| {
        bytes += size;
        bytes <= MOST_BYTES
    };
    sizes.take(MOST_ROWS).take_while(fits).count().max(1)
}

/// The rows must all set the same columns.
pub async fn insert_all<A: ActiveModelTrait>(
    db: &Session,
    rows: impl IntoIterator<Item = A>,
    on_conflict: OnConflict,
) -> Result<()> {
    for insert in insert_statements(db, rows) {
        db.execute(insert?.0.on_conflict(on_conflict.clone())).await?;
    }
    Ok(())
}

/// Returns the ids that the database gave the rows, in their order. The rows must all set the same columns.
pub async fn insert_for_ids<A: ActiveModelTrait>(
    db: &Session,
    rows: impl IntoIterator<Item = A>,
    id_column: ColumnOf<A>,
) -> Result<Vec<i64>> {
    let mut ids = Vec::new();
    for insert in insert_statements(db, rows) {
        let (mut insert, count) = insert?;
        if db.dialect.has_returning() {
            let mut returned: Vec<i64> = db.first_column(insert.returning_col(id_column)).await?;
            returned.sort_unstable();
            ids.extend(returned);
        } else {
            // The ids of one plain multi-row insert are evenly spaced, in each of MySQL's auto-increment modes.
            let first = db.execute(&insert).await?.last_insert_id() as i64;
            let step = if count > 1 { mysql_id_step(db).await? } else { 1 };
            ids.extend((0..count as i64).map(|n| first + n * step));
        }
    }
    Ok(ids)
}

async fn mysql_id_step(db: &Session) -> Result<i64> {
    db.value(Query::select().expr(db.dialect.to_i64(Expr::cust("@@auto_increment_increment")))).await
}

/// Each statement comes with its number of rows.
fn insert_statements<A: ActiveModelTrait>(
    db: &Session,
    rows: impl IntoIterator<Item = A>,
) -> impl Iterator<Item = Result<(InsertStatement, usize)>> {
    let mut rows = rows.into_iter().map(SetValues::of).collect::<Vec<_>>().into_iter();
    std::iter::from_fn(move || {
        // Lengths that are powers of two need few prepared statements.
        let count = 1 << fitting(rows.as_slice().iter().map(SetValues::size)).ilog2();
        let batch: Vec<SetValues> = rows.by_ref().take(count).collect();
        (!batch.is_empty()).then(|| Ok((insert_statement::<A>(db, batch)?, count)))
    })
}

/// Leaves out the columns that are null in every row, as most are.
fn insert_statement<A: ActiveModelTrait>(db: &Session, rows: Vec<SetValues>) -> Result<InsertStatement> {
    let is_used = |at: &usize| rows.iter().any(|row| row.0[*at].as_ref().is_some_and(Value::is_some));
    let (positions, columns): (Vec<usize>, Vec<_>) =
        ColumnOf::<A>::iter().enumerate().filter(|(at, _)| is_used(at)).unzip();
    let mut insert = db.insert(A::Entity::default());
    insert.columns(columns);
    for mut row in rows {
        let values = positions.iter().filter_map(|at| row.0[*at].take()).map(Expr::Value);
        insert.values(values).map_err(|unlike| DbErr::Custom(unlike.to_string()))?;
    }
    Ok(insert)
}

/// Gives each row its own values. Rows that set the same columns share statements.
pub async fn update_each<K: Ord + Into<Value>, A: ActiveModelTrait>(
    db: &Session,
    key_column: ColumnOf<A>,
    rows: impl IntoIterator<Item = (K, A)>,
) -> Result<()> {
    let mut rows: Vec<(K, SetValues)> =
        rows.into_iter().map(|(key, row)| (key, SetValues::of(row))).collect();
    // All transactions lock rows in the order of their keys, which rules out most deadlocks.
    rows.sort_by(|a, b| a.0.cmp(&b.0));
    while let Some((_, first)) = rows.first() {
        let shape: Vec<bool> = first.set_columns().collect();
        let alike = rows.extract_if(.., |(_, row)| row.set_columns().eq(shape.iter().copied()));
        let mut alike: Vec<(Value, SetValues)> = alike.map(|(key, row)| (key.into(), row)).collect();
        while !alike.is_empty() {
            let batch = alike.drain(..fitting(alike.iter().map(|(_, row)| row.size()))).collect();
            db.run(update_from_values::<A>(db, key_column, batch)).await?;
        }
    }
    Ok(())
}

/// One statement that gives each row its own values, for a caller that adds to it. The rows must all set the
/// same columns, and be no more than are [`fitting`].
pub fn update_statement<A: ActiveModelTrait>(
    db: &Session,
    key_column: ColumnOf<A>,
    rows: impl IntoIterator<Item = (impl Into<Value>, A)>,
) -> UpdateMany<A::Entity> {
    update_from_values::<A>(
        db,
        key_column,
        rows.into_iter().map(|(key, row)| (key.into(), SetValues::of(row))).collect(),
    )
}

fn update_from_values<A: ActiveModelTrait>(
    db: &Session,
    key_column: ColumnOf<A>,
    rows: Vec<(Value, SetValues)>,
) -> UpdateMany<A::Entity> {
    let (keys, mut rows): (Vec<Value>, Vec<SetValues>) = rows.into_iter().unzip();
    let mut update = db.update(A::Entity::default());
    for (at, column) in ColumnOf::<A>::iter().enumerate() {
        if let Some(values) = rows.iter_mut().map(|row| row.0[at].take()).collect() {
            update = update.col_expr(column, db.dialect.value_by_key(key_column, &keys, values));
        }
    }
    update.filter(db.is_among(key_column, keys))
}
