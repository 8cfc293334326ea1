//! Changes to a table that nodes are using. Each is safe to repeat.
//!
//! A change needs the table to itself for a moment. While it waits for that, say behind a backup or an
//! application's open transaction, every lease renewal would queue behind it. So it waits only briefly and
//! then fails with a lock timeout, on which the store runs the migration again after a pause.

use sea_orm::{ConnectionTrait, DbBackend, Statement};
use sea_orm_migration::prelude::*;

const POSTGRES_BRIEF_WAIT: &str = "SET LOCAL lock_timeout = '200ms'";
/// One second is the least that MySQL accepts.
const MYSQL_BRIEF_WAIT: &str = "SET SESSION lock_wait_timeout = 1";

/// The column must be nullable or have a constant default, since older nodes do not write it.
pub async fn add_column(manager: &SchemaManager<'_>, table: &str, column: ColumnDef) -> Result<(), DbErr> {
    let mut alter = Table::alter();
    alter.table(table.to_owned());
    if manager.get_database_backend() == DbBackend::Postgres {
        // A setting that ends with its transaction also works behind a pooler.
        let transaction = manager.begin().await?;
        transaction.get_connection().execute_unprepared(POSTGRES_BRIEF_WAIT).await?;
        transaction.alter_table(alter.add_column_if_not_exists(column).take()).await?;
        return transaction.commit().await;
    }
    if manager.has_column(table, column.get_column_name()).await? {
        return Ok(());
    }
    wait_briefly_on_mysql(manager).await?;
    manager.alter_table(alter.add_column(column).take()).await
}

/// Builds an index while the table is written to. SQLite cannot: its one writer is busy for the whole build.
///
/// `index` gives the columns, and any condition. As in the first migration, the index is called `name` on
/// MySQL, and `TABLE_name` where index names are shared by all tables.
pub async fn add_index(
    manager: &SchemaManager<'_>,
    table: &str,
    name: &str,
    mut index: IndexCreateStatement,
) -> Result<(), DbErr> {
    let qualified_name = format!("{table}_{name}");
    index.table(table.to_owned());
    match manager.get_database_backend() {
        DbBackend::MySql if manager.has_index(table, name).await? => return Ok(()),
        DbBackend::MySql => index.name(name),
        DbBackend::Postgres => {
            drop_if_half_built(manager, &qualified_name).await?;
            index.name(qualified_name).if_not_exists();
            // A concurrent build waits for every long query in the database, which a new store has no reason to do.
            if is_empty(manager, table).await? {
                let transaction = manager.begin().await?;
                transaction.get_connection().execute_unprepared(POSTGRES_BRIEF_WAIT).await?;
                transaction.create_index(index).await?;
                return transaction.commit().await;
            }
            index.concurrently()
        }
        _ => index.name(qualified_name).if_not_exists(),
    };
    wait_briefly_on_mysql(manager).await?;
    manager.create_index(index).await
}

async fn is_empty(manager: &SchemaManager<'_>, table: &str) -> Result<bool, DbErr> {
    let any_row = Query::select().expr(Expr::Constant(1.into())).from(table.to_owned()).limit(1).take();
    Ok(manager.get_connection().query_one(&any_row).await?.is_none())
}

async fn wait_briefly_on_mysql(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    if manager.get_database_backend() == DbBackend::MySql {
        manager.get_connection().execute_unprepared(MYSQL_BRIEF_WAIT).await?;
    }
    Ok(())
}

/// A concurrent build that was cut off leaves an index that exists, but that PostgreSQL never reads.
async fn drop_if_half_built(manager: &SchemaManager<'_>, index: &str) -> Result<(), DbErr> {
    const HALF_BUILT: &str = "SELECT 1 FROM pg_index WHERE indexrelid = to_regclass($1) AND NOT indisvalid";
    let query = Statement::from_sql_and_values(DbBackend::Postgres, HALF_BUILT, [index.into()]);
    if manager.get_connection().query_one_raw(query).await?.is_some() {
        manager.drop_index(Index::drop().name(index).concurrently().to_owned()).await?;
    }
    Ok(())
}
