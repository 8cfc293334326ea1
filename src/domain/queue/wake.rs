//! What a commit tells the nodes about new work.

use super::{head::Head, rank::Rank};
use crate::domain::time::{Time, earliest};
use crate::domain::{ids::JobId, job::state::Stage};
use serde::{Deserialize, Serialize};

/// The most heads that are sent to other nodes, since PostgreSQL's `NOTIFY` takes only 8,000 bytes.
const MOST_HEADS_SENT: usize = 16;

/// A wake only saves time: a node that misses one finds the work when a poll next scans the queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wake {
    pub heads: Vec<Head>,
    /// One for each job that was unparked. A node that can start them tells no other, or all nodes would race for each
    /// turn at a gate.
    #[serde(skip)]
    pub unparked: Vec<Head>,
    /// When a gate is due to unpark a job.
    #[serde(skip)]
    pub gate_due: Option<Time>,
    /// Something else has changed, so the whole queue must be polled. Messages call this `survey`.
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

    pub fn note_gate_due(&mut self, due: Option<Time>) {
        self.gate_due = earliest(self.gate_due, due);
    }

    pub fn merge(&mut self, other: Self) {
        self.needs_poll |= other.needs_poll;
        self.note_gate_due(other.gate_due);
        for head in other.heads.into_iter().chain(other.unparked) {
            self.add_head(head);
        }
    }

    /// The form that is sent to other nodes. There `gate_due` is a head of parked jobs, as in every release.
    pub fn to_message(&self) -> Self {
        let gate = self.gate_due.map(|due| Head {
            rank: Rank { place: due.0, id: JobId(0) },
            job_type: String::new(),
            stage: Stage::Parked,
        });
        let mut message = Self::default();
        message.merge(Self { gate_due: None, ..self.clone() });
        message.heads.extend(gate);
        if message.heads.len() > MOST_HEADS_SENT { Self::poll() } else { message }
    }

    /// Undoes [`Self::to_message`].
    pub fn from_message(message: Self) -> Self {
        let (gates, heads): (Vec<_>, _) =
            message.heads.into_iter().partition(|head| head.stage == Stage::Parked);
        Self { heads, gate_due: gates.iter().map(|gate| Time(gate.rank.place)).min(), ..message }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_due_gate_travels_as_release_1_sends_it() {
        let text = r#"{"heads":[{"rank":{"place":5,"id":0},"job_type":"","stage":"parked"}],"survey":false}"#;
        let wake = Wake { gate_due: Some(Time(5)), ..Wake::default() };
        assert_eq!(serde_json::to_string(&wake.to_message()).unwrap(), text);
        assert_eq!(Wake::from_message(serde_json::from_str(text).unwrap()), wake);
    }
}
