//! Claims that may have committed although their jobs never started, as when the reply was lost.

use crate::domain::{ids::ClaimId, uptime::Uptime};
use std::time::Duration;

/// Such a claim can still commit after its first release, so it is released again for this long. That is about
/// as long as TCP goes on resending a request.
const RELEASE_FOR: Duration = Duration::from_secs(15 * 60);
/// Of those that have been released once, no more are remembered than one statement can list.
const MOST_REMEMBERED: usize = 1024;
const RELEASE_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct UnconfirmedClaims {
    /// Oldest first.
    claims: Vec<UnconfirmedClaim>,
    next_release: Uptime,
}

struct UnconfirmedClaim {
    id: ClaimId,
    first_released: Option<Uptime>,
}

impl UnconfirmedClaims {
    pub fn add(&mut self, id: ClaimId) {
        self.claims.push(UnconfirmedClaim { id, first_released: None });
        self.next_release = Uptime::default();
    }

    pub fn ids(&self) -> Vec<ClaimId> {
        self.claims.iter().map(|claim| claim.id).collect()
    }

    /// Whether one has not been released even once. Until then the node claims nothing more.
    pub fn has_unreleased(&self) -> bool {
        self.claims.last().is_some_and(|claim| claim.first_released.is_none())
    }

    pub fn next_release(&self) -> Option<Uptime> {
        (!self.claims.is_empty()).then_some(self.next_release)
    }

    /// Notes that the oldest `count` claims were released by a call that began at `began`.
    pub fn released(&mut self, count: usize, began: Uptime) {
        for claim in &mut self.claims[..count] {
            claim.first_released.get_or_insert(began);
        }
        self.claims.retain(|claim| claim.first_released.is_none_or(|first| first.elapsed() < RELEASE_FOR));
        if !self.has_unreleased() {
            self.claims.drain(..self.claims.len().saturating_sub(MOST_REMEMBERED));
            self.next_release = Uptime::now() + RELEASE_EVERY;
        }
    }
}
