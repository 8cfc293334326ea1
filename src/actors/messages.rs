//! Everything that the actors say to each other, and that the application says to them.

use crate::domain::gate::grant::{LockAnswer, LockRequest, RedisGrant};
use crate::domain::gate::lease::Holding;
use crate::domain::job::attempt::{ClaimedJob, FinishedAttempt};
use crate::domain::job::{job_type::JobTypes, worker::Capacity};
use crate::domain::schedule::configured::Schedules;
use crate::domain::{ids::JobId, ids::Token, queue::wake::Wake, uptime::Uptime, words::counted};
use crate::locks::BackendError;
use crate::store::StoreError;
use jiff::tz::TimeZone;
use std::{sync::Arc, time::Duration};

macro_rules! messages {
    ($($message:ident -> $answer:ty,)+) => {
        $(impl actix::Message for $message {
            type Result = $answer;
        })+
    };
}

/// Why an actor could not do what a caller was waiting for.
#[derive(Clone, Debug, thiserror::Error)]
pub enum WorkError {
    #[error(transparent)]
    Backend(Arc<BackendError>),
    #[error("the database is away or refuses writes, with {} not saved", counted(*.unsaved_results, "result"))]
    DatabaseAway { unsaved_results: usize },
    #[error("the result of job {job} is not saved: {cause}")]
    ResultNotSaved { job: JobId, cause: Arc<StoreError> },
    #[error("cannot start the worker {worker}: {cause}")]
    WorkerNotStarted { worker: String, cause: String },
    #[error("an actor has stopped")]
    ActorStopped,
}

pub type Done = Result<(), WorkError>;

/// To the Scheduler, the Dispatcher and the Worker: this is the config now. The Scheduler answers once it has
/// registered the types and fired what is due.
#[derive(Clone)]
pub struct Load {
    pub types: Arc<JobTypes>,
    pub schedules: Arc<Schedules>,
    /// The config's, for the times in replies.
    pub timezone: TimeZone,
}

/// To the Scheduler and the Dispatcher: take on no new work. The Dispatcher answers once every result is saved.
/// After that, to the Worker: end the workers' processes, and answer once they are gone.
pub struct Drain;

/// To the Scheduler: fire no more ticks. To the Dispatcher: answer once no job is ready or running.
pub struct Finish;

/// To the Worker and the Dispatcher: stop what still runs, and do not wait long for the store.
pub struct Interrupt;

/// To the Dispatcher: there may be work.
pub struct Woken(pub Wake);

/// Worker to Dispatcher: an attempt is over, and its slot is free.
pub struct SaveResult(pub FinishedAttempt);

/// Dispatcher to Worker: run these, whose leases began no earlier than `since`.
pub struct Start {
    pub jobs: Vec<ClaimedJob>,
    pub since: Uptime,
}

/// Dispatcher to Worker: this many jobs wait for a process of a worker, and the first is of `job_type`.
pub struct JobsWait {
    pub worker: String,
    pub job_type: String,
    pub count: usize,
}

/// Worker to Dispatcher: this is where a worker's processes stand now.
pub struct CapacityChanged {
    pub worker: String,
    pub capacity: Capacity,
}

/// Dispatcher to LockKeeper: take the Redis keys of these jobs, ahead of their claim. The answer has a grant
/// for each, or `None` where Redis was needed and did not answer.
pub struct TakeRedisKeys(pub Vec<Holding>);

/// Dispatcher to LockKeeper: free the Redis keys of jobs that have ended or were not claimed.
pub struct FreeRedisKeys(pub Vec<Holding>);

/// Dispatcher to LockKeeper: renew these from now on. Their leases began no earlier than `since`.
pub struct StartRenewing {
    pub holdings: Vec<Holding>,
    pub since: Uptime,
}

/// Dispatcher to LockKeeper: these results are saved, so their leases are over.
pub struct StopRenewing(pub Vec<Token>);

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
    SaveResult -> (),
    Start -> (),
    JobsWait -> (),
    CapacityChanged -> (),
    TakeRedisKeys -> Vec<Option<RedisGrant>>,
    FreeRedisKeys -> (),
    StartRenewing -> (),
    StopRenewing -> (),
    TakeLock -> Result<LockAnswer, BackendError>,
    ReleaseLock -> Result<(), BackendError>,
    LeaseNews -> (),
    Sweep -> Done,
}
