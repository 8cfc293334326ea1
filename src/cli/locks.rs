//! `cronce lock` and `cronce unlock`. They need no config if the environment names a store.

use super::args::{LockArgs, UnlockArgs};
use super::log::{begin_log, only_warnings};
use super::output::{print, print_json};
use super::stores::{load_to_operate, with_ops};
use crate::app::{self, AppError, Result, Tables};
use crate::config::{self, Config, Needs};
use crate::domain::gate::name::check_lock_key;
use crate::domain::settings::{LogSettings, Stores};
use crate::domain::{ids::NodeId, words::printable};
use crate::locks::Locks;
use crate::ops::{Unlocked, unlock_without_audit};
use std::path::Path;

/// The stores that the environment names, if there is no config to use instead.
fn stores_without_config(path: &Path, is_named: bool, warnings: &mut Vec<String>) -> Result<Option<Stores>> {
    Ok(config::stores_from_environment(warnings)?.filter(|_| !is_named && !path.exists()))
}

pub async fn lock(
    path: &Path,
    is_named: bool,
    LockArgs { key, wait, hold, lease, command }: LockArgs,
) -> Result<u8> {
    check_lock_key(&key).map_err(AppError::Usage)?;
    let mut warnings = Vec::new();
    let (stores, host, log, warnings) = match stores_without_config(path, is_named, &mut warnings)? {
        Some(stores) => (stores, None, LogSettings::default(), warnings),
        None => load_to_operate(path).map(|it| (it.stores(), it.node.host, it.log, it.url_warnings))?,
    };
    // stderr belongs to the command, so only warnings and errors are added to it.
    begin_log(&only_warnings(log), &warnings);
    let (wait, hold) = (wait.unwrap_or_default(), hold.unwrap_or_default());
    app::lock::run(stores, host, app::lock::LockedCommand { key, argv: command, wait, hold, lease }).await
}

pub async fn unlock(path: &Path, is_named: bool, UnlockArgs { key, force, format }: UnlockArgs) -> Result {
    let report = |unlocked: Unlocked| match &unlocked.holder {
        _ if format.json => print_json(&unlocked),
        Some(holder) => print(printable(&format!("Freed {key}, which {holder} had held.")) + "\n"),
        None => print(printable(&format!("{key} was not held.")) + "\n"),
    };
    let config = match stores_without_config(path, is_named, &mut Vec::new())? {
        None => load_to_operate(path)?,
        Some(Stores { database: Some(_), .. }) => Config::parse("", path, Needs::Stores)?,
        Some(only_redis) => {
            let locks = Locks::open(&only_redis, Tables::Require, NodeId::random()).await?;
            return report(unlock_without_audit(&locks, &key, force).await?);
        }
    };
    with_ops(config, Tables::CreateIfNone, async |ops, _| report(ops.unlock(&key, force).await?)).await
}
