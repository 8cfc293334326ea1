//! A schedule's cursor. It only moves forward, and outlives the jobs it made.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "job_schedules")]
pub struct Model {
    /// The schedule's name, with `@HOST` under `per_host`.
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: Vec<u8>,
    /// The expression and zone that the cursor follows. Empty if the schedule is off.
    #[sea_orm(column_name = "definition")]
    pub spec: String,
    /// When a node first loaded `spec`.
    pub loaded_at: i64,
    /// Every tick up to here is accounted for.
    pub handled_until: i64,
    /// The newest record of skipped ticks, while more may be added to it, and the reason that it gives.
    pub skip_job_id: Option<i64>,
    pub skip_detail: Option<String>,
}

#[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
