//! The rows of `cron_locks`, and the jobs parked at them.
//!
//! Parking and unparking happen under the gate's row lock, so a release cannot miss a job. While any job is
//! parked, `wake_at` is set, so that it is looked at again even if no release ever comes.

use super::lines::DORMANT_FOR;
use super::rows::{Bulk, JobRow, Waiting, stage_of};
use super::session::{Tx, row};
use super::sql::{Param, sql};
use super::{Result, Store};
use crate::domain::frontier::Rank;
use crate::domain::gate::GateName;
use crate::domain::{ids::JobId, state::Stage, time::Time};
use entity::cron_locks;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

/// More jobs than this for one gate in one batch are parked at once, without each being tried.
const CROWD: usize = 16;
/// How long an unparked job has to come to its gate before the next is sent.
pub const AFTER_UNPARKING: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

pub type Gates = BTreeMap<GateName, cron_locks::Model>;

pub fn is_held(gate: &cron_locks::Model, now: Time) -> bool {
    gate.token.is_some() && gate.expires_at > now.0
}

/// When to look again at the jobs behind a held lock, in case its holder dies.
pub fn after_holder(gate: &cron_locks::Model, now: Time) -> Time {
    Time(gate.expires_at).min(now + LONGEST_SLEEP)
}

impl Store {
    /// Sends the next job to each gate whose `wake_at` has come. Returns the next such time.
    pub async fn wake_gates(&self) -> Result<Option<Time>> {
        self.write(async |tx| {
            let query = "SELECT name FROM @cron_locks[by_wake] WHERE wake_at <= ? ORDER BY wake_at LIMIT 128";
            let names: Vec<Vec<u8>> = tx.all(sql!(query, tx.now)).await?;
            let mut gates =
                tx.lock_gates(names.iter().map(|name| GateName::from_bytes(name)).collect()).await?;
            gates.retain(|_, gate| gate.wake_at.is_some_and(|at| at <= tx.now.0));
            for (name, gate) in &mut gates {
                if is_held(gate, tx.now) {
                    gate.wake_at = Some(after_holder(gate, tx.now).0);
                } else {
                    tx.unpark(name, gate, 1).await?;
                }
            }
            tx.save_gates(gates).await?;
            let next: Option<i64> =
                tx.one(sql!("SELECT MIN(wake_at) FROM @cron_locks WHERE wake_at IS NOT NULL")).await?;
            Ok(next.map(Time))
        })
        .await
    }
}

