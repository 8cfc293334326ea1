//! The order of the jobs of one type within a stage.

use crate::domain::{ids::JobId, time::Time};
use serde::{Deserialize, Serialize};

pub const MAX_PRIORITY: i64 = 1_000_000;
/// The low bits of a place hold the due time, up to the year 2248.
pub const PLACES_PER_PRIORITY: i64 = 1 << 43;

/// Higher priority first, then oldest first, as one number that every database can index.
pub fn place(priority: i64, ready_at: Time) -> i64 {
    ready_at.0.clamp(0, PLACES_PER_PRIORITY - 1) - priority * PLACES_PER_PRIORITY
}

/// A job's position in its stage. The lowest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    /// For a due job, its [`place`]. For a delayed one, its due time. For one that has ended, when it did.
    pub place: i64,
    pub id: JobId,
}

impl Rank {
    pub const FIRST: Self = Self { place: i64::MIN, id: JobId(0) };

    /// For a job that is due.
    pub fn due_at(self) -> Time {
        Time(self.place.rem_euclid(PLACES_PER_PRIORITY))
    }

    /// For a job that is due.
    pub fn priority(self) -> i64 {
        -self.place.div_euclid(PLACES_PER_PRIORITY)
    }

    /// The lowest rank that comes after this one.
    pub fn next(self) -> Self {
        Self { id: JobId(self.id.0 + 1), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn priority_outranks_any_age() {
        assert!(place(1, Time(i64::MAX)) < place(0, Time(0)));
        assert!(place(MAX_PRIORITY, Time(-5)) < place(-MAX_PRIORITY, Time(i64::MAX)));
    }
}
