//! Renews leases, saves what running attempts print, and holds locks that belong to no job.

use super::gates::{after_holder, is_held};
use super::session::Session;
use super::sql::{Sql, list, sql};
use super::{Result, Store};
use crate::domain::gate::GateName;
use crate::domain::ids::{Fence, JobId, NodeId, Token};
use crate::domain::lease::{Holding, Lease};
use crate::domain::output::Output;
use crate::domain::time::{Time, millis};
use std::{collections::HashSet, time::Duration};

#[derive(Clone, Debug)]
pub struct LockRequest {
    pub lock: GateName,
    pub token: Token,
    pub node: NodeId,
    pub holder: String,
    pub lease: Lease,
}

impl LockRequest {
    pub fn holding(&self) -> Holding {
        Holding { token: self.token, job: None, locks: vec![self.lock.clone()], lease: self.lease }
    }
}

/// The end of a lease that starts now, rounded up to the whole seconds of the `locked_until` column.
pub(super) fn locked_until(lease: Lease) -> Sql {
    let span = lease.expiry(Time(999)).0;
    sql!("CAST(($now + ? - ($now + ?) % 1000) / 1000 AS $integer)", span, span)
}

impl Store {
    /// Returns the tokens that no longer hold all they did.
    pub async fn renew(&self, holdings: &[Holding]) -> Result<HashSet<Token>> {
        let mut holdings: Vec<&Holding> = holdings.iter().collect();
        holdings.sort_by_key(|holding| (holding.lease, holding.job));
        self.touch(async |db| {
            let mut lost = HashSet::new();
            for alike in holdings.chunk_by(|a, b| a.lease == b.lease).flat_map(|alike| alike.chunks(2048)) {
                lost.extend(db.renew_jobs(alike).await?);
                lost.extend(db.renew_locks(alike).await?);
            }
            Ok(lost)
        })
        .await
    }

    /// Takes a free lock, or says who holds it. Asking again with the same token is safe.
    pub async fn take_lock(&self, request: &LockRequest, granted: Fence) -> Result<Result<Fence, String>> {
        self.write(async |tx| {
            let mut gates = tx.create_and_lock_gates([request.lock.clone()].into()).await?;
            let (now, floor) = tx.fence_floor().await?;
            let mut fence = granted;
            for gate in gates.values_mut() {
                if is_held(gate, now) && gate.token != Some(request.token.0) {
                    return Ok(Err(gate.holder.clone().unwrap_or_default()));
                }
                fence = granted.after(Fence(gate.fence.max(floor)), now);
                (gate.token, gate.node_id, gate.fence) =
                    (Some(request.token.0), Some(request.node.0), fence.0);
                (gate.holder, gate.expires_at) = (Some(request.holder.clone()), request.lease.expiry(now).0);
            }
            tx.save_gates(gates).await?;
            Ok(Ok(fence))
        })
        .await
    }

    pub async fn holder_of(&self, lock: &GateName) -> Result<Option<String>> {
        let query =
            "SELECT holder FROM @cron_locks WHERE name = ? AND token IS NOT NULL AND expires_at > $now";
        Ok(self.read(async |db| db.all(sql!(query, lock)).await).await?.pop())
    }

    /// Frees the locks of `holding` after `linger`, even if their holder is gone by then.
    pub async fn release_locks(&self, holding: &Holding, linger: Duration) -> Result<()> {
        self.write(async |tx| {
            if linger.is_zero() {
                return tx.release([holding.token.0].into(), Vec::new()).await;
            }
            let mut gates = tx.lock_gates(holding.locks.iter().cloned().collect()).await?;
            gates.retain(|_, gate| gate.token == Some(holding.token.0));
            for gate in gates.values_mut() {
                (gate.node_id, gate.expires_at) = (None, tx.now.0 + millis(linger));
                gate.wake_at = gate.wake_at.and(Some(after_holder(gate, tx.now).0));
            }
            tx.save_gates(gates).await
        })
        .await
    }

    pub async fn save_output(&self, id: JobId, token: Token, output: &Output) -> Result<()> {
        let query = "UPDATE @jobs[id] SET output = ?, output_bytes = ? WHERE id = ? AND token = ?";
        self.touch(async |db| {
            db.run(sql!(query, output.kept(), output.total() as i64, id, token)).await.map(drop)
        })
        .await
    }

    /// The tokens of those of these running jobs that an operator has cancelled.
    pub async fn cancelled(&self, ids: &[JobId]) -> Result<Vec<Token>> {
        let query =
            "SELECT token FROM @jobs[id] WHERE id IN ? AND cancel_requested = 1 AND token IS NOT NULL";
        let tokens = self.read(async |db| {
            db.in_chunks(ids.iter().copied(), async |ids| db.all(sql!(query, ids)).await).await
        });
        Ok(tokens.await?.into_iter().map(Token).collect())
    }
}

impl Session<'_> {
    /// The clock, and the highest fence of any lock whose row was pruned.
    pub(super) async fn fence_floor(&self) -> Result<(Time, i64)> {
        self.meta("fence_floor").await
    }

    async fn renew_jobs(&self, holdings: &[&Holding]) -> Result<Vec<Token>> {
        let held: Vec<(JobId, Token)> = holdings.iter().filter_map(|it| Some((it.job?, it.token))).collect();
        let ours = || {
            sql!("id IN ? AND token IN ?", list(held.iter().map(|it| it.0)), list(held.iter().map(|it| it.1)))
        };
        let renew = || {
            let until = locked_until(holdings[0].lease);
            sql!("UPDATE @jobs[id] SET locked_until = $greatest(locked_until, ?) WHERE ?", until, ours())
        };
        if held.is_empty() || self.run(renew()).await? == held.len() {
            return Ok(Vec::new());
        }
        let kept: Vec<i64> = self.all(sql!("SELECT token FROM @jobs[id] WHERE ?", ours())).await?;
        Ok(held.iter().map(|(_, token)| *token).filter(|token| !kept.contains(&token.0)).collect())
    }

    async fn renew_locks(&self, holdings: &[&Holding]) -> Result<Vec<Token>> {
        let held: Vec<(&GateName, Token)> =
            holdings.iter().flat_map(|it| it.locks.iter().map(|lock| (lock, it.token))).collect();
        // `+ 0` makes it go by name, the order in which every other transaction locks these rows.
        let ours = || {
            sql!(
                "name IN ? AND token + 0 IN ?",
                list(held.iter().map(|it| it.0)),
                list(held.iter().map(|it| it.1))
            )
        };
        let renew = || {
            let span = holdings[0].lease.expiry(Time(0));
            sql!(
                "UPDATE @cron_locks[name] SET expires_at = $greatest(expires_at, $now + ?) WHERE ?",
                span,
                ours()
            )
        };
        if held.is_empty() || self.run(renew()).await? == held.len() {
            return Ok(Vec::new());
        }
        let kept: Vec<(Vec<u8>, i64)> =
            self.all(sql!("SELECT name, token FROM @cron_locks[name] WHERE ?", ours())).await?;
        let is_kept = |lock: &GateName, token: Token| kept.contains(&(lock.as_str().into(), token.0));
        Ok(held.iter().filter(|(lock, token)| !is_kept(lock, *token)).map(|(_, token)| *token).collect())
    }
}
