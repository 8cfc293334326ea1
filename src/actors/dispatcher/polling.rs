//! When the queue is next polled, and whether that poll may leave out its scan.

use crate::domain::{scan_cost::ScanCost, uptime::Uptime};
use crate::store::{Checksum, Scan};
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct PollPace {
    /// The longest pause between two polls.
    pub interval: Duration,
    /// The longest pause between two scans, while those are costly and the node is idle.
    pub between_costly_scans: Duration,
}

pub struct Polling {
    pace: PollPace,
    /// `None` if a poll has been asked for.
    next: Option<Uptime>,
    /// No poll starts before this, so that quick polls take a tenth of the time at most, however many are asked for.
    earliest: Uptime,
    cost: ScanCost,
    /// As the last scan found it.
    checksum: Option<Checksum>,
    /// Whether the node has had nothing to do since the last poll began.
    is_idle: bool,
}

impl Polling {
    pub fn new(pace: PollPace) -> Self {
        Self {
            pace,
            next: None,
            earliest: Uptime::default(),
            cost: ScanCost::default(),
            checksum: None,
            is_idle: false,
        }
    }

    pub fn ask(&mut self) {
        self.next = None;
    }

    pub fn is_asked_for(&self) -> bool {
        self.next.is_none()
    }

    /// Work that is passed over waits for the next poll, so that one must scan.
    pub fn note_work(&mut self) {
        self.is_idle = false;
    }

    pub fn due_at(&self) -> Uptime {
        self.next.unwrap_or_default().max(self.earliest)
    }

    /// Returns the checksum with which the poll needs no scan.
    pub fn begin(&mut self) -> Option<Checksum> {
        let was_asked_for = self.next.replace(Uptime::now() + self.pace.interval).is_none();
        let was_idle = std::mem::replace(&mut self.is_idle, true) && !was_asked_for;
        self.checksum.filter(|_| was_idle && !self.cost.allows_scan(self.pace.between_costly_scans))
    }

    pub fn end(&mut self, began: Uptime, scan: Option<&Scan>) {
        self.earliest = Uptime::now() + (began.elapsed() * 9).min(self.pace.interval);
        if let Some(scan) = scan {
            self.cost.note(scan.took, scan.travel);
            self.checksum = Some(scan.checksum);
        }
    }
}
