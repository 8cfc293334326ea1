//! The jobs that this process leaves out of its work for a while, because the database refuses to change them.

use super::error::StoreError;
use crate::domain::{ids::JobId, uptime::Uptime, words::printable};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);
/// Longer than [`TRY_AGAIN_AFTER`], so that a job which is refused again stays in the report meanwhile.
const REPORTED_FOR: Duration = Duration::from_secs(8);
/// Claims list the ids that they leave out, so there must not be many.
const MOST_JOBS: usize = 1024;

/// The jobs that the database has lately refused to change, with when and why.
#[derive(Default)]
pub struct SetAside(Mutex<BTreeMap<JobId, (Uptime, String)>>);

/// The jobs that one transaction may work on, and those that it has picked.
#[derive(Default)]
pub struct Choice {
    pub only: Option<BTreeSet<JobId>>,
    pub chosen: BTreeSet<JobId>,
}

impl SetAside {
    /// The jobs that are not to be tried now.
    pub fn ids(&self) -> Vec<JobId> {
        self.jobs().iter().filter(|(_, (at, _))| at.elapsed() < TRY_AGAIN_AFTER).map(|(id, _)| *id).collect()
    }

    pub fn causes(&self) -> Vec<(JobId, String)> {
        self.jobs().iter().map(|(id, (_, cause))| (*id, cause.clone())).collect()
    }

    /// Returns whether there was room.
    pub fn add(&self, id: JobId, error: &StoreError) -> bool {
        let (mut jobs, cause) = (self.jobs(), printable(&error.to_string()));
        let has_room = jobs.len() < MOST_JOBS || jobs.contains_key(&id);
        if has_room && jobs.insert(id, (Uptime::now(), cause.clone())).is_none() {
            tracing::warn!(job = id.0, error = cause, "cannot change a job, so it is set aside");
        }
        has_room
    }

    fn jobs(&self) -> MutexGuard<'_, BTreeMap<JobId, (Uptime, String)>> {
        let mut jobs = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        jobs.retain(|_, (at, _)| at.elapsed() < REPORTED_FOR);
        jobs
    }
}
