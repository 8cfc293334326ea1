//! The handle on which every operation is a method, with who is asking.

use super::batches::Batches;
use super::cache::{ByKey, Cached, Reading};
use super::survey::{Counted, OwnNode};
use super::{error::Result, readings::Caches, waiting::Waiting};
use crate::config::Config;
use crate::domain::{access::Scope, time::Time};
use crate::store::{self, OpsStore};
use std::{hash::Hash, rc::Rc, sync::Arc, time::Duration};

#[derive(Clone, Default)]
pub struct Operator {
    /// As the audit trail shows it.
    pub name: Arc<str>,
    pub scope: Scope,
}

#[derive(Clone)]
pub struct Ops {
    pub(super) store: OpsStore,
    pub config: Arc<Config>,
    pub operator: Operator,
    /// Set if a node serves these operations.
    pub(super) own_node: Option<OwnNode>,
    pub(super) counted: Rc<Cached<Arc<Counted>>>,
    pub(super) caches: Rc<Caches>,
    pub(super) batches: Rc<Batches>,
    pub(super) waiting: Rc<Waiting>,
}

/// Makes an [`Ops`] on another thread, for callers that would rather hear of an outage than wait it out.
#[derive(Clone)]
pub struct OpsSource {
    store: OpsStore,
    node: OwnNode,
}

impl OpsSource {
    pub fn new(store: OpsStore, node: OwnNode) -> Self {
        Self { store: store.with_timeout(Duration::from_secs(5)), node }
    }

    pub fn open(&self, config: Arc<Config>) -> Ops {
        Ops { own_node: Some(self.node.clone()), ..Ops::new(self.store.with_own_connections(), config) }
    }
}

impl Ops {
    pub fn new(store: OpsStore, config: Arc<Config>) -> Self {
        Self {
            store,
            config,
            operator: Operator::default(),
            own_node: None,
            counted: Rc::default(),
            caches: Rc::default(),
            batches: Rc::default(),
            waiting: Rc::default(),
        }
    }

    pub fn with_config(&self, config: Arc<Config>) -> Self {
        Self { config, ..self.clone() }
    }

    pub fn for_operator(self, operator: Operator) -> Self {
        Self { operator, ..self }
    }

    pub async fn now(&self) -> Result<Time> {
        Ok(self.store.now().await?)
    }

    /// For statements that may read a long history.
    pub(super) fn patient(&self) -> OpsStore {
        self.store.with_timeout(Duration::from_secs(60))
    }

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
