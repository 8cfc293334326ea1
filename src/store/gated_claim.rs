//! Claims jobs through their locks and limits, and parks those that cannot pass.

use super::finish::Verdict;
use super::gates::{AFTER_UNPARKING, Gates, after_holder, is_held};
use super::rows::{Bulk, JobRow, Waiting, stage_of};
use super::session::{Row, Tx, row};
use super::sql::{list, sql};
use super::{Candidate, Claimer, Result, Store};
use crate::domain::attempt::Claimed;
use crate::domain::gate::{GateName, Grant, StartLog};
use crate::domain::ids::{Fence, JobId};
use crate::domain::job_type::{JobType, OnLocked};
use crate::domain::state::{Reason, Stage};
use crate::domain::time::Time;
use std::collections::{BTreeMap, HashMap};
use std::{sync::Arc, time::Duration};

/// Application code says nothing when it lets go of a Redis key, so it is polled.
const AFTER_REDIS_HOLDER: Duration = Duration::from_millis(200);
/// Another node has the Redis key but not the row: it is in the middle of a claim or a release.
const AFTER_RACE: Duration = Duration::from_millis(50);
/// Only a safety net: the end of an attempt wakes its limit at once.
const AFTER_FULL_LIMIT: Duration = Duration::from_secs(5);

pub struct Bid {
    pub candidate: Candidate,
    pub grant: Grant,
}

#[derive(Default)]
pub struct Passed {
    pub claimed: Vec<Claimed>,
    pub parked: usize,
}

struct Closed {
    gate: GateName,
    until: Time,
    /// Who holds it, if it is a lock that is really held.
    holder: Option<String>,
}

/// A limit, as counted under its row lock.
struct Usage {
    job_type: Arc<JobType>,
    running: usize,
    log: StartLog,
    /// Starts of this round that are not in the log yet.
    unlogged: usize,
    started: usize,
}

struct Round<'a> {
    tx: &'a Tx<'a>,
    claimer: Claimer<'a>,
    gates: Gates,
    limits: BTreeMap<GateName, Usage>,
    /// The first job in line for each lock, where one query has told.
    fronts: HashMap<GateName, JobId>,
    closed: HashMap<GateName, Time>,
    fence_floor: i64,
    /// Read after the gates were locked.
    now: Time,
}

impl Store {
    /// After an error, the claim must be refunded.
    pub async fn claim_gated(
        &self,
        bids: &[Bid],
        followers: &[Candidate],
        claimer: Claimer<'_>,
    ) -> Result<Passed> {
        self.write(async |tx| {
            let mut round = Round::begin(tx, bids, claimer).await?;
            let paused = tx.paused().await?;
            let rows = tx.lock_idle_jobs(bids.iter().map(|bid| bid.candidate.id), Bulk::Payload).await?;
            let rows: HashMap<JobId, JobRow> =
                rows.into_iter().filter(is_due).map(|row| (JobId(row.id), row)).collect();
            let (mut passed, mut changes, mut verdicts) = (Passed::default(), Vec::new(), Vec::new());
            for Bid { candidate, grant } in bids {
                let (id, job_type) = (candidate.id, &candidate.job_type);
                let Some(row) = rows.get(&id).filter(|_| !paused.contains(&job_type.name)) else { continue };
                if row.attempts == 0 && row.start_by.is_some_and(|start_by| start_by < round.now.0) {
                    verdicts.push(Verdict::too_late(row));
                } else if lacks_a_key(row, job_type) {
                    changes.push((id, tx.unadmitted(row)));
                } else if let Some(closed) = round.first_closed(candidate, row, grant).await? {
                    let discards =
                        job_type.on_locked == OnLocked::Discard && closed.gate.lock_key().is_some();
                    if let Some(holder) = closed.holder.as_ref().filter(|_| discards) {
                        let detail = format!("{} was held by {holder}", closed.gate);
                        verdicts.push(Verdict::new(row, Stage::Skipped, Some(Reason::Locked), detail));
                    } else {
                        changes.push((id, parked(row, &closed.gate, round.now)));
                        let until = round.closed.entry(closed.gate).or_insert(closed.until);
                        *until = closed.until.min(*until);
                        passed.parked += 1;
                    }
                } else if let Grant::Granted(fence) = grant {
                    let claimed = round.pass(candidate, row, *fence);
                    // `mark_running` adds the last one.
                    changes.extend(
                        (claimed.fence.0 > row.fence + 1).then(|| (id, row![fence: claimed.fence.0 - 1])),
                    );
                    passed.claimed.push(claimed);
                }
            }
            changes.extend(round.park_followers(followers).await?);
            tx.update_jobs(changes).await?;
            for alike in passed.claimed.chunk_by(|a, b| a.job_type.lease == b.job_type.lease) {
                tx.mark_running(&alike[0].job_type, alike.iter().map(|job| job.id).collect(), claimer)
                    .await?;
            }
            tx.end_pending(verdicts).await?;
            round.end().await?;
            Ok(passed)
        })
        .await
    }
}

