//! A schedule that was made at run time, with its cursor.

use crate::Flag;
use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "cronce_schedules")]
pub struct Model {
    /// `TYPE/KEY`.
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: Vec<u8>,
    #[sea_orm(column_name = "type")]
    pub job_type: Vec<u8>,
    pub expression: String,
    pub zone: String,
    pub payload: String,
    pub starts_at: Option<i64>,
    pub ends_at: Option<i64>,
    pub paused: Flag,
    /// Every tick up to here is accounted for.
    pub handled_until: i64,
    /// When a node must next fire it: at its next tick, or after a firing that failed. Null if no tick is left.
    pub due_at: Option<i64>,
    /// The job of the last tick that made one, by which `overlap = "skip"` is judged.
    pub last_job_id: Option<i64>,
    /// The newest record of skipped ticks, while more may be added to it, and the reason that it gives.
    pub skip_job_id: Option<i64>,
    pub skip_detail: Option<String>,
}

#[derive(Clone, Copy, DeriveIden)]
pub enum Index {
    /// On `type` and `due_at`.
    ByDue,
}

#[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
