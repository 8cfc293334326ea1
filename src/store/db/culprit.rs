//! Finds the job over which a transaction fails, and sets it aside.
//!
//! Admission, promotion, claims and recovery each pick their own jobs, and would pick a job that the database
//! refuses again and again. So they name the jobs that they pick with [`Tx::choose`]. After a failure the
//! transaction is repeated on half of those, until it commits or one job is left.

use super::database::Database;
use super::error::Result;
use super::{session::Session, transaction::Tx};
use crate::domain::{ids::JobId, uptime::Uptime};
use entity::Text;
use entity::jobs::{Column, Entity as Jobs};
use sea_orm::{ColumnTrait, QueryFilter};
use std::{cell::RefCell, collections::BTreeSet, time::Duration};

/// The search gives up after this long, so that the caller's other work goes on.
const SEARCH_FOR: Duration = Duration::from_secs(8);
/// Outlasts the transaction of a frozen node, whose locks are no job's fault.
const FIRST_LOCK_PATIENCE: Duration = Duration::from_secs(3);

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

    /// From now on, [`Self::choose`] allows no job.
    pub fn choose_none(&self) {
        self.choice.borrow_mut().only = Some(Default::default());
    }
}

impl Database {
    /// Like [`Self::write`], for work that picks its own jobs. It may commit with only some of them.
    pub async fn write_setting_aside<T>(&self, work: impl AsyncFn(&Tx) -> Result<T>) -> Result<T> {
        let (give_up, chosen) = (Uptime::now() + SEARCH_FOR, RefCell::new(BTreeSet::new()));
        let (mut database, mut only) = (self.with_lock_patience(FIRST_LOCK_PATIENCE), None);
        let mut search_began = Uptime::now();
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
                [] => return Err(error),
                [culprit] => {
                    let Some(job_type) = database.type_of(culprit).await? else { return Err(error) };
                    self.set_aside().add(culprit, job_type.0, &error, search_began.elapsed());
                    search_began = Uptime::now();
                    None
                }
                _ => Some(suspects[..suspects.len() / 2].iter().copied().collect()),
            };
            database = self.impatient();
        }
    }

    async fn type_of(&self, job: JobId) -> Result<Option<Text>> {
        let query = |db: &Session| db.select_via_primary_key(Jobs).filter(Column::Id.eq(job));
        Ok(self.read(async |db| db.column(query(db), Column::JobType).await).await?.pop())
    }
}
