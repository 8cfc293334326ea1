//! The five actors. They know each other only as recipients of the types in [`messages`].

mod dispatcher;
mod lock_keeper;
pub mod messages;
mod reaper;
mod scheduler;
mod support;
#[cfg(test)]
mod tests;
mod worker;

pub use dispatcher::{Dispatcher, DispatcherPeers, PollPace};
pub use lock_keeper::LockKeeper;
pub use reaper::{Reaper, ReaperSetup};
pub use scheduler::{Scheduler, SchedulerSetup};
pub use worker::{Worker, WorkerPeers};
