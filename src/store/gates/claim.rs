//! Claims jobs through their locks and limits. [`GateCheck`] makes the decisions; this reads what it needs to
//! know, and writes down what it decides.

use super::lock_order::{StartableJobs, oldest_at_lock_keys, turn_at_lock_key, turn_at_overlap_lock};
use super::parking::unpark;
use super::rows::{clock_and_fence_floor, create_gates, lock_gates, save_and_announce_gates};
use crate::domain::cluster::Claimer;
use crate::domain::gate::check::{Candidate, CheckedGate, Decision, GateCheck, GateFacts, JobFacts};
use crate::domain::gate::{grant::RedisGrant, name::GateName, state::Gates};
use crate::domain::ids::{JobId, Token};
use crate::domain::job::{attempt::ClaimedJob, state::Stage};
use crate::domain::queue::placement::Placement;
use crate::domain::time::Time;
use crate::store::cluster::types::paused_types;
use crate::store::db::{error::Result, held_gates::HeldGates, set_aside::SetAside, transaction::Tx};
use crate::store::jobs::end::{EndingJob, end_jobs};
use crate::store::jobs::queue::{Move, move_jobs, readmit};
use crate::store::jobs::rows::{JobRow, in_stage, lock_or_skip_jobs};
use crate::store::jobs::start::start_gated;
use crate::store::parts::DispatcherStore;
use entity::jobs::{Column, Entity as Jobs};
use sea_orm::sea_query::{Asterisk, Expr, Func};
use sea_orm::{ColumnTrait, DerivePartialModel, QueryFilter, QuerySelect};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

/// How much longer an expired lock is kept for a job that the Reaper has yet to put back in the queue.
const WAIT_FOR_RECOVERY: Duration = Duration::from_millis(250);

/// A candidate, with what Redis said to the request for its keys.
pub struct AnsweredCandidate {
    pub candidate: Candidate,
    pub grant: RedisGrant,
}

#[derive(Default)]
pub struct GatedClaim {
    pub jobs: Vec<ClaimedJob>,
    /// How many candidates found a gate closed.
    pub parked: usize,
    /// The candidates that are set aside, or whose own rows or gates' rows another transaction holds.
    pub passed_over: Vec<JobId>,
    /// The fair types that found a gate closed to all their jobs.
    pub closed_types: HashSet<String>,
}

