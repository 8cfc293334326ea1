//! The two commands that need more than one store: `rewind` and `migrate --from`.

use super::{backend::Backend, error::AppError};
use crate::domain::settings::{DatabaseSettings, DatabaseUrl};
use crate::domain::time::Time;
use crate::store::{Store, StoreError, Tables};
use std::{collections::BTreeMap, path::Path};

pub struct Rewound {
    /// By the clock that judges ticks.
    pub now: Time,
    /// Where each cursor of a config's schedule stood.
    pub ahead: BTreeMap<String, Time>,
    pub runtime_schedules: usize,
}

impl Backend {
    /// Moves the cursors that are ahead of the clock back to it.
    pub async fn rewind(&self, dry_run: bool) -> Result<Rewound, AppError> {
        let (store, redis_alone) =
            (self.store.for_ops(), self.redis.as_ref().filter(|_| self.store.is_sqlite()));
        let now = match redis_alone {
            Some(redis) => redis.now().await?,
            None => store.now().await?,
        };
        let ahead = store.cursors_ahead(now).await?;
        if !dry_run {
            if let Some(redis) = redis_alone {
                redis.rewind_cursors(ahead.keys()).await?;
            }
            store.rewind(ahead.keys(), now).await?;
        }
        let runtime_schedules = store.rewind_runtime_schedules(now, dry_run).await?;
        Ok(Rewound { now, ahead, runtime_schedules })
    }

    /// Returns how many jobs the SQLite file had. Its tables may have this store's prefix, or none.
    pub async fn move_from(&self, file: &Path, table_prefix: &str) -> Result<usize, AppError> {
        let settings = |prefix: &str| DatabaseSettings {
            url: DatabaseUrl::Sqlite(file.to_owned()),
            table_prefix: prefix.to_owned(),
        };
        for settings in [settings(table_prefix), settings("")] {
            match Store::open(&settings, Tables::Require).await {
                Err(StoreError::NoFile(_) | StoreError::NoTables | StoreError::ForeignTable(_)) => continue,
                found => drop(found?),
            }
            let old = Store::open(&settings, Tables::Upgrade).await?;
            let moved = self.store.move_from(&old).await;
            old.close().await;
            return Ok(moved?);
        }
        Err(AppError::Usage(format!("{} is no SQLite file with cronce's tables", file.display())))
    }
}
