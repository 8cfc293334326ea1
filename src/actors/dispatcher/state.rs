//! What the Dispatcher's activities share.

use super::polling::{PollPace, Polling};
use super::{processes::Processes, queue_caps::QueueCaps};
use super::{room::Room, short_types::ShortTypes, tasks::Upkeep, unconfirmed::UnconfirmedClaims};
use crate::actors::messages::{FreeRedisKeys, JobsWait, Start, StartRenewing, StopRenewing, TakeRedisKeys};
use crate::actors::support::{Alarm, Waiters};
use crate::domain::job::attempt::{ClaimedJob, FinishedAttempt};
use crate::domain::job::job_type::JobType;
use crate::domain::queue::{claim_plan::Vacancies, head::Head, index::QueueIndex};
use crate::domain::{clock::Clock, cluster::Identity, ids::ClaimId, ids::Token, uptime::Uptime};
use crate::runner::Descriptors;
use crate::store::{DispatcherStore, Unsaved};
use crate::telemetry::{Metrics, Outage};
use actix::Recipient;
use std::collections::{HashMap, HashSet};
use std::{sync::Arc, time::Duration};

#[derive(Clone)]
pub struct DispatcherPeers {
    pub start: Recipient<Start>,
    pub jobs_wait: Recipient<JobsWait>,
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
    pub(super) room: Room,
    pub(super) short_types: ShortTypes,
    pub(super) processes: Processes,
    pub(super) queue_caps: QueueCaps,
    pub(super) unconfirmed: UnconfirmedClaims,
    pub(super) polling: Polling,
    pub(super) upkeep: Upkeep,
    pub(super) claiming: Claiming,
    pub(super) gated: GatedClaiming,
    pub(super) apart: Apart,
    pub(super) is_loaded: bool,
    pub(super) is_draining: bool,
    pub(super) is_interrupted: bool,
    /// Whether a job has ended or been admitted since the last poll began. Either may have made more work.
    pub(super) has_changed_queue: bool,
    pub(super) drained: Waiters,
    pub(super) finished: Waiters,
    pub(super) alarm: Alarm,
}

pub(super) struct Claiming {
    pub is_busy: bool,
    /// Set after a commit has failed over some row. The next claim then finds out whether that row is a waiting job's.
    pub is_wary: bool,
    pub outage: Outage,
    pub last_ended: Uptime,
    pub last_took: Duration,
    /// The workers' jobs that the last commit started, and that still run.
    pub on_workers: HashSet<Token>,
}

pub(super) struct GatedClaiming {
    pub is_busy: bool,
    pub outage: Outage,
    pub last_parked_a_job: bool,
    /// The jobs that this node has unparked, and of which no other has been told.
    pub unparked: Vec<Head>,
}

#[derive(Default)]
pub(super) struct Apart {
    /// In the order in which they are tried.
    pub results: Vec<FinishedAttempt>,
    pub is_busy: bool,
    /// The results that have failed here too.
    pub failed: HashMap<Token, Unsaved>,
    pub retry_at: Uptime,
}

impl Dispatcher {
    pub fn new(
        store: DispatcherStore,
        node: Arc<Identity>,
        peers: DispatcherPeers,
        metrics: Arc<Metrics>,
        pace: PollPace,
        descriptors: Descriptors,
    ) -> Self {
        let outage = |activity| Outage::new(activity, &metrics.troubles);
        Self {
            queue: QueueIndex::new(node.clone(), Arc::default()),
            short_types: ShortTypes::new(node.concurrency),
            room: Room::new(node.concurrency, descriptors, metrics.clone()),
            processes: Processes::default(),
            queue_caps: QueueCaps::new(&node.queue_concurrency),
            store,
            node,
            peers,
            clock: Clock::default(),
            unsaved: Vec::new(),
            unconfirmed: UnconfirmedClaims::default(),
            polling: Polling::new(pace),
            upkeep: Upkeep::new(&metrics.troubles),
            claiming: Claiming {
                is_busy: false,
                is_wary: false,
                outage: outage("claim jobs or save results"),
                last_ended: Uptime::default(),
                last_took: Duration::ZERO,
                on_workers: HashSet::new(),
            },
            gated: GatedClaiming {
                is_busy: false,
                outage: outage("claim jobs with locks or limits"),
                last_parked_a_job: false,
                unparked: Vec::new(),
            },
            apart: Apart::default(),
            is_loaded: false,
            is_draining: false,
            is_interrupted: false,
            has_changed_queue: true,
            drained: Waiters::default(),
            finished: Waiters::default(),
            alarm: Alarm::default(),
            metrics,
        }
    }

    pub(super) fn ask_for_poll(&mut self) {
        self.polling.ask();
    }

    pub(super) fn vacancies(&self, slots: usize) -> Vacancies {
        Vacancies { slots, processes: self.processes.free(), queues: self.queue_caps.free() }
    }

    /// Counts one job against its queue's cap and its worker's processes.
    pub(super) fn take_place(&mut self, job_type: &JobType) {
        self.queue_caps.take(job_type);
        self.processes.take(job_type);
    }

    pub(super) fn give_back_place(&mut self, job_type: &JobType) {
        self.queue_caps.give_back(job_type);
        self.processes.give_back(job_type);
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
        self.room.start(&jobs);
        self.short_types.start(&jobs);
        let now = self.clock.now();
        for job in &jobs {
            self.take_place(&job.job_type);
            self.metrics.by_type.record_wait(&job.job_type.name, now.since(job.due_at));
        }
        self.metrics.dispatcher.jobs_claimed.add(jobs.len());
        self.peers.start_renewing.do_send(StartRenewing { holdings, since });
        self.peers.start.do_send(Start { jobs, since });
    }
}
