//! The idempotency key of a request that made no job, because another job held its unique key.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "cronce_absorbed_keys")]
pub struct Model {
    /// In the form of `jobs.idempotency_slot`.
    #[sea_orm(primary_key, auto_increment = false)]
    pub idempotency_slot: Vec<u8>,
    /// The job that absorbed the request.
    pub job_id: i64,
    /// Tells that job from a later one with the same id, as after `TRUNCATE jobs`.
    pub absorbed_at: i64,
}

#[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
