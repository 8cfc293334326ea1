//! Lets enqueues that arrive together share one commit, which costs much the same for many as for one.

use crate::domain::admission::NewJob;
use crate::store::{Enqueued, Result, Store, StoreError};
use std::cell::{Cell, RefCell};
use std::{collections::VecDeque, rc::Rc};
use tokio::sync::oneshot;

/// A larger request has a commit to itself.
const MOST_SHARING: usize = 1024;

type Answer = oneshot::Sender<Result<Vec<Enqueued>, String>>;

#[derive(Default)]
pub struct Batches {
    waiting: RefCell<VecDeque<(Vec<NewJob>, Answer)>>,
    is_writing: Cell<bool>,
}

impl Batches {
    /// All or nothing.
    pub async fn enqueue(self: &Rc<Self>, store: &Store, jobs: Vec<NewJob>) -> Result<Vec<Enqueued>> {
        let (answer, answered) = oneshot::channel();
        self.waiting.borrow_mut().push_back((jobs, answer));
        if !self.is_writing.replace(true) {
            actix::spawn(self.clone().write(store.clone()));
        }
        answered.await.map_err(StoreError::aborted)?.map_err(StoreError::Shared)
    }

    async fn write(self: Rc<Self>, store: Store) {
        while let (jobs, answers) = self.take()
            && !answers.is_empty()
        {
            // A caller may have hung up.
            match store.enqueue(&jobs, |_| ()).await {
                Ok(enqueued) => {
                    let mut enqueued = enqueued.into_iter();
                    answers.into_iter().for_each(|(count, answer)| {
                        drop(answer.send(Ok(enqueued.by_ref().take(count).collect())))
                    });
                }
                // Those behind would only wait for the same failure.
                Err(error) => {
                    let behind = self.waiting.take().into_iter().map(|(_, answer)| answer);
                    answers
                        .into_iter()
                        .map(|(_, answer)| answer)
                        .chain(behind)
                        .for_each(|it| drop(it.send(Err(error.to_string()))));
                }
            }
        }
        self.is_writing.set(false);
    }

    fn take(&self) -> (Vec<NewJob>, Vec<(usize, Answer)>) {
        let (mut all, mut answers, mut waiting) = (Vec::new(), Vec::new(), self.waiting.borrow_mut());
        while let Some((jobs, answer)) =
            waiting.pop_front_if(|(jobs, _)| all.is_empty() || all.len() + jobs.len() <= MOST_SHARING)
        {
            answers.push((jobs.len(), answer));
            all.extend(jobs);
        }
        (all, answers)
    }
}
