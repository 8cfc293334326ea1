//! Lets enqueues that arrive together share one commit, which costs much the same for many as for one.

use crate::domain::job::new_job::NewJob;
use crate::store::{Enqueued, OpsStore, Result, StoreError};
use std::cell::{Cell, RefCell};
use std::{collections::VecDeque, rc::Rc, sync::Arc};
use tokio::sync::oneshot;

/// The most jobs in a shared commit. A larger request has a commit to itself.
const MOST_SHARING: usize = 1024;

type Reply = oneshot::Sender<Result<Vec<Enqueued>>>;

#[derive(Default)]
pub struct Batches {
    waiting: RefCell<VecDeque<(Vec<NewJob>, Reply)>>,
    is_writing: Cell<bool>,
}

impl Batches {
    /// All or nothing.
    pub async fn enqueue(self: &Rc<Self>, store: &OpsStore, jobs: Vec<NewJob>) -> Result<Vec<Enqueued>> {
        let (reply, replied) = oneshot::channel();
        self.waiting.borrow_mut().push_back((jobs, reply));
        if !self.is_writing.replace(true) {
            actix::spawn(self.clone().write(store.clone()));
        }
        replied.await.map_err(StoreError::aborted)?
    }

    async fn write(self: Rc<Self>, store: OpsStore) {
        while let (jobs, replies) = self.take()
            && !replies.is_empty()
        {
            // A send fails only if its caller has hung up.
            match store.impatient().enqueue(|| jobs.iter().cloned(), |_| ()).await {
                Ok(enqueued) => {
                    let mut enqueued = enqueued.into_iter();
                    for (count, reply) in replies {
                        let _ = reply.send(Ok(enqueued.by_ref().take(count).collect()));
                    }
                }
                // One request may be at fault. Each is tried alone, beside the commits that follow.
                Err(error) if error.concerns_rows() => {
                    let mut jobs = jobs.into_iter();
                    for (count, reply) in replies {
                        let (store, own) = (store.clone(), Vec::from_iter(jobs.by_ref().take(count)));
                        actix::spawn(async move {
                            reply.send(store.enqueue(|| own.iter().cloned(), |_| ()).await)
                        });
                    }
                }
                // The requests that wait behind these fail too, since they would only wait for the same failure.
                Err(error) => {
                    let error = Arc::new(error);
                    let behind = self.waiting.take().into_iter().map(|(_, reply)| reply);
                    for reply in replies.into_iter().map(|(_, reply)| reply).chain(behind) {
                        let _ = reply.send(Err(StoreError::Shared(error.clone())));
                    }
                }
            }
        }
        self.is_writing.set(false);
    }

    fn take(&self) -> (Vec<NewJob>, Vec<(usize, Reply)>) {
        let (mut all, mut replies, mut waiting) = (Vec::new(), Vec::new(), self.waiting.borrow_mut());
        while let Some((jobs, reply)) =
            waiting.pop_front_if(|(jobs, _)| all.is_empty() || all.len() + jobs.len() <= MOST_SHARING)
        {
            replies.push((jobs.len(), reply));
            all.extend(jobs);
        }
        (all, replies)
    }
}
