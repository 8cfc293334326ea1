//! Waits for jobs to end. One query looks for all who wait, and none holds a connection in between.

use crate::domain::{ids::JobId, uptime::Uptime};
use crate::store::OpsStore;
use std::{cell::Cell, cell::RefCell, collections::HashSet, rc::Rc, time::Duration};
use tokio::sync::oneshot;

const SHORTEST_PAUSE: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct Waiting {
    callers: RefCell<Vec<(JobId, oneshot::Sender<()>)>>,
    is_looking: Cell<bool>,
}

impl Waiting {
    /// Also returns if the job no longer exists.
    pub async fn until_ended(self: &Rc<Self>, store: &OpsStore, job: JobId) {
        let (caller, ended) = oneshot::channel();
        self.callers.borrow_mut().push((job, caller));
        if !self.is_looking.replace(true) {
            actix::spawn(self.clone().look(store.clone()));
        }
        // The other end is dropped, rather than used, to end the wait.
        let _ = ended.await;
    }

    async fn look(self: Rc<Self>, store: OpsStore) {
        let mut pause = SHORTEST_PAUSE;
        while !self.callers.borrow().is_empty() {
            tokio::time::sleep(pause).await;
            let (mut callers, began) = (self.callers.take(), Uptime::now());
            callers.retain(|(_, caller)| !caller.is_closed());
            // If the store is away, the callers go on waiting.
            if let Ok(open) = store.still_open(&Vec::from_iter(callers.iter().map(|(job, _)| *job))).await {
                let open: HashSet<JobId> = open.into_iter().collect();
                callers.retain(|(job, _)| open.contains(job));
            }
            self.callers.borrow_mut().extend(callers);
            // However many wait, looking takes a fifth of the time at most.
            pause = (4 * began.elapsed()).clamp(SHORTEST_PAUSE, Duration::from_secs(1));
        }
        self.is_looking.set(false);
    }
}
