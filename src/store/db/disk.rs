//! Keeps new jobs from filling SQLite's disk.

use super::error::{Result, StoreError};
use super::session::Session;
use sea_orm::sea_query::{Expr, Query};

/// Fails if SQLite's disk is nearly full. The rest of it is needed to run and prune the jobs that it holds.
pub async fn check_room_for_jobs(db: &Session) -> Result<()> {
    let Some(file) = &db.shared.file else { return Ok(()) };
    let space = file.disk_space().await?;
    if space.free >= space.needed {
        return Ok(());
    }
    // The file does not shrink when jobs are pruned, but their pages are used again.
    let free_pages =
        Expr::cust("(SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size)");
    if db.value::<i64>(Query::select().expr(free_pages)).await? as u64 + space.free >= space.needed {
        return Ok(());
    }
    Err(StoreError::File(format!(
        "the disk of {} is nearly full; free some space, or shorten [retention]",
        file.path.display()
    )))
}
