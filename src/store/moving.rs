//! Moves everything from a SQLite file to an empty store.

use super::cluster::nodes::live_nodes;
use super::db::dialect::{Dialect, literal};
use super::db::error::{Result, StoreError};
use super::db::meta::{read_meta, set_meta};
use super::db::{batch::insert_all, session::Session, transaction::Tx};
use super::parts::Store;
use entity::meta::MetaKey;
use entity::*;
use sea_orm::ActiveValue::Set;
use sea_orm::sea_query::{ColumnType, Expr, ExprTrait};
use sea_orm::{
    ColumnTrait, EntityTrait, IntoActiveModel, Iterable, ModelTrait, PrimaryKeyToColumn, QueryFilter,
    QueryOrder, QuerySelect, QueryTrait, Value,
};

/// Few enough to hold in memory, though each may have a payload of 1 MiB.
const ROWS_AT_ONCE: u64 = 128;

impl Store {
    /// All or nothing. Returns how many jobs there were. The file can then no longer be used, so that nothing is
    /// enqueued there in vain, or run twice.
    pub async fn move_from(&self, file: &Store) -> Result<usize> {
        let moving = async |from: &Tx| {
            if let Some(node) = live_nodes(from).await?.nodes.first() {
                return Err(StoreError::NotMoved(format!(
                    "node {} still uses the file; stop it first",
                    node.name
                )));
            }
            let mark = meta::ActiveModel { name: Set(MetaKey::MovedAt), number: Set(from.now.0) };
            insert_all(from, [mark], None).await?;
            // Applications and older releases do not look for the mark.
            let table = from.table(jobs::Entity);
            for change in ["INSERT", "UPDATE"] {
                let trigger = format!("{table}_moved_{change} BEFORE {change} ON {table}");
                let refusal = format!("BEGIN SELECT RAISE(ABORT, '{}'); END", StoreError::Moved);
                from.execute_raw(&format!("CREATE TRIGGER IF NOT EXISTS {trigger} {refusal}")).await?;
            }
            self.db.write(async |to| copy_tables(from, to).await).await
        };
        file.db.write(moving).await
    }
}

/// All but `cron_nodes`, whose nodes have stopped.
async fn copy_tables(from: &Session, to: &Session) -> Result<usize> {
    let count = copy(jobs::Entity, from, to).await?;
    copy(absorbed_keys::Entity, from, to).await?;
    copy(alerts::Entity, from, to).await?;
    copy(attempts::Entity, from, to).await?;
    copy(audit::Entity, from, to).await?;
    copy(cron_locks::Entity, from, to).await?;
    copy(flows::Entity, from, to).await?;
    copy(job_types::Entity, from, to).await?;
    copy(lines::Entity, from, to).await?;
    copy(pauses::Entity, from, to).await?;
    copy(runtime_schedules::Entity, from, to).await?;
    copy(schedules::Entity, from, to).await?;
    copy(steps::Entity, from, to).await?;
    copy(tickets::Entity, from, to).await?;
    copy(waits::Entity, from, to).await?;
    set_meta(to, MetaKey::FenceFloor, read_meta(from, MetaKey::FenceFloor).await?.number).await?;
    // The other databases go on after the highest id by themselves.
    if to.dialect == Dialect::Postgres {
        for table in [to.table(jobs::Entity), to.table(audit::Entity)] {
            to.execute_raw(&format!(
                "SELECT setval(pg_get_serial_sequence('{table}', 'id'), MAX(id)) FROM {table}"
            ))
            .await?;
        }
    }
    Ok(count)
}

/// Returns the number of rows.
async fn copy<E>(table: E, from: &Session, to: &Session) -> Result<usize>
where
    E: EntityTrait<Model: IntoActiveModel<E::ActiveModel>>,
{
    if !to
        .first_column::<i64>(to.select(table).expr(to.dialect.to_i64(literal(1))).limit(1).as_query())
        .await?
        .is_empty()
    {
        let name = to.table(table);
        return Err(StoreError::NotMoved(format!(
            "the table {name} already has rows; use a database, or a `table_prefix`, that no node has used"
        )));
    }
    let key = || E::PrimaryKey::iter().map(PrimaryKeyToColumn::into_column);
    let mut all = key().fold(from.select(table), |all, column| all.order_by_asc(column));
    for column in E::Column::iter() {
        // SQLite lets an application put a fraction in a column for whole numbers.
        all = match column.def().get_column_type() {
            ColumnType::BigInteger => all.column_as(column.into_expr().cast_as("INTEGER"), column),
            _ => all.column(column),
        };
    }
    let (mut count, mut last) = (0, None::<Vec<Value>>);
    loop {
        let page = all.clone().limit(ROWS_AT_ONCE).apply_if(last, |all, last| {
            let own = Expr::tuple(key().map(|column| column.into_expr()));
            all.filter(own.gt(Expr::tuple(last.into_iter().map(Expr::Value))))
        });
        let rows: Vec<E::Model> = from.fetch(page.as_query()).await?;
        let Some(last_row) = rows.last() else { return Ok(count) };
        last = Some(key().map(|column| last_row.get(column)).collect());
        count += rows.len();
        insert_all(to, rows.into_iter().map(IntoActiveModel::into_active_model), None).await?;
    }
}
