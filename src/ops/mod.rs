//! What operators and producers can do. The command line and HTTP both go through here.

mod batches;
mod cache;
mod changes;
mod error;
mod filters;
mod flows;
mod older_nodes;
mod operations;
mod problems;
mod runtime_schedules;
mod schedules;
mod status;
mod survey;
mod ticks_by_hand;
mod types;
mod waiting;

pub use crate::store::{Enqueued, Payloads, Saved};
pub use changes::{ChangeReport, JobAction, Targets};
pub use error::{OpsError, no_such_job};
pub use filters::FilterText;
pub use flows::{DEFAULT_STEPS_SHOWN, MOST_STEPS_SHOWN};
pub use operations::{Ops, OpsSource, PLOT_BARS, Plot, new_job};
pub use problems::{Problem, ProblemKind};
pub use runtime_schedules::{ScheduleReport, ScheduleRequest};
pub use schedules::{ScheduleStatus, Subject};
pub use status::{Status, TypeStatus};
pub use survey::OwnNode;
pub use ticks_by_hand::{Backfilled, Triggered};
pub use types::TypeReport;
