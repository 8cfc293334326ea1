//! The 99th percentile of recent durations, in fixed memory.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Eight buckets to a doubling, so a figure is at most 9 % high.
const STEPS: f64 = 8.0;
const BUCKETS: usize = 384;

/// Holds the current interval and the one before, so that a scrape just after a log line still has data.
pub struct Window(Mutex<[[u32; BUCKETS]; 2]>);

impl Default for Window {
    fn default() -> Self {
        Self(Mutex::new([[0; BUCKETS]; 2]))
    }
}

impl Window {
    pub fn record(&self, duration: Duration) {
        let bucket = ((duration.as_micros().max(1) as f64).log2() * STEPS).ceil() as usize;
        let count = &mut self.counts()[0][bucket.min(BUCKETS - 1)];
        *count = count.saturating_add(1);
    }

    /// Ends the current interval. `p99_ms` then gives that interval's figure.
    pub fn rotate(&self) {
        let mut counts = self.counts();
        *counts = [[0; BUCKETS], counts[0]];
    }

    pub fn p99_ms(&self) -> f64 {
        let [current, before] = *self.counts();
        let counts = || current.iter().zip(before).map(|(a, b)| u64::from(*a) + u64::from(b));
        let mut below = (counts().sum::<u64>() * 99).div_ceil(100);
        let reached = |count| {
            below = below.saturating_sub(count);
            count > 0 && below == 0
        };
        counts().position(reached).map_or(0.0, |bucket| (bucket as f64 / STEPS).exp2().round() / 1000.0)
    }

    fn counts(&self) -> MutexGuard<'_, [[u32; BUCKETS]; 2]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_outlier_in_a_hundred_is_left_out_and_old_intervals_are_forgotten() {
        let window = Window::default();
        (0..99).for_each(|_| window.record(Duration::from_millis(10)));
        window.record(Duration::from_secs(60));
        window.rotate();
        assert!((10.0..10.91).contains(&window.p99_ms()), "{}", window.p99_ms());
        window.rotate();
        assert_eq!(window.p99_ms(), 0.0);
    }
}
