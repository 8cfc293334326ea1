//! One gate, as its row describes it.

use super::name::GateName;
use super::rate::StartLog;
use crate::domain::ids::{Fence, NodeId, Token};
use crate::domain::time::Time;
use std::{collections::BTreeMap, time::Duration};

/// How long an unparked job has to reach its gate before the next one is unparked.
pub const WAIT_AFTER_UNPARKING: Duration = Duration::from_secs(1);
/// Jobs behind a long lease are still looked at this often.
pub const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub type Gates = BTreeMap<GateName, Gate>;

#[derive(Clone, Debug)]
pub struct Gate {
    pub name: GateName,
    /// The last holder of a lock, unless it was released. Its lease may have ended.
    pub holder: Option<Holder>,
    /// The end of the holder's lease, of a hold, or of the span that `starts` covers. The row is pruned some time after it.
    pub expires_at: Time,
    pub fence: Fence,
    /// Set while jobs may be parked here: when to unpark the next one.
    pub unpark_at: Option<Time>,
    /// Set once a job has been counted under a rate limit.
    pub starts: Option<StartLog>,
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub token: Token,
    /// `None` if the lock is meant to outlast the process that took it.
    pub node: Option<NodeId>,
    pub description: String,
}

impl Gate {
    /// The holder, if its lease has not ended.
    pub fn holder_at(&self, now: Time) -> Option<&Holder> {
        self.holder.as_ref().filter(|_| self.expires_at > now)
    }

    /// Whether it is a lock with a holder, or a hold that has not ended.
    pub fn is_held(&self, now: Time) -> bool {
        self.expires_at > now && (self.holder.is_some() || self.name.is_hold())
    }

    /// The token of the last holder, whether or not its lease has ended.
    pub fn token(&self) -> Option<Token> {
        self.holder.as_ref().map(|holder| holder.token)
    }

    /// When to look again at the jobs behind a held lock, in case its holder dies.
    pub fn next_look_while_held(&self, now: Time) -> Time {
        self.expires_at.min(now + LONGEST_WAIT)
    }

    pub fn give_to(&mut self, holder: Holder, fence: Fence, until: Time) {
        self.holder = Some(holder);
        self.fence = fence;
        self.expires_at = until;
    }

    pub fn release(&mut self, now: Time) {
        self.holder = None;
        self.expires_at = now;
    }

    /// Keeps the lock until `until`, even if the holder's node is recovered as dead before then.
    pub fn release_at(&mut self, until: Time, now: Time) {
        if let Some(holder) = &mut self.holder {
            holder.node = None;
        }
        self.expires_at = until;
        if self.unpark_at.is_some() {
            self.unpark_at = Some(self.next_look_while_held(now));
        }
    }
}
