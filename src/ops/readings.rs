//! The dashboard's costly readings. Each is kept for a while if it was slow to make, and so says when that was.

use super::history::{Failures, Plot, TypeSample};
use super::{cache::ByKey, timeline::Timeline};
use crate::domain::{flow::picture::Picture, ids::FlowId, time::Time};
use crate::store::EndedGroup;
use std::time::Duration;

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
        self.failures.forget();
        self.pictures.forget();
    }
}
