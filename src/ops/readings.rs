//! The dashboard's costly readings. Each is kept for a while if it was slow to make, and so says when that was.

use super::cache::Cached;
use super::history::{Failures, Plot, TypeSample};
use super::{error::Result, operations::Ops, timeline::Timeline};
use crate::domain::{flow::picture::Picture, ids::FlowId, time::Time};
use crate::store::{self, EndedGroup};
use std::{cell::RefCell, collections::HashMap, hash::Hash, rc::Rc, time::Duration};

/// For each kind of reading. People look at few pages at once.
const MOST_KEPT: usize = 16;

pub struct Reading<T> {
    pub at: Time,
    pub value: Rc<T>,
}

pub(super) struct ByKey<K, T>(RefCell<HashMap<K, Rc<Cached<Reading<T>>>>>);

#[derive(Default)]
pub(super) struct Caches {
    pub plot: ByKey<(), Plot>,
    pub samples: ByKey<(String, Option<Duration>), TypeSample>,
    pub failures: ByKey<String, Failures>,
    pub pictures: ByKey<FlowId, Picture>,
    pub ended_groups: ByKey<Vec<String>, Vec<EndedGroup>>,
    /// Of the run-time schedules alone, by their start.
    pub timelines: ByKey<Time, Timeline>,
}

impl Caches {
    /// Drops what a retry or cancel has outdated.
    pub fn forget_states(&self) {
        self.failures.0.take();
        self.pictures.0.take();
    }
}

impl Ops {
    pub(super) async fn reading<K: Eq + Hash, T: 'static>(
        &self,
        cache: &ByKey<K, T>,
        key: K,
        read: impl Future<Output = store::Result<T>> + 'static,
    ) -> Result<Reading<T>> {
        let (store, cached) = (self.store.clone(), cache.entry(key));
        let dated = async move { Ok(Reading { at: store.now().await?, value: Rc::new(read.await?) }) };
        Ok(cached.get(dated).await?)
    }
}

impl<K: Eq + Hash, T> ByKey<K, T> {
    fn entry(&self, key: K) -> Rc<Cached<Reading<T>>> {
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