impl Tx<'_> {
    /// Locks the gates that exist, in the order of their names.
    pub(super) async fn lock_gates(&self, names: BTreeSet<GateName>) -> Result<Gates> {
        let query = "SELECT * FROM @cron_locks[name] WHERE name IN ? ORDER BY name $lock";
        let rows: Vec<cron_locks::Model> =
            self.in_chunks(&names, async |names| self.models(sql!(query, names)).await).await?;
        Ok(rows.into_iter().map(|row| (GateName::from_bytes(&row.name), row)).collect())
    }

    pub(super) async fn create_and_lock_gates(&self, names: BTreeSet<GateName>) -> Result<Gates> {
        let rows = names.iter().map(|name| row![name: name]).collect();
        self.insert("cron_locks", rows, self.dialect.or_lock_existing()).await?;
        self.lock_gates(names).await
    }

    pub(super) async fn save_gates(&self, gates: Gates) -> Result<()> {
        let rows = gates.into_values().map(|gate| {
            gate.wake_at.into_iter().for_each(|at| self.offer("", Stage::Parked, Rank::at(at)));
            let values = row![
                token: gate.token, node_id: gate.node_id, holder: gate.holder, expires_at: gate.expires_at,
                fence: gate.fence, wake_at: gate.wake_at, starts: gate.starts,
            ];
            (Param::from(gate.name), values)
        });
        self.update("cron_locks", "name", rows.collect()).await
    }

    /// Keeps `parked_at` only for the jobs that are due and in a crowd.
    pub(super) fn park_crowds(&self, places: &mut [Waiting<'_>]) {
        let mut sizes = HashMap::<&GateName, usize>::new();
        for gate in places
            .iter()
            .filter(|place| place.ready_at <= self.now)
            .filter_map(|place| place.parked_at.as_ref())
        {
            *sizes.entry(gate).or_default() += 1;
        }
        let crowded: BTreeSet<GateName> =
            sizes.into_iter().filter(|it| it.1 > CROWD).map(|it| it.0.clone()).collect();
        for place in places {
            place.parked_at.take_if(|gate| !crowded.contains(gate));
        }
        self.crowded.borrow_mut().extend(crowded);
    }

    /// The last step before the commit, since a long enqueue must not keep a holder from renewing its row.
    pub(super) async fn wake_crowded_gates(&self) -> Result<()> {
        let mut gates = self.create_and_lock_gates(self.crowded.take()).await?;
        gates.values_mut().for_each(|gate| gate.wake_at = Some(self.now.0));
        self.save_gates(gates).await
    }

    /// Frees the locks and limits of attempts that have ended, and sends the next jobs to them.
    pub(super) async fn leave_gates(&self, rows: &[JobRow]) -> Result<()> {
        let limit_of = |row: &JobRow| {
            row.limit_key
                .as_deref()
                .map_or_else(|| GateName::limit(&row.job_type.0, None), GateName::from_bytes)
        };
        self.release(rows.iter().filter_map(|row| row.token).collect(), rows.iter().map(limit_of).collect())
            .await
    }

    pub(super) async fn release(&self, tokens: HashSet<i64>, limits: Vec<GateName>) -> Result<()> {
        let query = "SELECT name FROM @cron_locks[by_token] WHERE token IN ?";
        let locks: Vec<Vec<u8>> =
            self.in_chunks(tokens.iter().copied(), async |it| self.all(sql!(query, it)).await).await?;
        let names = locks.iter().map(|name| GateName::from_bytes(name)).chain(limits.iter().cloned());
        let mut gates = self.lock_gates(names.collect()).await?;
        gates.retain(|name, gate| match name.is_lock() {
            true => gate.token.is_some_and(|token| tokens.contains(&token)),
            false => gate.wake_at.is_some(),
        });
        for (name, gate) in &mut gates {
            let mut room = limits.iter().filter(|limit| *limit == name).count();
            if name.is_lock() {
                (gate.token, gate.node_id, gate.holder, gate.expires_at, room) =
                    (None, None, None, self.now.0, 1);
            }
            if gate.wake_at.is_some() {
                self.unpark(name, gate, room).await?;
            }
        }
        self.save_gates(gates).await
    }

    /// Puts up to `count` of the jobs parked at a gate back in the queue.
    pub(super) async fn unpark(
        &self,
        name: &GateName,
        gate: &mut cron_locks::Model,
        count: usize,
    ) -> Result<()> {
        let query = "SELECT id FROM @jobs[by_gate] WHERE gate = ? ORDER BY place, id LIMIT ?";
        let mut ids = self.ids(sql!(query, name, count)).await?;
        gate.wake_at = (!ids.is_empty()).then_some((self.now + AFTER_UNPARKING).0);
        if name.lock_key().is_some() && !ids.is_empty() {
            ids = self.first_in_line(name, "").await?.into_iter().collect();
            if ids.is_empty() {
                gate.wake_at = Some((self.now + DORMANT_FOR).0);
            }
        }
        let mut rows = self.lock_idle_jobs(ids, Bulk::Neither).await?;
        rows.retain(|row| stage_of(row) == Stage::Parked && row.gate.as_ref() == Some(&gate.name));
        self.requeue(&rows).await
    }

    pub(super) async fn requeue(&self, rows: &[JobRow]) -> Result<()> {
        let moves = rows.iter().map(|row| (JobId(row.id), self.queued(JobId(row.id), &Waiting::of(row))));
        self.update_jobs(moves.collect()).await
    }
}