/// A candidate that is still due and not paused, with its locked row.
struct LockedCandidate<'a> {
    candidate: &'a Candidate,
    grant: &'a RedisGrant,
    row: JobRow,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct RunningToken {
    token: Token,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct RunningCount {
    limit_key: Option<GateName>,
    #[sea_orm(from_expr = "Expr::from(Func::count(Expr::col(Asterisk)))")]
    count: i64,
}

impl DispatcherStore {
    /// After an error the claim may have committed all the same, so it must be passed to `release_unstarted`.
    pub async fn claim_gated(
        &self,
        answered: &[AnsweredCandidate],
        runners_up: &[Candidate],
        claimer: Claimer<'_>,
    ) -> Result<GatedClaim> {
        let claimed = self
            .db
            .write_setting_aside(async |tx| {
                let chosen = choose_candidates(tx, answered);
                let candidates =
                    || answered.iter().map(|it| &it.candidate).filter(|it| chosen.contains(&it.id));
                let mut names: BTreeSet<GateName> =
                    candidates().flat_map(|it| it.gates.iter().cloned()).collect();
                create_gates(tx, &names).await?;
                names.extend(candidates().map(Candidate::hold));
                let mut gates = lock_gates(tx, &names).await?;
                let (now, fence_floor) = clock_and_fence_floor(tx).await?;
                keep_locks_awaiting_recovery(tx, &mut gates, now).await?;
                let rows = lock_or_skip_jobs(tx, chosen.iter().copied()).await?;
                let ids = answered.iter().map(|it| it.candidate.id);
                let passed_over =
                    ids.filter(|id| rows.binary_search_by_key(id, |row| row.id).is_err()).collect();
                let locked = still_due(tx, answered, rows, &claimer.node.host).await?;
                let running = count_running(tx, candidates()).await?;
                let turns = find_turns(tx, &locked, &gates, now, &claimer.node.host).await?;

                let facts = GateFacts { now, gates, running, turns, fence_floor };
                let mut check = GateCheck::new(facts, candidates(), claimer);
                let claimed = carry_out_decisions(tx, &mut check, &locked, claimer).await?;
                park_runners_up(tx, &check, runners_up).await?;

                // The clock is read again, so that no start is logged as earlier than its `started_at`.
                let now = if check.has_limits() { tx.clock().await? } else { now };
                save_checked_gates(tx, check.finish(now)).await?;
                Ok(GatedClaim { passed_over, ..claimed })
            })
            .await?;
        self.note_turns(answered, &claimed);
        Ok(claimed)
    }

    /// Moves this node's rounds on, past the jobs of fair types that it has started.
    pub(super) fn note_turns(&self, answered: &[AnsweredCandidate], claimed: &GatedClaim) {
        let (mut turns, started) =
            (self.db.turns(), HashSet::<JobId>::from_iter(claimed.jobs.iter().map(|job| job.id)));
        for candidate in answered.iter().map(|it| &it.candidate).filter(|it| it.job_type.policy.is_fair) {
            if started.contains(&candidate.id) {
                turns.note_start(&candidate.job_type.name, candidate.lane);
            } else if claimed.passed_over.contains(&candidate.id) {
                turns.pass_over(candidate.id);
            }
        }
    }
}

fn choose_candidates(tx: &Tx, answered: &[AnsweredCandidate]) -> HashSet<JobId> {
    let may_be_tried = may_be_tried(&tx.shared.set_aside, &tx.shared.held_gates);
    let candidates = answered.iter().map(|it| &it.candidate).filter(|it| may_be_tried(it));
    tx.choose(candidates.map(|candidate| candidate.id)).into_iter().collect()
}

/// A test that fails a candidate whose whole type is set aside, or that needs a held gate.
pub(super) fn may_be_tried(set_aside: &SetAside, held: &HeldGates) -> impl Fn(&Candidate) -> bool {
    let held = held.names();
    move |candidate| {
        !set_aside.has_whole_type(&candidate.job_type.name)
            && !candidate.gates.iter().chain([&candidate.hold()]).any(|gate| held.contains(gate))
    }
}

/// Keeps an expired lock held while its job is still marked as running. Otherwise another job could take the
/// lock before the Reaper requeues the lost one, which would then lose its turn.
async fn keep_locks_awaiting_recovery(tx: &Tx, gates: &mut Gates, now: Time) -> Result<()> {
    let expired = gates.values().filter(|gate| !gate.is_held(now)).filter_map(|gate| gate.token());
    let running: Vec<RunningToken> =
        tx.rows_among(in_stage(tx, Stage::Running), Column::Token, expired).await?;
    for gate in gates.values_mut() {
        if running.iter().any(|job| gate.token() == Some(job.token)) {
            gate.expires_at = now + WAIT_FOR_RECOVERY;
        }
    }
    Ok(())
}

/// Keeps the order of `answered`. A job that a replacement has given other keys since the plan is left out.
async fn still_due<'a>(
    tx: &Tx,
    answered: &'a [AnsweredCandidate],
    rows: Vec<JobRow>,
    host: &str,
) -> Result<Vec<LockedCandidate<'a>>> {
    let paused = paused_types(tx).await?;
    let mut rows: HashMap<JobId, JobRow> = rows
        .into_iter()
        .filter(|row| row.is_due() && !paused.contains(&*row.job_type))
        .map(|row| (row.id, row))
        .collect();
    let locked = answered.iter().filter_map(|AnsweredCandidate { candidate, grant }| {
        let row = rows.remove(&candidate.id)?;
        let has_same_gates = candidate.job_type.gates(host, row.gate_keys()) == candidate.gates;
        has_same_gates.then_some(LockedCandidate { candidate, grant, row })
    });
    Ok(locked.collect())
}

/// Counts the running jobs under each limit of the candidates' types that have a `max_running`.
async fn count_running(
    tx: &Tx,
    candidates: impl Iterator<Item = &Candidate>,
) -> Result<HashMap<GateName, usize>> {
    let (mut running, mut counted_types) = (HashMap::new(), HashSet::new());
    for Candidate { job_type, .. } in candidates {
        if job_type.policy.max_running.is_none() || !counted_types.insert(&job_type.name) {
            continue;
        }
        let by_key = in_stage(tx, Stage::Running)
            .filter(Column::JobType.eq(&job_type.name))
            .group_by(Column::LimitKey);
        for RunningCount { limit_key, count } in tx.rows(by_key).await? {
            *running.entry(job_type.limit_gate(limit_key)).or_default() += count as usize;
        }
    }
    Ok(running)
}

