//! Keeps one bad item from failing the others that share its batch.

use super::error::{Result, StoreError};
use crate::domain::uptime::Uptime;
use std::{collections::VecDeque, sync::Arc, time::Duration};

/// Most waits for a lock take a second. After this many, the rest is left to the caller's next try.
const MOST_LOCK_WAITS: usize = 3;
/// Sifting goes on for at least this long, because the waits of `Session::lock_or_skip_rows` on MySQL 5.7 are brief.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

/// Each item is in exactly one of the groups.
pub struct Sifted<'a, T, R> {
    pub done: Vec<(&'a [T], R)>,
    pub failed: Vec<(&'a [T], Arc<StoreError>)>,
}

/// Runs `work` on all the items. If it fails over some of their rows, it is run on each half, and so on down to
/// single items. A call of `work` that fails must leave nothing behind that harms a repeat.
pub async fn sift<'a, T, R>(items: &'a [T], work: impl AsyncFn(&'a [T]) -> Result<R>) -> Sifted<'a, T, R> {
    let mut sifted = Sifted { done: Vec::new(), failed: Vec::new() };
    let (mut groups, mut lock_waits, began) = (VecDeque::from([items]), 0, Uptime::now());
    while let Some(group) = groups.pop_front() {
        let error = match work(group).await {
            Ok(value) => {
                sifted.done.push((group, value));
                continue;
            }
            Err(error) => Arc::new(error),
        };
        lock_waits += usize::from(error.is_lock_wait());
        if !error.concerns_rows() || (lock_waits >= MOST_LOCK_WAITS && began.elapsed() >= LEAST_PATIENCE) {
            sifted
                .failed
                .extend([group].into_iter().chain(groups.drain(..)).map(|left| (left, error.clone())));
        } else if group.len() > 1 {
            groups.extend(<[&[T]; 2]>::from(group.split_at(group.len() / 2)));
        } else {
            sifted.failed.push((group, error));
        }
    }
    sifted
}

impl<T, R> Sifted<'_, T, R> {
    /// Fails if nothing was done because the database as a whole is away.
    pub fn unless_outage(self) -> Result<Self> {
        match self.failed.iter().find(|(_, error)| !error.concerns_rows()) {
            Some((_, error)) if self.done.is_empty() => Err(StoreError::Shared(error.clone())),
            _ => Ok(self),
        }
    }
}
