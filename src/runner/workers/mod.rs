//! The node's side of workers: a pool of processes for each, and the attempts that they run.

mod job_line;
mod pool;
mod process;
mod start_failure;

pub use pool::Reporter;

use super::guardian::protocol::Exit;
use super::guardians::{Exited, GuardianDied, Guardians};
use super::orders::{Live, Orders, OutputRelay};
use crate::domain::job::{attempt::ClaimedJob, job_type::JobTypes, judge::judge};
use crate::domain::job::{result::AttemptResult, state::Outcome};
use pool::{Assignment, Pool};
use std::{cell::RefCell, collections::HashMap, rc::Rc, time::Duration};
use tokio::sync::{oneshot, watch};

const WAIT_FOR_PROCESSES: Duration = Duration::from_millis(5);

pub struct Workers {
    guardians: Rc<Guardians>,
    reporter: Rc<Reporter>,
    pools: RefCell<HashMap<String, Rc<Pool>>>,
}

impl Workers {
    pub fn new(guardians: Rc<Guardians>, reporter: Reporter) -> Self {
        Self { guardians, reporter: Rc::new(reporter), pools: RefCell::default() }
    }

    /// Retires every process once its job is done. New ones start by the settings in `types`.
    pub fn load(&self, types: &JobTypes) {
        let mut pools = self.pools.borrow_mut();
        for pool in pools.values() {
            pool.close();
        }
        for settings in types.values().filter_map(|job_type| job_type.worker()) {
            let new_pool =
                || Rc::new(Pool::new(&settings.name, self.guardians.clone(), self.reporter.clone()));
            pools.entry(settings.name.clone()).or_insert_with(new_pool).open(settings.clone());
        }
    }

    /// Starts processes for `waiting` jobs, of which the first is of `job_type`.
    pub fn grow(&self, worker: &str, job_type: &str, waiting: usize) {
        if let Some(pool) = self.pools.borrow().get(worker) {
            for seat in pool.seats_for(job_type, waiting) {
                tokio::task::spawn_local(process::keep(pool.clone(), seat));
            }
        }
    }

    pub fn forget_old_failures(&self) {
        for pool in self.pools.borrow().values() {
            pool.forget_old_failure();
        }
    }

    /// Retires every process, and returns once they are gone.
    pub async fn end_all(&self) {
        self.load(&JobTypes::new());
        while self.pools.borrow().values().any(|pool| !pool.is_empty()) {
            tokio::time::sleep(WAIT_FOR_PROCESSES).await;
        }
    }

    pub(super) async fn attempt(
        &self,
        worker: &str,
        job: &mut ClaimedJob,
        node: &str,
        orders: watch::Receiver<Orders>,
        live: &Rc<RefCell<Live>>,
        relay: Option<OutputRelay>,
    ) -> AttemptResult {
        let line = match job_line::encode(job, node) {
            Ok(line) => line,
            Err(error) => return AttemptResult::failed(format!("the payload is not JSON: {error}")),
        };
        let (answer, answered) = oneshot::channel();
        let (id, timeout, live) = (job.id, job.job_type.timeout, live.clone());
        if let Some(pool) = self.pools.borrow().get(worker).filter(|_| orders.borrow().stop.is_none()) {
            pool.assign(Assignment { job: id, line, orders, timeout, live: live.clone(), relay, answer });
        } else {
            return AttemptResult::called_off();
        }
        let result = match answered.await {
            // The process that the job was claimed for has left meanwhile.
            Err(_) | Ok(Ok(Exited { exit: Exit::PutOff(_), .. })) => return AttemptResult::called_off(),
            Ok(Err(GuardianDied)) => AttemptResult::lost(GuardianDied.to_string()),
            Ok(Ok(Exited { stopped: Some(outcome), reply, .. })) => {
                judge(AttemptResult::new(outcome, None), reply, job)
            }
            Ok(Ok(Exited { exit: Exit::Done, reply, .. })) if reply.decline => {
                return AttemptResult::declined();
            }
            Ok(Ok(Exited { exit: Exit::Done, reply, .. })) => {
                judge(AttemptResult::new(Outcome::Succeeded, None), reply, job)
            }
            Ok(Ok(Exited { exit, reply, .. })) => {
                let error = format!("the worker ended before it said `done` ({})", exit.describe());
                judge(AttemptResult::failed(error), reply, job)
            }
        };
        AttemptResult { output: Some(live.take().output), ..result }
    }
}
