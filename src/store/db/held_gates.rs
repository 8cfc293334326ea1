//! The gates for whose rows this process has waited in vain. [`crate::store::gates::held`] says what follows from that.

use crate::domain::gate::name::GateName;
use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

#[derive(Default)]
pub struct HeldGates(Mutex<BTreeSet<GateName>>);

impl HeldGates {
    pub fn names(&self) -> BTreeSet<GateName> {
        self.set().clone()
    }

    pub fn add(&self, names: &BTreeSet<GateName>) {
        self.set().extend(names.iter().cloned());
    }

    pub fn remove(&self, name: &GateName) {
        self.set().remove(name);
    }

    fn set(&self) -> MutexGuard<'_, BTreeSet<GateName>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
