//! An application's own connection to the database.

use sea_orm::{ConnectionTrait, Database, DbErr, Statement, TransactionTrait};

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

pub fn execute(url: &str, statement: &str) -> Result<(), DbErr> {
    block_on(async {
        let database = connect(url).await?;
        database.execute_unprepared(statement).await?;
        database.close().await
    })
}

/// The first column of each row, which must be a 64-bit integer.
pub fn numbers(url: &str, query: &str) -> Result<Vec<i64>, DbErr> {
    block_on(async {
        let database = connect(url).await?;
        let statement = Statement::from_string(database.get_database_backend(), query);
        let rows = database.query_all_raw(statement).await?;
        database.close().await?;
        rows.iter().map(|row| row.try_get_by_index(0)).collect()
    })
}

pub fn in_transaction(url: &str, statement: &str, commits: bool) -> Result<(), DbErr> {
    block_on(async {
        let database = connect(url).await?;
        let transaction = database.begin().await?;
        transaction.execute_unprepared(statement).await?;
        if commits { transaction.commit().await } else { transaction.rollback().await }?;
        database.close().await
    })
}

async fn connect(url: &str) -> Result<sea_orm::DatabaseConnection, DbErr> {
    let mut options = sea_orm::ConnectOptions::new(url);
    options.max_connections(1).acquire_timeout(std::time::Duration::from_secs(10));
    Database::connect(options).await
}
