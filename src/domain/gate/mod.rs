//! Gates: the locks and limits that a job must pass to start.
//!
//! # Model
//!
//! A gate is one row of `cron_locks`. A *lock* has at most one holder, under a [`lease`]. A *limit* counts
//! running jobs, recent starts, or both. A job that finds a gate closed is *parked* at it: it leaves the
//! queue, so that claims no longer read it, until it is *unparked* to try again.
//!
//! ```text
//!            all its gates are open
//!   queue ───────────────────────────▶ running
//!    │  ▲                                 │ ends, and frees its gates
//!    │  └───────────── unpark ◀───────────┘
//!    │ a gate is closed  ▲
//!    ▼                   │ the gate's `unpark_at` has come
//!   parked ──────────────┘
//! ```
//!
//! # Invariants
//!
//! 1. A job passes a gate only under the gate's row lock, so a read without that lock lets no job through.
//!    Rows are locked in the order of their names.
//! 2. A job passes all of its gates in one transaction, or none. Waiting spends no attempt.
//! 3. While any job is parked at a gate, the gate's `unpark_at` is set. So the job is tried again even if the
//!    holder dies and no release ever comes.
//! 4. A free lock goes to the job whose turn it is: the oldest for a lock key, and the first in queue order
//!    for an overlap lock. A job that no node could start now does not hold up a lock key, and one that is
//!    parked at another gate holds it up only for its own type.
//! 5. Each holder of a lock gets a higher fence than the one before.
//!
//! On PostgreSQL, a job with one free lock and no limit starts *directly*, in one statement. The statement that saves its
//! success frees the lock and unparks nothing. Its node then starts the next parked job itself, which is a *handover*, or
//! else unparks it. If the node does neither, `unpark_at` comes a second later.
//!
//! A job of a type with a `fair_key` is not parked at a gate that the whole type shares. It stays in its lane, and the
//! gate's `unpark_at` only tells the nodes when to try the type again.
//!
//! With Redis, a node takes a lock's Redis key first, and then its row as well. The row is what keeps a
//! second holder out when Redis restarts empty.

pub mod check;
#[cfg(test)]
mod check_tests;
pub mod grant;
pub mod lease;
pub mod name;
pub mod rate;
pub mod state;
