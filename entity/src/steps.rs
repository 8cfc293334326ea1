//! One job's part in its flow. Only the jobs of flows have a row here, so other jobs pay for no index.

use crate::{Flag, Status, Text};
use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "cronce_steps")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub job_id: i64,
    pub flow_id: i64,
    #[sea_orm(column_name = "type")]
    pub job_type: Text,
    /// The job's state as its waiters have counted it. A job that runs is still pending here.
    pub status: Status,
    /// The job whose reply made this one, and how many such replies lead to it.
    pub parent_id: Option<i64>,
    pub depth: i64,
    /// This flag and the two below are null for no.
    pub has_children: Option<Flag>,
    /// `when = "ended"`.
    pub runs_anyway: Option<Flag>,
    /// Set if the job may have to move, and a transaction left that to the Reaper.
    pub is_unsettled: Option<Flag>,
    /// As in `jobs`.
    pub root_id: Option<i64>,
    pub overlap_scope: Option<i64>,
    /// Milliseconds: `expire_after` or `start_within`, which counts from the end of the wait.
    pub start_within: Option<i64>,
    /// How many jobs it waits for: all of them, those still open, and those that ended without success.
    pub awaited: i64,
    pub awaited_open: i64,
    pub awaited_unsuccessful: i64,
}

#[derive(Clone, Copy, DeriveIden)]
pub enum Index {
    /// On `flow_id` and `job_id`.
    ByFlow,
    /// On `status` and `job_id`.
    ByStatus,
    /// On `root_id`, `status` and `awaited_open`.
    ByRoot,
    /// On `is_unsettled` and `job_id`.
    ByUnsettled,
}

#[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
