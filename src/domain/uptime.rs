//! The clock by which a node measures its own waits and deadlines.

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use std::{ops, time::Duration};

/// A reading of `CLOCK_BOOTTIME`, which counts through a suspend and is the same in every process of a host.
/// The default is the boot itself: a moment that has always passed.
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
