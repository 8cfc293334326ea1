//! All queries. The database is the truth, and each change of state is one transaction here.
//!
//! The folders group the queries by subject, and `db` is what they run on. Other modules reach them only
//! through the handles in [`parts`], each of which offers one user's share.

mod cluster;
mod db;
mod flows;
mod gates;
mod jobs;
mod moving;
mod parts;
mod reports;
mod schedules;
#[cfg(test)]
pub mod tests;

pub use cluster::alerts::NewAlert;
pub use cluster::leftovers::Leftovers;
pub use cluster::tickets::SpentTicket;
pub use db::error::{Result, StoreError};
pub use db::migrate::Tables;
pub use db::notify::{Announcement, WakeChannel};
pub use db::set_aside::RefusedJob;
pub use flows::prune::ExpiredFlows;
pub use gates::claim::{AnsweredCandidate, GatedClaim};
pub use gates::holds::HoldInForce;
pub use jobs::claim::Claimed;
pub use jobs::control::Changed;
pub use jobs::enqueue::Enqueued;
pub use jobs::poll::{Checksum, Scan};
pub use jobs::prune::{ExpiredHistory, PrunedBatch};
pub use jobs::recover::RecoveryNeeds;
pub use jobs::renew::NotRenewed;
pub use jobs::save_apart::Unsaved;
pub use parts::{DispatcherStore, LockStore, OpsStore, ReaperStore, SchedulerStore, Store, WorkerStore};
pub use reports::counts::{Bucket, HostTally, OpenJobs, Tally};
pub use reports::health::{FailedAttempt, JobGroup, Sample, Samples, SilentNode};
pub use reports::history::{EndedGroup, EndedJob};
pub use reports::list::Payloads;
pub use reports::locks::HeldLock;
pub use schedules::fire::Fired;
pub use schedules::runtime_changes::Saved;
pub use schedules::runtime_fire::{FiredAtRuntime, WAIT_AFTER_FAILED_FIRING};
pub use schedules::runtime_rows::{FirstDue, MOST_PAYLOAD_BYTES};
pub use schedules::runtime_search::{FoundSchedules, SharedTiming};
pub use schedules::ticks::TickCounts;
