//! Flows: jobs that wait for other jobs.
//!
//! # Model
//!
//! Each job of a flow has a *step*, and each job that it waits for is one *wait*. A step counts how many of those are
//! open and how many ended without success, so the end of a job costs as much as it has waiters, however wide the
//! flow is. [`linking`] adds steps and waits. [`settlement`] passes a change of state on to the waiters:
//!
//! ```text
//!                   none is open
//!      Waiting ─────────────────────▶ queued ─▶ running ─▶ ends
//!       │   ▲  ◀─────────────────────   │
//!       │   │       one is retried      │
//!       ▼   │                           │
//!   skipped (upstream) ◀────────────────┘
//!   while one has ended without success
//! ```
//!
//! # Invariants
//!
//! 1. A step and its waits change only under the lock of its flow's row. So of a new wait and the end of its job, the
//!    later one sees the earlier.
//! 2. A step's counts add up the states that the *steps* of its awaited jobs record. Older releases write no steps,
//!    so they cannot make the counts wrong. They can leave a step behind its job, which the Reaper looks for.
//! 3. The end of a job never waits for the row of a waiter. One that cannot be moved now is marked as *unsettled*, and
//!    the Reaper moves it.
//! 4. A wait is only ever added from a new job, or to a new job that waits for nothing older. So none forms a cycle.

pub mod graph;
pub mod limits;
pub mod linking;
pub mod links;
mod new_job;
pub mod picture;
pub mod report;
pub mod run;
pub mod settlement;
pub mod step;
#[cfg(test)]
mod tests;
