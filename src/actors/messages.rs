//! Everything that the actors say to each other, and that the application says to them.

use crate::domain::attempt::{Claimed, Report};
use crate::domain::frontier::Wake;
use crate::domain::gate::Grant;
use crate::domain::ids::Token;
use crate::domain::job_type::JobTypes;
use crate::domain::lease::{Holding, Uptime};
use crate::locks::{LockError, Taken};
use crate::store::LockRequest;
use std::{sync::Arc, time::Duration};

macro_rules! messages {
    ($($message:ident -> $answer:ty,)+) => {
        $(impl actix::Message for $message {
            type Result = $answer;
        })+
    };
}

/// Why work could not be done, for a caller that waits for it.
pub type Done = Result<(), String>;

/// To the Scheduler and the Dispatcher: these are the job types now. The Scheduler answers once it has
/// registered them and fired what is due.
pub struct Load(pub Arc<JobTypes>);

/// To the Scheduler and the Dispatcher: take on no new work. The Dispatcher answers once every result is saved.
pub struct Drain;

/// To the Scheduler: fire no more ticks. To the Dispatcher: answer once no job is ready or running.
pub struct Finish;

/// To the Worker and the Dispatcher: stop what still runs, and do not wait long for the store.
pub struct Interrupt;

/// To the Dispatcher: there may be work.
pub struct Woken(pub Wake);

/// Worker to Dispatcher: an attempt has ended, and its slot is free.
pub struct Finished(pub Report);

/// Dispatcher to Worker: run these, whose leases began no earlier than `since`.
pub struct Start {
    pub jobs: Vec<Claimed>,
    pub since: Uptime,
}

/// Dispatcher to LockKeeper: take the Redis keys of these jobs, ahead of their claim.
pub struct Acquire(pub Vec<Holding>);

/// Dispatcher to LockKeeper: renew these from now on.
pub struct Keep {
    pub holdings: Vec<Holding>,
    pub since: Uptime,
}

/// Dispatcher to LockKeeper: free the Redis keys of jobs that have ended or were not claimed.
pub struct FreeKeys(pub Vec<Holding>);

/// Dispatcher to LockKeeper: these results are saved, so their leases are over.
pub struct Forget(pub Vec<Token>);

/// To the LockKeeper: take a lock that belongs to no job, and renew it.
pub struct TakeLock(pub LockRequest);

/// To the LockKeeper: free such a lock after `linger`.
pub struct ReleaseLock {
    pub holding: Holding,
    pub linger: Duration,
}

/// LockKeeper to Worker: the holder must stop by `deadline`, or at once if there is none.
pub struct LeaseNews {
    pub token: Token,
    pub deadline: Option<Uptime>,
}

/// To the Reaper: answer after the next full round.
pub struct Sweep;

messages! {
    Load -> Done,
    Drain -> Done,
    Finish -> Done,
    Interrupt -> (),
    Woken -> (),
    Finished -> (),
    Start -> (),
    Acquire -> Vec<Grant>,
    Keep -> (),
    FreeKeys -> (),
    Forget -> (),
    TakeLock -> Result<Taken, LockError>,
    ReleaseLock -> Result<(), LockError>,
    LeaseNews -> (),
    Sweep -> Done,
}
