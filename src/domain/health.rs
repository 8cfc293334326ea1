//! What a node tells the cluster of its own state with each heartbeat.

use super::time::Time;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    pub troubles: Vec<Trouble>,
    /// Where hosts share only Redis: how far its clock, which judges ticks, is ahead of the database's.
    pub tick_clock_lead_ms: i64,
    /// Set if the node can fill fewer slots than its `concurrency`.
    pub usable_slots: Option<usize>,
    /// Holds and `{name?}` came with that storage format. Older nodes do not say this.
    pub knows_format_5: bool,
    /// Lines and run-time schedules came with that one.
    pub knows_format_6: bool,
    /// And flows with that one.
    pub knows_format_7: bool,
    /// Format 8 brought timed pauses, and a retention for each type.
    pub knows_format_8: bool,
}

/// A part of its work that a node cannot do at present.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    /// Follows the node's name, as in "cannot prune history: ...".
    pub detail: String,
    #[serde(rename = "type", default)]
    pub job_type: Option<String>,
}

impl Health {
    /// The time by which the node judges ticks, when the database's clock says `now`.
    pub fn tick_clock(&self, now: Time) -> Time {
        Time(now.0.saturating_add(self.tick_clock_lead_ms))
    }
}
