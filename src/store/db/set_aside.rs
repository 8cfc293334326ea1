//! The jobs that this process leaves out of its work for a while, because the database refuses to change them.

use super::error::StoreError;
use crate::domain::{ids::JobId, uptime::Uptime, words::printable};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The more jobs are set aside, the longer each waits for its next try. Otherwise those tries would use up all the
/// time, and the jobs behind them would never be reached.
const WAIT_FOR_EACH_JOB: Duration = Duration::from_millis(200);
const LEAST_WAIT: Duration = Duration::from_secs(5);
const MOST_WAIT: Duration = Duration::from_secs(60);
/// A job stays in the report for this long after its wait, so that one which is refused again never leaves it.
const REPORTED_LONGER: Duration = Duration::from_secs(3);
/// Claims list the ids that they leave out, so there must not be many.
const MOST_JOBS: usize = 1024;
/// Finding a refused job puts its type in debt for this many times as long as that took. The type is left out while
/// its debt is above [`ALLOWED_DEBT`], so that other types keep three quarters of the node's time.
const DEBT_FACTOR: u32 = 4;
const ALLOWED_DEBT: Duration = Duration::from_millis(500);
const MOST_DEBT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct SetAside(Mutex<Refusals>);

#[derive(Default)]
struct Refusals {
    jobs: BTreeMap<JobId, RefusedJob>,
    /// When each type's debt will have run out.
    debts: HashMap<String, Uptime>,
}

#[derive(Clone, Debug)]
pub struct RefusedJob {
    pub id: JobId,
    pub job_type: String,
    pub cause: String,
    next_try: Uptime,
}

/// The jobs that one transaction may work on, and those that it has picked.
#[derive(Default)]
pub struct Choice {
    pub only: Option<BTreeSet<JobId>>,
    pub chosen: BTreeSet<JobId>,
}

impl SetAside {
    /// The jobs that are not to be tried now, in order.
    pub fn ids(&self) -> Vec<JobId> {
        self.refusals().jobs.values().filter(|job| !job.next_try.has_passed()).map(|job| job.id).collect()
    }

    /// Whether no job of the type is to be tried now.
    pub fn has_whole_type(&self, job_type: &str) -> bool {
        self.refusals().debts.get(job_type).is_some_and(|until| *until > Uptime::now() + ALLOWED_DEBT)
    }

    pub fn jobs(&self) -> Vec<RefusedJob> {
        self.refusals().jobs.values().cloned().collect()
    }

    /// `search` is how long it took to find the job.
    pub fn add(&self, id: JobId, job_type: String, error: &StoreError, search: Duration) {
        let (mut refusals, cause, now) = (self.refusals(), printable(&error.to_string()), Uptime::now());
        let Refusals { jobs, debts } = &mut *refusals;
        if !jobs.values().any(|job| job.job_type == job_type) {
            tracing::warn!(
                job = id.0,
                r#type = job_type,
                error = cause,
                "cannot change a job, so it is set aside"
            );
        }
        if jobs.len() >= MOST_JOBS
            && let Some(soonest) = jobs.values().min_by_key(|job| job.next_try).map(|job| job.id)
        {
            jobs.remove(&soonest);
        }
        let debt_until = debts.entry(job_type.clone()).or_insert(now);
        *debt_until = (*debt_until + search * DEBT_FACTOR).min(now + MOST_DEBT);
        let next_try = now + (WAIT_FOR_EACH_JOB * jobs.len() as u32).clamp(LEAST_WAIT, MOST_WAIT);
        jobs.insert(id, RefusedJob { id, job_type, cause, next_try });
    }

    fn refusals(&self) -> MutexGuard<'_, Refusals> {
        let (mut refusals, now) = (self.0.lock().unwrap_or_else(PoisonError::into_inner), Uptime::now());
        refusals.jobs.retain(|_, job| job.next_try + REPORTED_LONGER > now);
        refusals.debts.retain(|_, until| *until > now);
        refusals
    }
}
