//! Spaces out a scan that a node repeats while it is idle, once that has become costly.
//!
//! Such a scan normally reads a few index entries. It reads many if hundreds of types have jobs, or if a long transaction
//! keeps the database from clearing away the entries of jobs that have moved on.

use super::uptime::Uptime;
use std::time::Duration;

const COSTLY_FROM: Duration = Duration::from_millis(5);
/// A costly scan is followed by a pause this many times as long.
const PAUSE_FACTOR: u32 = 400;

#[derive(Default)]
pub struct ScanCost {
    /// The least of these counts, so that one slow reply causes no pause.
    latest: [Duration; 3],
    last_ended: Uptime,
}

impl ScanCost {
    /// `travel` is how long as many cheap queries take, since distance alone costs the database nothing.
    pub fn note(&mut self, took: Duration, travel: Duration) {
        self.latest.rotate_left(1);
        self.latest[2] = took.saturating_sub(travel);
        self.last_ended = Uptime::now();
    }

    /// Whether the scan is cheap, or its pause is over.
    pub fn allows_scan(&self, longest_pause: Duration) -> bool {
        let cost = self.latest.into_iter().min().unwrap_or_default();
        cost < COSTLY_FROM || self.last_ended.elapsed() >= longest_pause.min(cost * PAUSE_FACTOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_scan_that_stays_costly_is_paused() {
        let (mut cost, second) = (ScanCost::default(), Duration::from_secs(1));
        let mut allows_after = |took, travel| {
            cost.note(took, travel);
            (cost.allows_scan(60 * second), cost.allows_scan(Duration::ZERO))
        };
        let slow = [(); 3].map(|()| allows_after(2 * second, second));
        assert_eq!(slow, [(true, true), (true, true), (false, true)]);
        assert_eq!(allows_after(second, second), (true, true), "the database is only far away");
    }
}
