//! What a database cannot give a node: Unicode, or enough connections.

use super::database::Database;
use super::dialect::Dialect;
use super::error::Result;
use super::session::Session;
use sea_orm::sea_query::{Expr, Query};

/// One for each activity of the actors that can run at the same time, and for renewals, wakes and requests.
const CONNECTIONS_OF_A_BUSY_NODE: i64 = 12;

/// The lower of the role's and the database's limit, or 0. A superuser has none.
const POSTGRES_CONNECTION_LIMIT: &str = "(SELECT coalesce(least(nullif(rolconnlimit, -1), nullif(datconnlimit, -1)), 0)
    * (NOT rolsuper)::int FROM pg_roles, pg_database WHERE rolname = session_user AND datname = current_database())";

impl Database {
    /// What an operator should hear at a node's start.
    pub async fn warnings(&self) -> Result<Vec<String>> {
        self.read(async |db| {
            let warnings = [encoding_warning(db).await?, connection_warning(db).await?];
            Ok(warnings.into_iter().flatten().collect())
        })
        .await
    }
}

async fn encoding_warning(db: &Session) -> Result<Option<String>> {
    // On MySQL the tables have an encoding of their own.
    if db.dialect != Dialect::Postgres {
        return Ok(None);
    }
    let encoding: String =
        db.value(Query::select().expr(Expr::cust("current_setting('server_encoding')"))).await?;
    // SQL_ASCII stores any bytes as they are.
    Ok((encoding != "UTF8" && encoding != "SQL_ASCII").then(|| {
        format!("the database's encoding is {encoding}, so it refuses payloads and hooks with other characters; use UTF8")
    }))
}

async fn connection_warning(db: &Session) -> Result<Option<String>> {
    let limit = match db.dialect {
        Dialect::Sqlite => return Ok(None),
        Dialect::Postgres => POSTGRES_CONNECTION_LIMIT,
        Dialect::MySql { .. } => "@@max_user_connections",
    };
    let limit: i64 = db.value(Query::select().expr(db.dialect.to_i64(Expr::cust(limit)))).await?;
    Ok((1..CONNECTIONS_OF_A_BUSY_NODE).contains(&limit).then(|| {
        format!(
            "the database allows this user only {limit} connections, and each busy node needs \
             {CONNECTIONS_OF_A_BUSY_NODE}; without them it cannot renew leases, and running jobs are stopped"
        )
    }))
}
