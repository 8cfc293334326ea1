//! `cronce rewind`.

use super::args::Format;
use super::output::{print, print_json};
use super::stores::with_ops;
use crate::app::{Result, Rewound, Tables};
use crate::config::Config;
use crate::domain::audit::{AuditAction, Deed};
use crate::domain::time::Time;
use crate::domain::words::{counted, printable};
use serde_json::json;

pub async fn run(config: Config, dry_run: bool, format: Format) -> Result {
    with_ops(config, Tables::Require, async |ops, backend| {
        let rewound = backend.rewind(dry_run).await?;
        let detail = counted(rewound.ahead.len() + rewound.runtime_schedules, "schedule");
        ops.record(AuditAction::Rewind, (!dry_run).then_some(Deed { job_type: None, detail })).await;
        report(&ops.config, rewound, dry_run, format)
    })
    .await
}

fn report(
    config: &Config,
    Rewound { now, ahead, runtime_schedules }: Rewound,
    dry_run: bool,
    format: Format,
) -> Result {
    if format.json {
        let schedules: Vec<_> =
            ahead.iter().map(|(name, at)| json!({ "name": name, "handled_until": at })).collect();
        return print_json(
            &json!({ "now": now, "schedules": schedules, "runtime_schedules": runtime_schedules, "dry_run": dry_run }),
        );
    }
    if ahead.is_empty() && runtime_schedules == 0 {
        let rest = if dry_run {
            ""
        } else {
            " Any rate limit or last success that was ahead of it counts from now."
        };
        return print(format!("No schedule is ahead of the clock.{rest}\n"));
    }
    let line = |(name, at): (&String, &Time)| {
        format!("  {}, from {}\n", printable(name), at.local(&config.timezone))
    };
    let made_at_runtime =
        (runtime_schedules > 0).then(|| format!("  {runtime_schedules} made at run time\n"));
    print(format!(
        "{} {} to {}:\n{}",
        if dry_run { "Would rewind" } else { "Rewound" },
        counted(ahead.len() + runtime_schedules, "schedule"),
        now.local(&config.timezone),
        ahead.iter().map(line).chain(made_at_runtime).collect::<String>()
    ))
}