/// Finds whose turn it is at each free lock that a candidate wants and that other jobs may be waiting for.
async fn find_turns(
    tx: &Tx,
    locked: &[LockedCandidate<'_>],
    gates: &Gates,
    now: Time,
    host: &str,
) -> Result<HashMap<GateName, JobId>> {
    let mut turns = HashMap::new();
    let mut lock_keys = BTreeSet::new();
    for LockedCandidate { candidate, row, .. } in locked {
        let free =
            candidate.gates.iter().filter_map(|name| gates.get(name)).filter(|gate| !gate.is_held(now));
        for gate in free {
            match gate.name {
                GateName::Lock(_) => drop(lock_keys.insert(&gate.name)),
                GateName::Overlap(_) if candidate.job_type.waits_in_queue_at(&gate.name) => {}
                // With no job parked there, the plan has already put the type's jobs in order.
                GateName::Overlap(_) if gate.unpark_at.is_some() && !turns.contains_key(&gate.name) => {
                    if let Some(first) = turn_at_overlap_lock(tx, &gate.name, row, host).await? {
                        turns.insert(gate.name.clone(), first);
                    }
                }
                _ => {}
            }
        }
    }

    let lock_keys: Vec<&GateName> = lock_keys.into_iter().collect();
    let oldest = oldest_at_lock_keys(tx, &lock_keys).await?;
    let candidate_ids: HashSet<JobId> = locked.iter().map(|it| it.row.id).collect();
    let mut startable =
        StartableJobs::knowing(locked.iter().map(|it| it.candidate.job_type.name.clone()).collect());
    for lock in lock_keys {
        // The oldest job is nearly always a candidate, which can start. Only the other keys need a query each.
        let first = match oldest.get(lock).filter(|id| candidate_ids.contains(id)) {
            Some(id) => Some(*id),
            None => turn_at_lock_key(tx, lock, &mut startable).await?,
        };
        if let Some(first) = first {
            turns.insert(lock.clone(), first);
        }
    }
    Ok(turns)
}

async fn carry_out_decisions(
    tx: &Tx,
    check: &mut GateCheck<'_>,
    locked: &[LockedCandidate<'_>],
    claimer: Claimer<'_>,
) -> Result<GatedClaim> {
    let (mut starting, mut parking, mut ending, mut readmitting) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut claimed = GatedClaim::default();
    for LockedCandidate { candidate, grant, row } in locked {
        let job_type = &candidate.job_type;
        let job = JobFacts {
            attempts: row.attempts,
            fence: row.fence,
            start_by: row.start_by,
            has_lock_key: row.lock_key.is_some(),
            has_limit_key: row.limit_key.is_some(),
            is_ordered: row.is_ordered.is_some(),
            is_scheduled: row.is_scheduled(),
        };
        match check.decide(candidate, job, grant) {
            Decision::Start(fence) => starting.push((*candidate, fence)),
            Decision::Stay => drop(claimed.closed_types.insert(job_type.name.clone())),
            Decision::Park(gate) => parking.push(park(row, gate)),
            Decision::End(end) => ending.push(EndingJob::waiting(row, end, tx.now)),
            Decision::Readmit => readmitting.push((row, Default::default())),
        }
    }
    let parked = parking.len();
    move_jobs(tx, parking).await?;
    readmit(tx, readmitting).await?;
    end_jobs(tx, ending).await?;
    Ok(GatedClaim { jobs: start_gated(tx, &starting, claimer).await?, parked, ..claimed })
}

/// Parking needs no slot, so a backlog behind a closed gate is cleared out of the queue in large steps.
async fn park_runners_up(tx: &Tx, check: &GateCheck<'_>, runners_up: &[Candidate]) -> Result<()> {
    let mut closed_gates: HashMap<JobId, GateName> =
        runners_up.iter().filter_map(|job| Some((job.id, check.known_closed_gate(job)?))).collect();
    let rows = lock_or_skip_jobs(tx, closed_gates.keys().copied()).await?;
    let moves = rows
        .iter()
        .filter(|row| row.is_due())
        .filter_map(|row| Some(park(row, closed_gates.remove(&row.id)?)));
    move_jobs(tx, moves).await
}

fn park(row: &JobRow, gate: GateName) -> Move<'_> {
    Move::new(row.id, Placement { parked_at: Some(gate), ..row.placement() })
}

async fn save_checked_gates(tx: &Tx, mut checked: Vec<CheckedGate>) -> Result<()> {
    let mut startable = StartableJobs::default();
    for CheckedGate { gate, unpark: count } in &mut checked {
        if *count > 0 {
            unpark(tx, gate, *count, &mut startable).await?;
        }
    }
    save_and_announce_gates(tx, checked.iter().map(|checked| &checked.gate)).await
}
