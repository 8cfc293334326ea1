//! A job's way through the `jobs` table.
//!
//! ```text
//!   enqueue ──┐
//!   admit ────┼─▶ queue ─▶ poll, plan ─▶ claim ─▶ start ─▶ renew ─▶ complete ─▶ end ─▶ prune
//!   promote ──┘     ▲                                                │
//!                   └──────────────────── a retry ───────────────────┘
//! ```
//!
//! Three moves each have one file, which every other file calls: [`queue`] puts a job in the queue, [`start`]
//! makes it a claimed job, and [`end`] ends it. A job that must wait for others gets to the queue through
//! [`lines`] or through its [flow](super::flows).

pub mod admit;
pub mod claim;
pub mod complete;
pub mod control;
pub mod earlier_rows;
pub mod end;
pub mod end_attempt;
pub mod ended;
pub mod enqueue;
pub mod heads;
pub mod hook_rows;
mod hooks;
pub mod inserted;
pub mod keys;
mod lane_probe;
pub mod lanes;
pub mod lines;
pub mod live;
pub mod new_rows;
pub mod plan;
pub mod poll;
pub mod promote;
pub mod prune;
pub mod queue;
pub mod queued;
pub mod recover;
pub mod renew;
pub mod replace;
pub mod rows;
pub mod save_and_start;
pub mod save_apart;
pub mod snooze;
pub mod start;