fn is_due(row: &JobRow) -> bool {
    matches!(stage_of(row), Stage::Ready | Stage::Gated | Stage::Parked)
}

/// Whether the job was admitted before its type had a key.
fn lacks_a_key(row: &JobRow, job_type: &JobType) -> bool {
    (job_type.lock_key.is_some() && row.lock_key.is_none())
        || (job_type.limit_key.is_some() && row.limit_key.is_none())
}

fn parked(row: &JobRow, gate: &GateName, now: Time) -> Row {
    let waiting = Waiting { parked_at: Some(gate.clone()), ..Waiting::of(row) };
    waiting.columns(now.max(waiting.ready_at))
}

impl Usage {
    fn room(&mut self, now: Time) -> usize {
        let policy = &self.job_type.policy;
        let by_count =
            policy.max_running.map_or(usize::MAX, |most| (most as usize).saturating_sub(self.running));
        let by_rate = |limit| (self.log.room(limit, now) as usize).saturating_sub(self.unlogged);
        by_count.min(policy.rate_limit.map_or(usize::MAX, by_rate))
    }

    fn opens_at(&mut self, now: Time) -> Time {
        let spent = self.job_type.policy.rate_limit.filter(|limit| self.log.room(*limit, now) == 0);
        spent.and_then(|limit| self.log.opens_at(limit)).unwrap_or(now + AFTER_FULL_LIMIT)
    }
}

impl<'a> Round<'a> {
    async fn begin(tx: &'a Tx<'a>, bids: &[Bid], claimer: Claimer<'a>) -> Result<Self> {
        let mut gates = tx
            .create_and_lock_gates(bids.iter().flat_map(|bid| bid.candidate.gates.clone()).collect())
            .await?;
        let (now, fence_floor) = tx.fence_floor().await?;
        tx.await_recovery(&mut gates, now).await?;
        let mut limits = BTreeMap::<GateName, Usage>::new();
        let mut counts = HashMap::<&str, Vec<(Option<Vec<u8>>, i64)>>::new();
        for Candidate { job_type, gates: names, .. } in bids.iter().map(|bid| &bid.candidate) {
            let Some((name, gate)) = names
                .last()
                .filter(|it| !it.is_lock() && !limits.contains_key(*it))
                .and_then(|it| gates.get_key_value(it))
            else {
                continue;
            };
            if job_type.policy.max_running.is_some() && !counts.contains_key(&*job_type.name) {
                let query = "SELECT limit_key, COUNT(*) FROM @jobs[by_stage] WHERE stage = 5 AND type = ? GROUP BY limit_key";
                counts.insert(&job_type.name, tx.all(sql!(query, job_type.name.as_str())).await?);
            }
            let counted = counts.get(&*job_type.name).into_iter().flatten();
            let mine =
                counted.filter(|(key, _)| job_type.limit_key.is_none() || key.as_ref() == Some(&gate.name));
            let running = mine.map(|(_, count)| *count as usize).sum();
            let log = gate.starts.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default();
            limits.insert(
                name.clone(),
                Usage { job_type: job_type.clone(), running, log, unlogged: 0, started: 0 },
            );
        }
        let lines: Vec<&GateName> = gates.keys().filter(|name| name.lock_key().is_some()).collect();
        let mut fronts = HashMap::new();
        if !lines.is_empty() {
            let query =
                "SELECT line, id FROM @jobs[by_line] WHERE line IN ? ORDER BY line, ready_at, id LIMIT ?";
            let page: Vec<(Vec<u8>, i64)> =
                tx.all(sql!(query, list(lines.iter().copied()), 4 * lines.len())).await?;
            fronts.extend(page.iter().rev().map(|(line, id)| (GateName::from_bytes(line), JobId(*id))));
        }
        Ok(Self { tx, claimer, gates, limits, fronts, closed: HashMap::new(), fence_floor, now })
    }

