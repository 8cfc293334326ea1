//! What the Dispatcher's activities share.

use super::unconfirmed::UnconfirmedClaims;
use crate::actors::messages::{FreeRedisKeys, Start, StartRenewing, StopRenewing, TakeRedisKeys};
use crate::actors::support::{Alarm, Waiters};
use crate::domain::job::attempt::{ClaimedJob, FinishedAttempt};
use crate::domain::queue::index::QueueIndex;
use crate::domain::{clock::Clock, cluster::Identity, ids::ClaimId, uptime::Uptime};
use crate::store::DispatcherStore;
use crate::telemetry::{Metrics, Outage};
use actix::Recipient;
use std::{sync::Arc, time::Duration};

#[derive(Clone)]
pub struct DispatcherPeers {
    pub start: Recipient<Start>,
    pub take_keys: Recipient<TakeRedisKeys>,
    pub free_keys: Recipient<FreeRedisKeys>,
    pub start_renewing: Recipient<StartRenewing>,
    pub stop_renewing: Recipient<StopRenewing>,
}

pub struct Dispatcher {
    pub(super) store: DispatcherStore,
    pub(super) node: Arc<Identity>,
    pub(super) peers: DispatcherPeers,
    pub(super) metrics: Arc<Metrics>,
    pub(super) queue: QueueIndex,
    /// The database's clock, by which delayed jobs and gates are due.
    pub(super) clock: Clock,
    pub(super) unsaved: Vec<FinishedAttempt>,
    /// Slots taken by running attempts, and by claims on their way.
    pub(super) busy_slots: usize,
    pub(super) unconfirmed: UnconfirmedClaims,
    pub(super) upkeep: Upkeep,
    pub(super) claiming: Claiming,
    pub(super) gated: GatedClaiming,
    pub(super) is_draining: bool,
    pub(super) is_interrupted: bool,
    /// Whether a job has ended or been admitted since the last poll began. Either may have made more work.
    pub(super) has_changed_queue: bool,
    pub(super) drained: Waiters,
    pub(super) finished: Waiters,
    pub(super) alarm: Alarm,
}

pub(super) struct Upkeep {
    pub is_busy: bool,
    pub outage: Outage,
    pub poll_interval: Duration,
    /// `None` if a poll has been asked for.
    pub next_poll: Option<Uptime>,
    /// No poll starts before this, so that polls take a tenth of the time at most, however many are asked for.
    pub earliest_poll: Uptime,
    /// The task that goes first when several are due. It rotates, so that none starves the others.
    pub turn: usize,
}

pub(super) struct Claiming {
    pub is_busy: bool,
    /// Covers gated claims too.
    pub outage: Outage,
    pub last_ended: Uptime,
}

#[derive(Default)]
pub(super) struct GatedClaiming {
    pub is_busy: bool,
    pub last_parked_a_job: bool,
}

impl Dispatcher {
    /// `poll_interval` is the longest pause between two polls of the queue.
    pub fn new(
        store: DispatcherStore,
        node: Arc<Identity>,
        peers: DispatcherPeers,
        metrics: Arc<Metrics>,
        poll_interval: Duration,
    ) -> Self {
        Self {
            queue: QueueIndex::new(node.clone(), Arc::default()),
            store,
            node,
            peers,
            metrics,
            clock: Clock::default(),
            unsaved: Vec::new(),
            busy_slots: 0,
            unconfirmed: UnconfirmedClaims::default(),
            upkeep: Upkeep {
                is_busy: false,
                outage: Outage::new("read the queue"),
                poll_interval,
                next_poll: None,
                earliest_poll: Uptime::default(),
                turn: 0,
            },
            claiming: Claiming {
                is_busy: false,
                outage: Outage::new("claim jobs or save results"),
                last_ended: Uptime::default(),
            },
            gated: GatedClaiming::default(),
            is_draining: false,
            is_interrupted: false,
            has_changed_queue: true,
            drained: Waiters::default(),
            finished: Waiters::default(),
            alarm: Alarm::default(),
        }
    }

    pub(super) fn ask_for_poll(&mut self) {
        self.upkeep.next_poll = None;
    }

    /// Hands jobs to the Worker and their leases to the LockKeeper. The claim was sent at `since`; if its reply
    /// took most of a lease, the jobs would be stopped almost at once, so they are released instead.
    pub(super) fn start_jobs(&mut self, jobs: Vec<ClaimedJob>, claim: ClaimId, since: Uptime) {
        if jobs.is_empty() {
            return;
        }
        let holdings = jobs.iter().map(ClaimedJob::holding).collect();
        if jobs.iter().any(|job| since.elapsed() > job.job_type.lease.length() * 2 / 3) {
            self.peers.free_keys.do_send(FreeRedisKeys(holdings));
            return self.unconfirmed.add(claim);
        }
        self.busy_slots += jobs.len();
        self.metrics.dispatcher.jobs_claimed.add(jobs.len());
        self.peers.start_renewing.do_send(StartRenewing { holdings, since });
        self.peers.start.do_send(Start { jobs, since });
    }
}
