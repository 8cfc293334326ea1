//! `cronce audit`.

use super::args::AuditArgs;
use super::jobs::warn_of_unknown_type;
use super::output::{or_dash, plain, print, print_json, table};
use crate::app::Result;
use crate::domain::audit::AuditEntry;
use crate::ops::Ops;

pub async fn run(ops: &Ops, AuditArgs { job_type, before, limit, format }: AuditArgs) -> Result {
    let entries = ops.audit(job_type.as_deref(), before, limit as usize).await?;
    if entries.is_empty() {
        warn_of_unknown_type(ops, job_type.as_deref());
    }
    let row = |AuditEntry { id, at, by, action, job_type, detail }: AuditEntry| {
        vec![
            plain(id),
            plain(at.local(&ops.config.timezone)),
            plain(by),
            plain(action),
            or_dash(job_type),
            plain(detail),
        ]
    };
    match (format.json, entries.is_empty()) {
        (true, _) => print_json(&entries),
        (false, true) => print("Nothing has been recorded.\n"),
        (false, false) => {
            print(table(&["ID", "WHEN", "WHO", "ACTION", "TYPE", "DETAIL"], entries.into_iter().map(row)))
        }
    }
}
