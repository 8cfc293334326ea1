//! Looks for problems to tell of, for as long as the config has `[alerts]`.

use super::state::RunningNode;
use crate::ops::Ops;
use crate::telemetry::Outage;
use std::{convert::Infallible, time::Duration};

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_USUAL_PAUSE: Duration = Duration::from_secs(5);
const LOOKS_WITHIN_AFTER: u32 = 8;
/// A look counts the whole history. If that is slow, all nodes together spend one part in this many of the time on it.
const PAUSE_FOR_COST: u32 = 20;
const LONGEST_PAUSE_FOR_COST: Duration = Duration::from_secs(60);

pub struct AlertWatch<'a> {
    node: &'a RunningNode,
    /// It has connections of its own, so that a long count holds up no claim. They are opened at their first use.
    ops: Ops,
    outage: Outage,
    /// Of the last looks. The lowest counts, since one slow moment says nothing of the history's size.
    costs: [Duration; 3],
    pause: Duration,
}

impl<'a> AlertWatch<'a> {
    pub fn new(node: &'a RunningNode) -> Self {
        Self {
            ops: node.ops_source().open(node.config.borrow().clone()),
            outage: Outage::new("send alerts", &node.metrics.troubles),
            costs: Default::default(),
            pause: Duration::ZERO,
            node,
        }
    }

    pub async fn keep_looking(&mut self) -> Infallible {
        loop {
            tokio::time::sleep(self.pause).await;
            self.look().await;
        }
    }

    pub async fn look(&mut self) {
        let ops = self.ops.with_config(self.node.config.borrow().clone());
        let Some(after) = ops.config.alerts.iter().map(|rule| rule.after).min() else {
            self.pause = Duration::from_secs(1);
            return self.outage.forget();
        };
        let sent = ops.send_alerts().await;
        self.outage.note(&sent);
        self.costs = [self.costs[1], self.costs[2], sent.unwrap_or(self.costs[2])];
        let for_cost = self.costs.into_iter().min().unwrap_or_default() * PAUSE_FOR_COST;
        let usual = (after / LOOKS_WITHIN_AFTER).clamp(SHORTEST_PAUSE, LONGEST_USUAL_PAUSE);
        self.pause = usual.max(for_cost.min(LONGEST_PAUSE_FOR_COST));
    }
}
