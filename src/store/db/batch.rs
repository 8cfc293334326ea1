//! Inserts, updates and deletes many rows with few statements.

use super::error::Result;
use super::{dialect::Dialect, session::MOST_LISTED, session::Session};
use sea_orm::sea_query::{Expr, InsertStatement, OnConflict, Order, Query};
use sea_orm::{ActiveModelTrait, DbErr, EntityTrait, Iterable, QueryFilter, UpdateMany, Value};
use std::mem::{Discriminant, discriminant};

/// Both are far below every database's limit on bound values, and MySQL's on a packet.
const MOST_ROWS: usize = 256;
const MOST_BYTES: usize = 2 << 20;

type ColumnOf<A> = <<A as ActiveModelTrait>::Entity as EntityTrait>::Column;

/// The columns that a row sets, each with its value, in the order of the entity's columns.
struct SetValues<A: ActiveModelTrait>(Vec<(ColumnOf<A>, Value)>);

impl<A: ActiveModelTrait> SetValues<A> {
    fn of(mut row: A) -> Self {
        let set = ColumnOf::<A>::iter().filter_map(|column| Some((column, row.take(column).into_value()?)));
        Self(set.collect())
    }

    fn size(&self) -> usize {
        let size = |(_, value): &(_, Value)| match value {
            Value::String(Some(text)) => text.len(),
            Value::Bytes(Some(bytes)) => bytes.len(),
            _ => 8,
        };
        self.0.iter().map(size).sum()
    }

    /// Which columns are set, in a form that can be compared.
    fn shape(&self) -> impl Iterator<Item = Discriminant<ColumnOf<A>>> {
        self.0.iter().map(|(column, _)| discriminant(column))
    }
}

/// Turns rows that set the same columns into a list of values for each column.
fn by_column<A: ActiveModelTrait>(rows: Vec<SetValues<A>>) -> Result<Vec<(ColumnOf<A>, Vec<Value>)>> {
    let Some(first) = rows.first() else { return Ok(Vec::new()) };
    if !rows.iter().all(|row| row.shape().eq(first.shape())) {
        return Err(DbErr::Custom("the rows of a batch set different columns".to_owned()).into());
    }
    let mut columns: Vec<_> =
        first.0.iter().map(|(column, _)| (*column, Vec::with_capacity(rows.len()))).collect();
    for row in rows {
        for ((_, values), (_, value)) in columns.iter_mut().zip(row.0) {
            values.push(value);
        }
    }
    Ok(columns)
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
    on_conflict: impl Into<Option<OnConflict>>,
) -> Result<()> {
    let on_conflict = on_conflict.into();
    for insert in insert_statements(db, rows) {
        let (mut insert, _) = insert?;
        if let Some(on_conflict) = &on_conflict {
            insert.on_conflict(on_conflict.clone());
        }
        db.execute(&insert).await?;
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
        let batch: Vec<SetValues<A>> = rows.by_ref().take(count).collect();
        (!batch.is_empty()).then(|| Ok((insert_statement(db, batch)?, count)))
    })
}

/// Leaves out the columns that are null in every row, as most are.
fn insert_statement<A: ActiveModelTrait>(db: &Session, rows: Vec<SetValues<A>>) -> Result<InsertStatement> {
    let count = rows.len();
    let used = by_column(rows)?.into_iter().filter(|(_, values)| values.iter().any(Value::is_some));
    let (columns, mut values): (Vec<_>, Vec<_>) =
        used.map(|(column, values)| (column, values.into_iter())).unzip();
    let mut insert = db.insert(A::Entity::default());
    insert.columns(columns);
    for _ in 0..count {
        let row = values.iter_mut().filter_map(Iterator::next).map(Expr::Value);
        insert.values(row).map_err(|unlike| DbErr::Custom(unlike.to_string()))?;
    }
    Ok(insert)
}

/// Gives each row its own values. Rows that set the same columns share statements.
pub async fn update_each<K: Ord + Into<Value>, A: ActiveModelTrait>(
    db: &Session,
    key_column: ColumnOf<A>,
    rows: impl IntoIterator<Item = (K, A)>,
) -> Result<()> {
    let mut rows: Vec<(K, SetValues<A>)> =
        rows.into_iter().map(|(key, row)| (key, SetValues::of(row))).collect();
    // All transactions lock rows in the order of their keys, which rules out most deadlocks.
    rows.sort_by(|a, b| a.0.cmp(&b.0));
    while let Some((_, first)) = rows.first() {
        let shape: Vec<_> = first.shape().collect();
        let mut alike: Vec<_> =
            rows.extract_if(.., |(_, row)| row.shape().eq(shape.iter().copied())).collect();
        while !alike.is_empty() {
            let batch = alike.drain(..fitting(alike.iter().map(|(_, row)| row.size())));
            let update = update_from_values(db, key_column, batch)?;
            db.run(update).await?;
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
) -> Result<UpdateMany<A::Entity>> {
    update_from_values(db, key_column, rows.into_iter().map(|(key, row)| (key, SetValues::of(row))))
}

fn update_from_values<A: ActiveModelTrait>(
    db: &Session,
    key_column: ColumnOf<A>,
    rows: impl Iterator<Item = (impl Into<Value>, SetValues<A>)>,
) -> Result<UpdateMany<A::Entity>> {
    let (keys, rows): (Vec<Value>, Vec<_>) = rows.map(|(key, row)| (key.into(), row)).unzip();
    let mut update = db.update(A::Entity::default());
    for (column, values) in by_column(rows)? {
        update = update.col_expr(column, db.dialect.value_by_key(key_column, &keys, values));
    }
    Ok(update.filter(db.is_among(key_column, keys)))
}

/// Deletes the rows with these primary keys.
pub async fn delete_each<E: EntityTrait>(
    db: &Session,
    entity: E,
    key_column: E::Column,
    keys: impl IntoIterator<Item = impl Into<Value>>,
) -> Result<()> {
    for keys in Vec::from_iter(keys.into_iter().map(Into::into)).chunks(MOST_LISTED) {
        let mut delete = db.delete(entity);
        delete.and_where(db.is_among(key_column, keys.iter().cloned()));
        if matches!(db.dialect, Dialect::MySql { .. }) {
            // MySQL's `DELETE` takes no `FORCE INDEX`. These keep it from a scan, which would wait for an
            // application's open insert.
            delete.order_by(key_column, Order::Asc).limit(keys.len() as u64);
        }
        db.execute(&delete).await?;
    }
    Ok(())
}