    async fn first_closed(
        &mut self,
        candidate: &Candidate,
        row: &JobRow,
        grant: &Grant,
    ) -> Result<Option<Closed>> {
        let now = self.now;
        for (name, gate) in candidate.gates.iter().filter_map(|name| self.gates.get_key_value(name)) {
            let (until, holder) = match (self.limits.get_mut(name), grant) {
                (Some(usage), _) => match usage.room(now) {
                    0 => (usage.opens_at(now), None),
                    _ => continue,
                },
                _ if is_held(gate, now) => (after_holder(gate, now), gate.holder.clone()),
                (_, Grant::Busy { gate, holder }) if gate == name => {
                    (now + if holder.is_some() { AFTER_REDIS_HOLDER } else { AFTER_RACE }, holder.clone())
                }
                _ if name.lock_key().is_none() => {
                    if gate.wake_at.is_none()
                        || !self.tx.is_outranked(row, name, &self.claimer.node.host).await?
                    {
                        continue;
                    }
                    (now + AFTER_RACE, None)
                }
                _ if self.fronts.get(name) == Some(&candidate.id) => continue,
                _ => match self.tx.first_in_line(name, &candidate.job_type.name).await? {
                    Some(first) if first != candidate.id => (now + AFTER_RACE, None),
                    _ => continue,
                },
            };
            return Ok(Some(Closed { gate: name.clone(), until, holder }));
        }
        Ok(None)
    }

    fn pass(&mut self, candidate: &Candidate, row: &JobRow, granted: Fence) -> Claimed {
        let Candidate { id, job_type, gates: names, .. } = candidate;
        let token = self.claimer.claim.token(*id);
        let locks = names.iter().filter(|name| name.is_lock()).filter_map(|name| self.gates.get(name));
        let of_locks =
            locks.map(|gate| granted.after(Fence(gate.fence.max(self.fence_floor)), self.now)).max();
        let fence = of_locks.unwrap_or_default().max(Fence(row.fence + 1));
        for name in names {
            let Some(gate) = self.gates.get_mut(name) else { continue };
            if let Some(usage) = self.limits.get_mut(name) {
                usage.running += 1;
                usage.started += 1;
                usage.unlogged += 1;
                gate.expires_at = gate.expires_at.max(self.now.0);
            } else {
                (gate.token, gate.node_id, gate.fence) =
                    (Some(token.0), Some(self.claimer.node.id.0), fence.0);
                gate.holder = Some(format!("job {id} ({}) on {}", job_type.name, self.claimer.node.name));
                gate.expires_at = job_type.lease.expiry(self.now).0;
            }
        }
        Claimed {
            id: *id,
            job_type: job_type.clone(),
            token,
            attempt: row.attempts + 1,
            fence,
            payload: row.payload.as_ref().map_or("null", |text| &text.0).to_owned(),
            idempotency_key: row.idempotency_key.as_ref().map(|key| key.0.clone()).unwrap_or_default(),
            tick: row.tick.map(Time),
            gates: names.clone(),
        }
    }

    /// Parking needs no slot, so a backlog behind a closed gate is cleared in large steps.
    async fn park_followers(&self, followers: &[Candidate]) -> Result<Vec<(JobId, Row)>> {
        let waiting = followers.iter().filter(|follower| follower.job_type.on_locked == OnLocked::Wait);
        let stops: HashMap<JobId, &GateName> = waiting
            .filter_map(|it| Some((it.id, it.gates.iter().find(|gate| self.closed.contains_key(gate))?)))
            .collect();
        let rows = self.tx.lock_idle_jobs(stops.keys().copied(), Bulk::Neither).await?;
        let due = rows.iter().filter(|row| is_due(row));
        Ok(due
            .filter_map(|row| Some((JobId(row.id), parked(row, stops.get(&JobId(row.id))?, self.now))))
            .collect())
    }

    async fn end(mut self) -> Result<()> {
        // Read again, so that no start is logged as earlier than its `started_at`.
        let now = if self.limits.is_empty() { self.now } else { self.tx.clock().await? };
        for (name, gate) in &mut self.gates {
            let mut usage = self.limits.get_mut(name);
            if let Some(usage) = &mut usage
                && let Some(limit) = usage.job_type.policy.rate_limit
            {
                for _ in 0..std::mem::take(&mut usage.unlogged) {
                    gate.expires_at = usage.log.record(limit, now).0;
                }
                gate.starts = Some(serde_json::to_string(&usage.log)?);
            }
            match (usage, self.closed.get(name)) {
                // There may be room again by now, and then no timer would send the next job.
                (Some(usage), Some(_)) => {
                    gate.wake_at = Some(if usage.room(now) == 0 { usage.opens_at(now) } else { now }.0);
                }
                (_, Some(until)) => gate.wake_at = Some(until.0),
                _ if gate.wake_at.is_none() => {}
                // Doubling fills a wide limit in a few rounds, and never sends far more jobs than there are slots.
                (Some(usage), _) => match usage.room(now).min(2 * usage.started + 1) {
                    0 => gate.wake_at = Some(usage.opens_at(now).0),
                    room => self.tx.unpark(name, gate, room).await?,
                },
                _ if is_held(gate, now) => gate.wake_at = Some(after_holder(gate, now).0),
                _ => gate.wake_at = gate.wake_at.min(Some((now + AFTER_UNPARKING).0)),
            }
        }
        self.tx.save_gates(self.gates).await
    }
}
