//! Keeps a costly reading for a while, so that watching a large table does not load the database.

use crate::domain::uptime::Uptime;
use crate::store::{Result, StoreError};
use std::{cell::RefCell, rc::Rc, time::Duration};
use tokio::sync::Mutex;

/// A reading that is quicker than this is always made afresh.
const CHEAP: Duration = Duration::from_millis(50);
const KEPT_FOR_ITS_COST_TIMES: u32 = 20;
const TOO_OLD: Duration = Duration::from_secs(60);

pub struct Cached<T> {
    /// With the time at which it expires.
    kept: RefCell<Option<(T, Uptime)>>,
    /// One reading at a time, so that watchers cannot take every connection.
    reading: Mutex<()>,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self { kept: RefCell::new(None), reading: Mutex::new(()) }
    }
}

impl<T: Clone + 'static> Cached<T> {
    /// A reading that has just expired is served while the next is made. That goes on if the caller gives up.
    pub async fn get(self: &Rc<Self>, reading: impl Future<Output = Result<T>> + 'static) -> Result<T> {
        let kept = self.kept.borrow().clone().filter(|(_, expiry)| expiry.elapsed() < TOO_OLD);
        let refreshing = actix::spawn(self.clone().refresh(reading));
        match kept {
            Some((value, _)) => Ok(value),
            None => refreshing.await.map_err(StoreError::aborted)?,
        }
    }

    pub fn forget(&self) {
        self.kept.take();
    }

    async fn refresh(self: Rc<Self>, reading: impl Future<Output = Result<T>>) -> Result<T> {
        let _turn = self.reading.lock().await;
        if let Some((value, _)) = self.kept.borrow().as_ref().filter(|(_, expiry)| !expiry.has_passed()) {
            return Ok(value.clone());
        }
        let began = Uptime::now();
        let (value, cost) = (reading.await.inspect_err(|_| self.forget())?, began.elapsed());
        self.kept
            .replace((cost > CHEAP).then(|| (value.clone(), Uptime::now() + cost * KEPT_FOR_ITS_COST_TIMES)));
        Ok(value)
    }
}
