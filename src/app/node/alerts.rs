//! Looks for problems to tell of, for as long as the config has `[alerts]`.

use super::state::RunningNode;
use crate::domain::uptime::Uptime;
use crate::ops::{Ops, OpsSource, OwnNode};
use crate::telemetry::Outage;
use std::{convert::Infallible, time::Duration};

const ACTIVITY: &str = "send alerts";
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LOOKS_WITHIN_AFTER: u32 = 8;
/// A look counts the whole history. All nodes together spend at most one part in this many of their time on it.
const PAUSE_FOR_COST: u32 = 20;

impl RunningNode {
    pub(super) fn ops_source(&self) -> OpsSource {
        let node = OwnNode { identity: self.identity.clone(), troubles: self.metrics.troubles.clone() };
        OpsSource::new(self.store.for_ops(), node)
    }

    /// It has connections of its own, so that a long count holds up no claim. They are opened at their first use.
    pub(super) async fn keep_sending_alerts(&self) -> Infallible {
        let ops = self.ops_source().open(self.config.borrow().clone());
        let mut outage = Outage::new(ACTIVITY, &self.metrics.troubles);
        loop {
            let pause = self.send_alerts(&ops, &mut outage).await;
            tokio::time::sleep(pause).await;
        }
    }

    /// For `cronce tick`, whose next call has the next look.
    pub(super) async fn send_alerts_once(&self) {
        let ops = self.ops_source().open(self.config.borrow().clone());
        self.send_alerts(&ops, &mut Outage::new(ACTIVITY, &self.metrics.troubles)).await;
    }

    /// Returns the pause before the next look.
    async fn send_alerts(&self, ops: &Ops, outage: &mut Outage) -> Duration {
        let ops = ops.with_config(self.config.borrow().clone());
        let Some(after) = ops.config.alerts.iter().map(|rule| rule.after).min() else {
            outage.forget();
            return Duration::from_secs(1);
        };
        let (began, sent) = (Uptime::now(), ops.send_alerts().await);
        outage.note(&sent);
        let usual = (after / LOOKS_WITHIN_AFTER).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        sent.map_or(LONGEST_PAUSE, |nodes| usual.max(began.elapsed() * PAUSE_FOR_COST * nodes as u32))
    }
}
