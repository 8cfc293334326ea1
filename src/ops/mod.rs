//! What operators and producers can do. The command line and HTTP both go through here.

mod batches;
mod cache;
mod error;
mod operations;
mod problems;
mod schedules;
mod status;
mod survey;
mod types;
mod waiting;

pub use crate::store::{Changed, Enqueued, Payloads};
pub use error::{OpsError, no_such_job};
pub use operations::{JobAction, Ops, OpsSource, PLOT_BARS, Plot, new_job};
pub use problems::{Problem, ProblemKind};
pub use schedules::{ScheduleStatus, Subject};
pub use status::{Status, TypeStatus};
pub use survey::OwnNode;
pub use types::TypeReport;
