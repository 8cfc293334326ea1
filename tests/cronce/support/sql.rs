//! An application's own connection to the database.

use sea_orm::{ConnectionTrait, Database, DbErr, TransactionTrait};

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
