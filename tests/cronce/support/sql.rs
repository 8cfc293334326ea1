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

/// A transaction that stays open until it is dropped, as when someone has walked away from a prompt.
pub struct OpenTransaction {
    runtime: tokio::runtime::Runtime,
    /// Closing the connection also frees MySQL's table locks, which a rollback would not.
    open: Option<(sea_orm::DatabaseConnection, sea_orm::DatabaseTransaction)>,
}

impl OpenTransaction {
    pub fn after(url: &str, statement: &str) -> Result<Self, DbErr> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let open = runtime.block_on(async {
            let database = connect(url).await?;
            let transaction = database.begin().await?;
            transaction.execute_unprepared(statement).await?;
            Ok::<_, DbErr>((database, transaction))
        })?;
        Ok(Self { runtime, open: Some(open) })
    }

    /// Lets everyone read the table of jobs, and nobody write it. On SQLite that holds for the whole file.
    pub fn locking_jobs(url: &str, prefix: &str) -> Result<Self, DbErr> {
        let statement = match url.split(':').next() {
            Some("postgres") => format!("LOCK {prefix}jobs IN SHARE MODE"),
            Some("mysql") => format!("LOCK TABLES {prefix}jobs READ"),
            _ => format!("DELETE FROM {prefix}jobs WHERE id < 0"),
        };
        Self::after(url, &statement)
    }
}

impl Drop for OpenTransaction {
    fn drop(&mut self) {
        let (database, transaction) = self.open.take().unwrap();
        // The server may have crashed meanwhile.
        let _ = self.runtime.block_on(async { transaction.rollback().await.and(database.close().await) });
    }
}

/// Makes the database refuse each `INSERT`, `UPDATE` or `DELETE` of a job for which `condition` holds.
pub fn refuse(url: &str, prefix: &str, change: &str, condition: &str) -> Result<(), DbErr> {
    let head = format!("CREATE TRIGGER {prefix}refuse BEFORE {change} ON {prefix}jobs FOR EACH ROW");
    let statements = match url.split(':').next() {
        Some("postgres") => format!(
            "CREATE OR REPLACE FUNCTION {prefix}refuse() RETURNS trigger LANGUAGE plpgsql
               AS 'BEGIN RAISE ''not this one''; END';
             {head} WHEN ({condition}) EXECUTE FUNCTION {prefix}refuse()"
        ),
        Some("mysql") => format!(
            "{head} IF {condition} THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'not this one'; END IF"
        ),
        _ => format!("{head} WHEN {condition} BEGIN SELECT RAISE(ABORT, 'not this one'); END"),
    };
    execute(url, &statements)
}

pub fn stop_refusing(url: &str, prefix: &str) -> Result<(), DbErr> {
    let table = if url.starts_with("postgres") { format!(" ON {prefix}jobs") } else { String::new() };
    execute(url, &format!("DROP TRIGGER IF EXISTS {prefix}refuse{table}"))
}

async fn connect(url: &str) -> Result<sea_orm::DatabaseConnection, DbErr> {
    let mut options = sea_orm::ConnectOptions::new(url);
    options.max_connections(1).acquire_timeout(std::time::Duration::from_secs(10));
    Database::connect(options).await
}
