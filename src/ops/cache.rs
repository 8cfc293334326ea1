//! Keeps a costly reading for a while, so that watching a large table does not load the database.

use crate::domain::{time::Time, uptime::Uptime};
use crate::store::{Result, StoreError};
use std::{cell::RefCell, collections::HashMap, hash::Hash, rc::Rc, sync::Arc, time::Duration};
use tokio::sync::Mutex;

/// A reading that is quicker than this is always made afresh.
const CHEAP: Duration = Duration::from_millis(50);
const KEPT_FOR_ITS_COST_TIMES: u32 = 20;
const TOO_OLD: Duration = Duration::from_secs(60);

type SharedResult<T> = Result<T, Arc<StoreError>>;

pub struct Cached<T> {
    /// With the time at which it expires.
    kept: RefCell<Option<(SharedResult<T>, Uptime)>>,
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
            Some((Ok(value), _)) => Ok(value),
            _ => refreshing.await.map_err(StoreError::aborted)?.map_err(StoreError::Shared),
        }
    }

    pub fn forget(&self) {
        self.kept.take();
    }

    async fn refresh(self: Rc<Self>, reading: impl Future<Output = Result<T>>) -> SharedResult<T> {
        let _turn = self.reading.lock().await;
        if let Some((kept, _)) = self.kept.borrow().as_ref().filter(|(_, expiry)| !expiry.has_passed()) {
            return kept.clone();
        }
        let began = Uptime::now();
        let (result, cost) = (reading.await.map_err(Arc::new), began.elapsed());
        // A slow failure is kept too. The callers that queued behind it would otherwise each start a scan in turn,
        // while the database may still be busy with the last.
        let kept_for = if result.is_ok() { cost * KEPT_FOR_ITS_COST_TIMES } else { cost };
        self.kept.replace((cost > CHEAP).then(|| (result.clone(), Uptime::now() + kept_for)));
        result
    }
}

/// For each kind of reading. People look at few pages at once.
const MOST_KEPT: usize = 16;

pub struct Reading<T> {
    pub at: Time,
    pub value: Rc<T>,
}

pub(super) struct ByKey<K, T>(RefCell<HashMap<K, Rc<Cached<Reading<T>>>>>);

impl<K: Eq + Hash, T> ByKey<K, T> {
    pub fn forget(&self) {
        self.0.take();
    }

    pub fn entry(&self, key: K) -> Rc<Cached<Reading<T>>> {
        let mut all = self.0.borrow_mut();
        if all.len() >= MOST_KEPT && !all.contains_key(&key) {
            all.clear();
        }
        all.entry(key).or_default().clone()
    }
}

impl<K, T> Default for ByKey<K, T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T> Clone for Reading<T> {
    fn clone(&self) -> Self {
        Self { at: self.at, value: self.value.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    #[test]
    fn callers_that_queue_behind_a_slow_failure_share_it() {
        actix::System::new().block_on(async {
            let (cached, scans) = (Rc::new(Cached::<()>::default()), Rc::new(Cell::new(0)));
            let scan = async |scans: Rc<Cell<u32>>| {
                scans.set(scans.get() + 1);
                tokio::time::sleep(10 * CHEAP).await;
                Err(StoreError::Timeout(CHEAP))
            };
            let answers =
                futures_util::future::join_all((0..5).map(|_| cached.get(scan(scans.clone())))).await;
            assert!(answers.iter().all(Result::is_err));
            assert_eq!(scans.get(), 1);
        });
    }
}
