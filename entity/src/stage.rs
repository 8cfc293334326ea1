//! The stored codes of a job's state. A released code never changes.

use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;

/// The `status` column, which applications may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum)]
#[sea_orm(rs_type = "i64", db_type = "BigInteger")]
pub enum Status {
    #[sea_orm(num_value = 0)]
    Pending,
    #[sea_orm(num_value = 1)]
    Running,
    #[sea_orm(num_value = 2)]
    Succeeded,
    #[sea_orm(num_value = 3)]
    Failed,
    #[sea_orm(num_value = 4)]
    Cancelled,
    #[sea_orm(num_value = 5)]
    Skipped,
}

/// The `stage` column: the status, with "pending" split by what the job waits for. A claim then never
/// reads past jobs that cannot start.
///
/// The table's CHECK ties each code from 5 up to a status, and takes every lower code as pending. So a new
/// way of waiting gets one of the [`Stage::SPARE_CODES`]. Older nodes never claim such a job.
///
/// The variants stand in the order of their codes.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    EnumIter,
    DeriveActiveEnum,
    Serialize,
    Deserialize,
)]
#[sea_orm(rs_type = "i64", db_type = "BigInteger")]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// Waits in a way that a later release added. This code is never stored.
    #[sea_orm(num_value = -1000)]
    Unknown,
    /// Waits for other jobs of a flow. It may or may not be due.
    #[sea_orm(num_value = -2)]
    Waiting,
    /// Waits in a line, behind a job that must end first. It may or may not be due.
    #[sea_orm(num_value = -1)]
    Behind,
    /// Inserted by an application or a hook, and not yet admitted.
    #[sea_orm(num_value = 0)]
    New,
    /// Not due yet.
    #[sea_orm(num_value = 1)]
    Delayed,
    /// Due, with no lock key, fair key or `start_by`. If its type has a limit or an overlap lock, it is claimed like a
    /// `Gated` job all the same.
    #[sea_orm(num_value = 2)]
    Ready,
    /// Due, but its lock key, fair key or `start_by` must be checked.
    #[sea_orm(num_value = 3)]
    Gated,
    /// Due, and set aside until a lock or limit opens.
    #[sea_orm(num_value = 4)]
    Parked,
    #[sea_orm(num_value = 5)]
    Running,
    #[sea_orm(num_value = 6)]
    Succeeded,
    #[sea_orm(num_value = 7)]
    Failed,
    #[sea_orm(num_value = 8)]
    Cancelled,
    #[sea_orm(num_value = 9)]
    Skipped,
}

impl Stage {
    /// The codes that no stage has yet. A later release may store them, from the highest down.
    pub const SPARE_CODES: RangeInclusive<i64> = -8..=-3;

    pub fn status(self) -> Status {
        match self {
            Self::Unknown
            | Self::Waiting
            | Self::Behind
            | Self::New
            | Self::Delayed
            | Self::Ready
            | Self::Gated
            | Self::Parked => Status::Pending,
            Self::Running => Status::Running,
            Self::Succeeded => Status::Succeeded,
            Self::Failed => Status::Failed,
            Self::Cancelled => Status::Cancelled,
            Self::Skipped => Status::Skipped,
        }
    }

    /// Whether its jobs count as due. Of those that are `Behind`, only the ones whose time has come do.
    pub fn may_be_due(self) -> bool {
        matches!(self, Self::Behind | Self::New | Self::Ready | Self::Gated | Self::Parked)
    }

    /// Every stage that this release stores, in the order of their codes.
    pub fn known() -> impl Iterator<Item = Self> {
        <Self as sea_orm::Iterable>::iter().filter(|stage| *stage != Self::Unknown)
    }
}
