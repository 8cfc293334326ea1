//! Keeps track of when each lease is to be renewed, and when its holder must stop.
//! [`crate::domain::gate::lease`] has the model and its invariants.

use crate::domain::gate::lease::Holding;
use crate::domain::{ids::JobId, ids::Token, uptime::Uptime};
use std::{collections::HashMap, time::Duration};

/// However long the lease, a row that was locked is tried again this soon, since it is a trouble until then.
const LONGEST_WAIT_FOR_ROW: Duration = Duration::from_secs(1);

/// Where a lease is stored. One that is in both is renewed in each apart, and is as old as the older copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StoredIn {
    Database,
    Redis,
}

#[derive(Default)]
pub struct Watchdog(HashMap<Token, Watched>);

struct Watched {
    holding: Holding,
    /// By [`StoredIn`], for each that has the lease.
    copies: [Option<LeaseCopy>; 2],
    /// Whether the last answer of the database was that a row of this lease is locked or refused.
    is_held_up: bool,
}

#[derive(Clone, Copy)]
struct LeaseCopy {
    /// When the last good renewal was sent. The store's own count of the lease began later.
    sent: Uptime,
    next_try: Uptime,
    /// Whether a try has gone out since then.
    is_tried: bool,
}

/// The leases that one call renews.
pub struct Renewal {
    pub store: StoredIn,
    pub holdings: Vec<Holding>,
    pub sent: Uptime,
    /// Whether an earlier try for one of them has failed, or is still unanswered.
    pub is_repeat: bool,
}

impl LeaseCopy {
    fn renewed(holding: &Holding, sent: Uptime) -> Self {
        Self { sent, next_try: sent + holding.lease.renew_after(), is_tried: false }
    }
}

impl Watched {
    fn deadline(&self) -> Uptime {
        let oldest = self.copies.iter().flatten().map(|copy| copy.sent).min();
        self.holding.lease.deadline(oldest.unwrap_or_default())
    }
}

impl Watchdog {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn watch(&mut self, holding: Holding, since: Uptime, in_database: bool, in_redis: bool) {
        let copies =
            [in_database, in_redis].map(|is_there| is_there.then(|| LeaseCopy::renewed(&holding, since)));
        self.0.insert(holding.token, Watched { holding, copies, is_held_up: false });
    }

    /// Returns whether the lease was being watched.
    pub fn forget(&mut self, token: Token) -> bool {
        self.0.remove(&token).is_some()
    }

    /// For a job whose Redis keys are freed, while its row is still held until its result is saved.
    pub fn forget_redis_copy(&mut self, token: Token) {
        if let Some(watched) = self.0.get_mut(&token) {
            watched.copies[StoredIn::Redis as usize] = None;
        }
    }

    pub fn has_copy(&self, token: Token, store: StoredIn) -> bool {
        self.0.get(&token).is_some_and(|watched| watched.copies[store as usize].is_some())
    }

    pub fn expired(&self, now: Uptime) -> Vec<Token> {
        self.0.iter().filter(|(_, watched)| watched.deadline() <= now).map(|(token, _)| *token).collect()
    }

    /// The next time at which a renewal or a deadline is due.
    pub fn next_due(&self) -> Option<Uptime> {
        let due = |watched: &Watched| {
            watched.copies.iter().flatten().map(|copy| copy.next_try).fold(watched.deadline(), Uptime::min)
        };
        self.0.values().map(due).min()
    }

    /// The leases to renew in `store`, if any is due. Those that are nearly due come along, so that one statement
    /// renews many. The next try is planned at once, since this one may hang.
    pub fn begin_renewal(&mut self, store: StoredIn, now: Uptime) -> Option<Renewal> {
        let is_due =
            |watched: &Watched| watched.copies[store as usize].is_some_and(|copy| copy.next_try <= now);
        if !self.0.values().any(is_due) {
            return None;
        }
        let mut renewal = Renewal { store, holdings: Vec::new(), sent: now, is_repeat: false };
        for Watched { holding, copies, .. } in self.0.values_mut() {
            let soon = now + holding.lease.renew_after() / 2;
            if let Some(copy) = copies[store as usize].as_mut().filter(|copy| copy.next_try <= soon) {
                renewal.is_repeat |= copy.is_tried;
                copy.is_tried = true;
                copy.next_try = now + holding.lease.retry_after() * 2;
                renewal.holdings.push(holding.clone());
            }
        }
        Some(renewal)
    }

