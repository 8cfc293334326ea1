//! Requests for locks, and the answers to them.

use super::lease::{Holding, Lease};
use super::name::GateName;
use crate::domain::ids::{Fence, NodeId, Token};

/// What Redis said to a request for the keys of one holder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RedisGrant {
    /// All the keys were taken, or none is needed. Where hosts share only Redis, the holder's fence comes
    /// from Redis too, since no one database sees every holder.
    Granted(Option<Fence>),
    Busy {
        lock: GateName,
        /// The holder, in words. `None` if it is a node of this cluster, which the lock's row describes better.
        holder: Option<String>,
    },
}

/// Asks for a lock that belongs to no job: that of `cronce lock`, or the Reaper's.
#[derive(Clone, Debug)]
pub struct LockRequest {
    pub lock: GateName,
    pub token: Token,
    pub node: NodeId,
    /// Who asks, in words.
    pub holder: String,
    pub lease: Lease,
}

impl LockRequest {
    pub fn holding(&self) -> Holding {
        Holding { token: self.token, job: None, locks: vec![self.lock.clone()], lease: self.lease }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum LockAnswer {
    Taken(Fence),
    /// With the holder, in words.
    HeldBy(String),
}
