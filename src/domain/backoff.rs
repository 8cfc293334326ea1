//! Waits that double. This is the only user of the `backoff` crate, which is unmaintained
//! (RUSTSEC-2025-0012), so that it can be replaced in one place.

use backoff::{ExponentialBackoffBuilder, backoff::Backoff};
use std::time::Duration;

/// `base` × 2ⁿ ± 10 %, at most `cap`.
pub fn exponential(base: Duration, cap: Duration, n: i64) -> Duration {
    // The crate gives up after 15 minutes by default, and its jitter overshoots the cap.
    let mut backoff = ExponentialBackoffBuilder::new()
        .with_initial_interval(base)
        .with_multiplier(2.0)
        .with_randomization_factor(0.1)
        .with_max_interval(cap * 2)
        .with_max_elapsed_time(None)
        .build();
    (0..=n.clamp(0, 64)).filter_map(|_| backoff.next_backoff()).last().unwrap_or(cap).min(cap)
}

/// The pause before trying a store again, after `failures` in a row.
pub fn reconnect_pause(failures: u32) -> Duration {
    exponential(Duration::from_millis(25), Duration::from_millis(500), failures.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_within_a_tenth_and_never_passes_the_cap() {
        let (base, cap) = (Duration::from_secs(60), Duration::from_secs(3600));
        for n in 1..200 {
            let exact = 60.0 * 2f64.powi(n);
            let wait = exponential(base, cap, n.into()).as_secs_f64();
            assert!(wait >= (exact * 0.9).min(3600.0) && wait <= (exact * 1.101).min(3600.0), "{n}: {wait}");
        }
    }
}