    /// Returns the holder's new deadline. There is none if the lease is no longer watched in that store, or its
    /// deadline has passed: the guardian has then acted on it already.
    pub fn renewed(&mut self, token: Token, renewal: &Renewal, now: Uptime) -> Option<Uptime> {
        let watched = self.0.get_mut(&token).filter(|watched| watched.deadline() > now)?;
        let copy = watched.copies[renewal.store as usize].as_mut()?;
        *copy = LeaseCopy::renewed(&watched.holding, renewal.sent.max(copy.sent));
        watched.is_held_up &= renewal.store != StoredIn::Database;
        Some(watched.deadline())
    }

    /// Like [`Self::failed`], when the database works but did not change one of this lease's rows.
    pub fn held_up(&mut self, token: Token, now: Uptime) {
        if let Some(Watched { holding, copies, is_held_up }) = self.0.get_mut(&token)
            && let Some(copy) = copies[StoredIn::Database as usize].as_mut().filter(|copy| copy.is_tried)
        {
            *is_held_up = true;
            copy.next_try = copy.next_try.min(now + holding.lease.retry_after().min(LONGEST_WAIT_FOR_ROW));
        }
    }

    /// The lowest job among those whose renewal is held up.
    pub fn first_held_up_job(&self) -> Option<JobId> {
        self.0.values().filter(|watched| watched.is_held_up).filter_map(|watched| watched.holding.job).min()
    }

    /// Brings the next try forward, unless a later try has succeeded meanwhile.
    pub fn failed(&mut self, token: Token, store: StoredIn, now: Uptime) {
        if let Some(Watched { holding, copies, .. }) = self.0.get_mut(&token)
            && let Some(copy) = copies[store as usize].as_mut().filter(|copy| copy.is_tried)
        {
            copy.next_try = copy.next_try.min(now + holding.lease.retry_after());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::StoredIn::{Database, Redis};
    use super::*;
    use crate::domain::gate::lease::Lease;

    const TOKEN: Token = Token(1);

    fn at(seconds: u64) -> Uptime {
        Uptime::default() + Duration::from_secs(seconds)
    }

    /// A lease of 60 s in both stores, taken at 0. Its deadline is at 58.
    fn watching() -> Watchdog {
        let mut watchdog = Watchdog::default();
        watchdog.watch(
            Holding { token: TOKEN, job: None, locks: vec![], lease: Lease::DEFAULT },
            at(0),
            true,
            true,
        );
        watchdog
    }

    #[test]
    fn the_deadline_follows_the_older_copy_from_when_its_renewal_was_sent() {
        let mut watchdog = watching();
        assert!(watchdog.begin_renewal(Database, at(19)).is_none());
        let [database, redis] = [Database, Redis].map(|store| watchdog.begin_renewal(store, at(20)).unwrap());
        assert_eq!(watchdog.renewed(TOKEN, &database, at(21)), Some(at(58)));
        assert_eq!(watchdog.renewed(TOKEN, &redis, at(23)), Some(at(78)));
        assert_eq!(watchdog.next_due(), Some(at(40)));
    }

    #[test]
    fn a_try_that_hangs_or_fails_is_repeated() {
        let mut watchdog = watching();
        assert!(!watchdog.begin_renewal(Database, at(20)).unwrap().is_repeat);
        assert!(watchdog.begin_renewal(Database, at(23)).is_none());
        assert!(watchdog.begin_renewal(Database, at(24)).unwrap().is_repeat);
        watchdog.failed(TOKEN, Database, at(24));
        assert!(watchdog.begin_renewal(Database, at(26)).unwrap().is_repeat);
    }

    #[test]
    fn a_renewal_that_succeeds_after_the_deadline_does_not_count() {
        let mut watchdog = watching();
        watchdog.forget_redis_copy(TOKEN);
        let renewal = watchdog.begin_renewal(Database, at(57)).unwrap();
        assert_eq!(watchdog.renewed(TOKEN, &renewal, at(58)), None);
        assert_eq!((watchdog.expired(at(57)), watchdog.expired(at(58))), (vec![], vec![TOKEN]));
    }
}
