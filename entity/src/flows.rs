//! A set of jobs, some of which wait for others. Its row is the lock for their steps and waits.

use crate::Flag;
use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "cronce_flows")]
pub struct Model {
    /// That of its first job.
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    /// How many jobs and waits it has been given.
    pub jobs: i64,
    pub waits: i64,
    pub open_jobs: i64,
    pub failed_jobs: i64,
    /// Decides which retention applies.
    pub has_failed: Flag,
    /// Null while any of its jobs is open.
    pub ended_at: Option<i64>,
}

#[derive(Clone, Copy, DeriveIden)]
pub enum Index {
    /// On `has_failed`, `ended_at` and `id`.
    ByEnd,
}

#[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
