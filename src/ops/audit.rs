//! Records what operators do, and shows it.

use super::error::{OpsError, Result};
use super::handle::Ops;
use crate::domain::audit::{AuditAction, AuditEntry, Deed};
use crate::domain::{access::Scope, ids::JobId, job::job_type::check_name, words::counted};
use std::collections::BTreeMap;

const MOST_IDS_NAMED: usize = 20;

impl Ops {
    /// Newest first.
    pub async fn audit(
        &self,
        job_type: Option<&str>,
        before: Option<i64>,
        limit: usize,
    ) -> Result<Vec<AuditEntry>> {
        let types = match job_type {
            Some(name) => {
                self.require_type(name)?;
                check_name(name).map_err(OpsError::Invalid)?;
                Scope::only([name.to_owned()])
            }
            None => self.operator.scope.clone(),
        };
        Ok(self.store.audit(&types, before, limit).await?)
    }

    /// The deeds are done, so a failure to record them must not read as theirs.
    pub async fn record(&self, action: AuditAction, deeds: impl IntoIterator<Item = Deed>) {
        if let Err(error) = self.store.record(&self.operator.name, action, &Vec::from_iter(deeds)).await {
            warn_unrecorded(action, &error);
        }
    }

    /// One entry for each type among the jobs.
    pub(super) async fn record_jobs(&self, action: AuditAction, ids: &[JobId]) {
        let types = match self.store.types_of(ids).await {
            Ok(types) => types,
            Err(error) => return warn_unrecorded(action, &error),
        };
        let mut by_type = BTreeMap::<Option<&String>, Vec<JobId>>::new();
        for id in ids {
            by_type.entry(types.get(id)).or_default().push(*id);
        }
        let deeds =
            by_type.into_iter().map(|(name, ids)| Deed { job_type: name.cloned(), detail: named_jobs(&ids) });
        self.record(action, deeds).await;
    }
}

/// `job 7`, or `3 jobs: 7, 8, 9`.
pub(super) fn named_jobs(ids: &[JobId]) -> String {
    let named = Vec::from_iter(ids.iter().take(MOST_IDS_NAMED).map(JobId::to_string)).join(", ");
    match ids.len() {
        1 => format!("job {named}"),
        count => {
            format!("{}: {named}{}", counted(count, "job"), if count > MOST_IDS_NAMED { ", …" } else { "" })
        }
    }
}

fn warn_unrecorded(action: AuditAction, error: &crate::store::StoreError) {
    tracing::warn!(%action, error = error.to_string(), "it was done, but is missing from the audit trail");
}
