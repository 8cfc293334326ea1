//! What a commit tells the nodes about new work.

use super::head::Head;
use crate::domain::time::{Time, earliest};
use serde::{Deserialize, Serialize};

/// The most heads that are sent to other nodes, since PostgreSQL's `NOTIFY` takes only 8,000 bytes.
const MOST_HEADS_SENT: usize = 16;

/// A wake only saves time: a node that misses one finds the work at its next poll.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wake {
    pub heads: Vec<Head>,
    /// When a gate is due to unpark a job.
    #[serde(default)]
    pub gate_due: Option<Time>,
    /// Something else has changed, so the whole queue must be polled. Older nodes know this as `survey`.
    #[serde(rename = "survey")]
    pub needs_poll: bool,
}

impl Wake {
    pub fn poll() -> Self {
        Self { needs_poll: true, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Jobs of one type come in runs, so looking at the last few heads is enough to merge most of them.
    pub fn add_head(&mut self, head: Head) {
        let mut recent = self.heads.iter_mut().rev().take(MOST_HEADS_SENT);
        match recent.find(|known| known.stage == head.stage && known.job_type == head.job_type) {
            Some(known) => known.rank = known.rank.min(head.rank),
            None => self.heads.push(head),
        }
    }

    pub fn add_gate(&mut self, due: Option<Time>) {
        self.gate_due = earliest(self.gate_due, due);
    }

    pub fn merge(&mut self, other: Self) {
        self.needs_poll |= other.needs_poll;
        self.add_gate(other.gate_due);
        for head in other.heads {
            self.add_head(head);
        }
    }

    /// A form that is small enough to send to other nodes.
    pub fn abridged(&self) -> Self {
        if self.heads.len() > MOST_HEADS_SENT { Self::poll() } else { self.clone() }
    }
}
