//! Locks that span Redis and the database. A holder takes the Redis key, if there is a Redis, and then always its `cron_locks`
//! row, so that a Redis that restarts empty cannot let a second holder in.

mod handle;
mod unlock;

pub use handle::{BackendError, Locks};
pub use unlock::{COMMAND_HOLDER, Unlock};
