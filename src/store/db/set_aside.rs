//! Finds the job over which a transaction fails, and leaves it out of this process's work for a while.
//!
//! Admission, promotion, claims and recovery each pick their own jobs, and would pick a job that the database
//! refuses again and again. So they name the jobs that they pick with [`Tx::choose`]. After a failure the
//! transaction is repeated on half of those, until it commits or one job is left.

use super::database::Database;
use super::error::{Result, StoreError};
use super::transaction::Tx;
use crate::domain::{ids::JobId, uptime::Uptime, words::printable};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);
/// Longer than [`TRY_AGAIN_AFTER`], so that a job which is refused again stays in the report meanwhile.
const REPORTED_FOR: Duration = Duration::from_secs(8);
/// Claims list the ids that they leave out, so there must not be many.
const MOST_JOBS: usize = 1024;
/// The search gives up after this long, so that the caller's other work goes on.
const SEARCH_FOR: Duration = Duration::from_secs(8);
/// Outlasts the transaction of a frozen node, whose locks are no job's fault.
const FIRST_LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// The jobs that the database has lately refused to change, with when and why.
#[derive(Default)]
pub struct SetAside(Mutex<BTreeMap<JobId, (Uptime, String)>>);

/// The jobs that one transaction may work on, and those that it has picked.
#[derive(Default)]
pub struct Choice {
    only: Option<BTreeSet<JobId>>,
    chosen: BTreeSet<JobId>,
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
    fn add(&self, id: JobId, error: &StoreError) -> bool {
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

impl Tx {
    /// Picks jobs to work on. Returns those that it may: the others count as if another node had them.
    pub fn choose(&self, ids: impl IntoIterator<Item = JobId>) -> Vec<JobId> {
        let (set_aside, mut choice) = (self.shared.set_aside.ids(), self.choice.borrow_mut());
        let is_allowed = |id: &JobId| {
            set_aside.binary_search(id).is_err() && choice.only.as_ref().is_none_or(|only| only.contains(id))
        };
        let ids: Vec<JobId> = ids.into_iter().filter(is_allowed).collect();
        choice.chosen.extend(&ids);
        ids
    }
}

impl Database {
    /// Like [`Self::write`], for work that picks its own jobs. It may commit with only some of them.
    pub async fn write_setting_aside<T>(&self, work: impl AsyncFn(&Tx) -> Result<T>) -> Result<T> {
        let (give_up, chosen) = (Uptime::now() + SEARCH_FOR, RefCell::new(BTreeSet::new()));
        let (mut database, mut only) = (self.with_lock_patience(FIRST_LOCK_PATIENCE), None);
        loop {
            let tried = database.write(async |tx| {
                tx.choice.borrow_mut().only.clone_from(&only);
                let result = work(tx).await;
                chosen.replace(tx.choice.take().chosen);
                result
            });
            let error = match tried.await {
                Err(error) if error.concerns_rows() && !give_up.has_passed() => error,
                result => return result,
            };
            let suspects: Vec<JobId> = chosen.take().into_iter().collect();
            only = match suspects[..] {
                [culprit] if self.set_aside().add(culprit, &error) => None,
                [] | [_] => return Err(error),
                _ => Some(suspects[..suspects.len() / 2].iter().copied().collect()),
            };
            database = self.impatient();
        }
    }
}
