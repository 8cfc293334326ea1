//! The timing of leases.

use super::gate::GateName;
use super::ids::{JobId, Token};
use super::time::Time;
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use std::{ops, time::Duration};

/// A reading of `CLOCK_BOOTTIME`, which counts through a suspend and is the same in every process of a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Uptime(Duration);

impl Uptime {
    pub fn now() -> Self {
        // Every Linux since 2.6.39 has this clock. Without it, all deadlines count as passed.
        Self(clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::MAX, Duration::from))
    }

    pub fn elapsed(self) -> Duration {
        Self::now().0.saturating_sub(self.0)
    }

    pub fn remaining(self) -> Duration {
        self.0.saturating_sub(Self::now().0)
    }

    pub fn has_passed(self) -> bool {
        self <= Self::now()
    }
}

impl ops::Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// All that one token holds.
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

    /// When others may take over. The slack gives a killed tree time to die on a busy host.
    pub fn expiry(self, now: Time) -> Time {
        now + self.0 + Duration::from_millis(300)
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
