//! An estimate of a store's clock, so that a node can sleep until one of its times.

use super::{time::Time, uptime::Uptime};

#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    reading: Time,
    read_at: Uptime,
}

impl Clock {
    pub fn now(&self) -> Time {
        self.reading + self.read_at.elapsed()
    }

    pub fn uptime_at(&self, time: Time) -> Uptime {
        self.read_at + time.since(self.reading)
    }

    /// Takes in a reading made between `asked` and now. The estimate moves only as far as it must, so a slow
    /// reply does not spoil it, and a clock that was set is followed.
    pub fn observe(&mut self, reading: Time, asked: Uptime) {
        let estimate = self.now();
        let corrected = estimate.clamp(reading, reading + asked.elapsed());
        if corrected != estimate {
            *self = Self {
                reading: if corrected < estimate { reading } else { corrected },
                read_at: Uptime::now(),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn a_clock_that_is_set_moves_what_is_due() {
        let (mut clock, day) = (Clock::default(), Duration::from_secs(86_400));
        let (start, tick) = (Time(1 << 40), Time(1 << 40) + day);
        for (reading, is_due) in [(start, false), (tick + day, true), (start, false)] {
            clock.observe(reading, Uptime::now());
            assert_eq!(clock.uptime_at(tick).has_passed(), is_due);
        }
    }
}
