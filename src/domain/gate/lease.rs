//! Leases: how a node keeps a job or a lock only for as long as it can prove that it is alive.
//!
//! # Model
//!
//! A claim or a lock is stored with a random token and an expiry. The holder renews it at a third of its length.
//! The holder and everyone else judge it by different clocks, so neither clock has to be right:
//!
//! ```text
//!   renewal sent        next renewal             deadline     expiry
//!   ─────┬───────────────────┬───────────────────────┬───────────┬────▶
//!        │ the holder may work, by its own uptime    │ it is     │ others may take over,
//!        │                                           │ stopped   │ by the store's clock
//! ```
//!
//! # Invariants
//!
//! 1. The deadline comes before the expiry: it counts from when a renewal was *sent*, and the expiry from when
//!    the store received it.
//! 2. A deadline that has passed stays passed, even if a late renewal then succeeds.
//! 3. Every result, renewal and release must present the token. So a holder that lost its lease changes nothing.
//! 4. An outage of half the lease leaves time for a renewal before the deadline.

use super::name::GateName;
use crate::domain::ids::{JobId, Token};
use crate::domain::{time::Time, uptime::Uptime};
use std::time::Duration;

/// All that one token holds under one lease: a job, its locks, or both.
#[derive(Clone, Debug)]
pub struct Holding {
    pub token: Token,
    pub job: Option<JobId>,
    pub locks: Vec<GateName>,
    pub lease: Lease,
}

impl Holding {
    pub fn of_job(id: JobId, token: Token, gates: &[GateName], lease: Lease) -> Self {
        Self {
            token,
            job: Some(id),
            locks: gates.iter().filter(|gate| gate.is_lock()).cloned().collect(),
            lease,
        }
    }
}

/// How long a job or lock stays held without a renewal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lease(Duration);

impl Lease {
    pub const SHORTEST: Self = Self(Duration::from_secs(2));
    pub const DEFAULT: Self = Self(Duration::from_secs(60));

    pub fn new(length: Duration) -> Result<Self, String> {
        if length < Self::SHORTEST.0 {
            Err("a lease must be at least 2s".to_owned())
        } else {
            Ok(Self(length))
        }
    }

    pub fn length(self) -> Duration {
        self.0
    }

    pub fn renew_after(self) -> Duration {
        self.0 / 3
    }

    /// The pause between tries of a renewal. Several fit between an outage of half the lease and the deadline.
    pub fn retry_after(self) -> Duration {
        self.0 / 30
    }

    /// When the holder must have stopped, if its last good renewal was sent at `sent`.
    pub fn deadline(self, sent: Uptime) -> Uptime {
        sent + (self.0 - (self.0 / 15).min(Duration::from_secs(2)))
    }

    /// When others may take over, if the store receives a renewal at `now`.
    pub fn expiry(self, now: Time) -> Time {
        now + self.stored_length()
    }

    /// The time from a renewal to the expiry. The slack gives a killed tree time to die on a busy host.
    pub fn stored_length(self) -> Duration {
        self.0 + Duration::from_millis(300)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retry_fits_between_half_a_lease_of_outage_and_the_deadline() {
        for seconds in [2, 3, 10, 60, 3600] {
            let lease = Lease::new(Duration::from_secs(seconds)).unwrap();
            let sent = Uptime::default();
            let back = sent + lease.renew_after() + lease.length() / 2 + lease.retry_after() * 2;
            assert!(back < lease.deadline(sent));
            assert!(lease.deadline(sent) < sent + lease.length());
        }
    }
}
