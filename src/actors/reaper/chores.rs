//! The Reaper's chores, and when each is due. One that fails never stops another.

use super::setup::ReaperSetup;
use super::{overdue, recovery};
use super::{pruning::Pruning, repairs::Repairs};
use crate::actors::messages::{ReleaseLock, TakeLock};
use crate::domain::gate::grant::{LockAnswer, LockRequest};
use crate::domain::gate::{lease::Lease, name::GateName};
use crate::domain::{ids::Token, time::Time, uptime::Uptime};
use crate::locks::BackendError;
use crate::store::RecoveryNeeds;
use crate::telemetry::Outage;
use std::time::Duration;

/// How often to look for nodes that died on this machine, at the disk, and for types that have come under watch.
const LOOK_AROUND_EVERY: Duration = Duration::from_secs(2);
/// The pause between rounds while work remains.
const SOON: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Chore {
    Lock,
    Recover,
    SkipLate,
    Unsettled,
    Flows,
    Lines,
    Neighbours,
    Disk,
    Overdue,
    Pauses,
}

/// In the order of [`Chore`].
const ACTIVITIES: [&str; 10] = [
    "take the Reaper's lock",
    "recover jobs whose lease ran out",
    "end jobs that are past start_within or expire_after",
    "release or skip the jobs that wait in flows",
    "repair flows that an older release has changed",
    "look after the jobs that wait for earlier ones",
    "recover a node that died on its machine",
    "accept new jobs",
    "raise overdue alerts",
    "end timed pauses",
];

pub struct Chores {
    setup: ReaperSetup,
    leases: recovery::LeaseWatch,
    pruning: Pruning,
    repairs: Repairs,
    next_look_around: Uptime,
    has_watched_types: bool,
    /// One for each [`Chore`].
    outages: [Outage; ACTIVITIES.len()],
    /// The first failure of this round.
    failure: Option<BackendError>,
}

pub struct Round {
    /// The pause before the next round.
    pub pause: Duration,
    pub failure: Option<BackendError>,
}

impl Chores {
    pub fn new(setup: ReaperSetup) -> Self {
        Self {
            leases: Default::default(),
            pruning: Pruning::new(&setup),
            repairs: Repairs::new(),
            next_look_around: Uptime::default(),
            has_watched_types: false,
            outages: ACTIVITIES.map(|activity| Outage::new(activity, &setup.metrics.troubles)),
            failure: None,
            setup,
        }
    }

    /// Fails only if the database cannot even be read.
    pub async fn run_round(&mut self) -> Result<Round, BackendError> {
        let asked = Uptime::now();
        let needs = self.setup.store.recovery_needs().await?;
        let began = Uptime::now();
        let has_expired_leases = self.leases.has_expired(&self.setup, needs.now, asked.elapsed()).await?;
        let has_pause_ended = needs.next_pause_end.is_some_and(|end| end <= needs.now);
        let ended = if has_pause_ended { self.setup.store.end_timed_pauses().await } else { Ok(()) };
        self.note(Chore::Pauses, ended.map_err(Into::into));
        self.pruning.begin_pass_if_due();
        let is_done = self.work_under_lock(&needs, has_expired_leases).await;
        self.setup.metrics.reaper.backlog.set(self.pruning.steps_left());

        let repaired = self.repairs.repair_flows(&self.setup).await;
        self.note(Chore::Flows, repaired);
        let repaired = self.repairs.repair_lines(&self.setup).await;
        self.note(Chore::Lines, repaired);
        let looks_around = self.next_look_around.has_passed();
        if looks_around {
            self.next_look_around = Uptime::now() + LOOK_AROUND_EVERY;
            self.note(Chore::Neighbours, recovery::recover_dead_neighbours(&self.setup).await);
            self.note(Chore::Disk, self.setup.store.look_after_disk().await.map_err(Into::into));
        }
        if looks_around || self.has_watched_types {
            let raised = overdue::raise_alerts(&self.setup, needs.now).await;
            self.has_watched_types = self.note(Chore::Overdue, raised).unwrap_or(true);
        }
        // Leases end on whole seconds, so that is when there may be one to recover.
        let next_second = Time::from_seconds(needs.now.seconds() + 1);
        let next =
            needs.next_pause_end.filter(|_| !has_pause_ended).map_or(next_second, |end| end.min(next_second));
        let to_next = next.since(needs.now + began.elapsed());
        Ok(Round { pause: if is_done { to_next } else { to_next.min(SOON) }, failure: self.failure.take() })
    }

    /// Returns whether no work remains that is worth an early round. Some does if another Reaper has the lock.
    async fn work_under_lock(&mut self, needs: &RecoveryNeeds, has_expired_leases: bool) -> bool {
        let has_work = has_expired_leases
            || needs.has_late_jobs
            || needs.has_unsettled_jobs
            || self.pruning.steps_left() > 0;
        let request = LockRequest {
            lock: GateName::Reaper,
            token: Token::random(),
            node: self.setup.node.id,
            holder: self.setup.node.name.clone(),
            lease: Lease::SHORTEST,
        };
        let release = ReleaseLock { holding: request.holding(), linger: Duration::ZERO };
        // A send fails only if the LockKeeper has stopped, which ends the process.
        let asked = if has_work { self.setup.take_lock.send(TakeLock(request)).await.ok() } else { None };
        let answer = self.note(Chore::Lock, asked.transpose()).flatten();
        if let Some(LockAnswer::HeldBy(_)) = answer {
            return false;
        }
        // The lock only saves nodes from doing the same work. Each step is safe without it, and so goes on if the
        // lock's own row is what fails.
        let recovered =
            if has_expired_leases { recovery::recover_expired(&self.setup).await } else { Ok(()) };
        self.note(Chore::Recover, recovered);
        let skipped = if needs.has_late_jobs { recovery::skip_late_jobs(&self.setup).await } else { Ok(()) };
        self.note(Chore::SkipLate, skipped);
        let settled = if needs.has_unsettled_jobs {
            self.repairs.settle_left_over(&self.setup).await
        } else {
            Ok(false)
        };
        let has_more_to_settle = self.note(Chore::Unsettled, settled) == Some(true);
        if let Err(error) = self.pruning.go_on(&self.setup).await {
            self.failure.get_or_insert(error);
        }
        if answer.is_some() {
            let released = self.setup.release_lock.send(release).await;
            self.note(Chore::Lock, released.ok().transpose());
        }
        self.pruning.steps_left() == 0 && !has_more_to_settle
    }

    fn note<T>(&mut self, chore: Chore, result: Result<T, BackendError>) -> Option<T> {
        self.outages[chore as usize].note(&result);
        result.map_err(|error| self.failure.get_or_insert(error)).ok()
    }
}
