//! The `[alerts]` tables.

use super::table::{NamedTables, Table};
use super::{error::ConfigError, values};
use crate::domain::{access::Scope, alert::AlertRule};
use std::time::Duration;

const DEFAULT_AFTER: Duration = Duration::from_secs(60);

/// The main file comes first, and its rule is for all problems. That of an included file is for its own types.
pub fn read_all(files: &[Table], jobs: &NamedTables) -> Result<Vec<AlertRule>, ConfigError> {
    let (mut rules, mut usual_after) = (Vec::new(), DEFAULT_AFTER);
    for (position, file) in files.iter().enumerate().filter(|(_, file)| file.has("alerts")) {
        let table = file.table("alerts")?.only(&["notify", "after"])?;
        let notify = table.get("notify", |value| values::list(value, values::name))?.unwrap_or_default();
        if notify.is_empty() {
            return Err(table.error("notify", "name the job types that are to send the alerts"));
        }
        jobs.check_types_exist(&table, "notify", &notify)?;
        let own_types = file.table("jobs")?.keys().map(str::to_owned);
        let after = table.get("after", values::duration)?.unwrap_or(usual_after);
        if position == 0 {
            usual_after = after;
        }
        rules.push(AlertRule {
            notify,
            after,
            scope: if position == 0 { Scope::All } else { Scope::only(own_types) },
        });
    }
    Ok(rules)
}
