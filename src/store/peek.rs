//! Shares a node's free slots among the best jobs of several types, without locking or claiming any.

use super::sql::{Sql, sql};
use super::{Result, Store, claim::Want};
use crate::domain::frontier::{Head, Rank};
use crate::domain::{gate::GateName, ids::JobId, job_type::JobType, time::Time};
use std::sync::Arc;

/// A job that must pass its gates before it is claimed.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub id: JobId,
    pub job_type: Arc<JobType>,
    pub ready_at: Time,
    /// Locks first, then the limit.
    pub gates: Vec<GateName>,
}

#[derive(Default)]
pub struct Plan {
    pub wants: Vec<Want>,
    pub candidates: Vec<Candidate>,
    /// Jobs behind the candidates, to be parked along with them.
    pub followers: Vec<Candidate>,
    /// Where each type continues after its share.
    pub rest: Vec<Head>,
}

type Peeked = (i64, i64, i64, i64, Option<Vec<u8>>, Option<Vec<u8>>);

impl Store {
    /// Plans `slots` starts from `heads`, and looks at `lookahead` more jobs of each gated type.
    pub async fn plan(
        &self,
        heads: &[(Head, Arc<JobType>)],
        slots: usize,
        lookahead: usize,
        host: &str,
    ) -> Result<Plan> {
        if let [(head, job_type)] = heads
            && !head.is_gated(job_type)
        {
            let want = Want { job_type: job_type.clone(), from: head.rank, count: slots, is_all: false };
            return Ok(Plan { wants: vec![want], ..Plan::default() });
        }
        if heads.is_empty() {
            return Ok(Plan::default());
        }
        let mut peeked: Vec<Peeked> = self
            .read(async |db| {
                let parts = heads.iter().enumerate().map(|(at, (head, job_type))| {
                    let query = format!(
                        "SELECT * FROM (SELECT place, id, CAST({at} AS $integer) AS head, ready_at, lock_key, limit_key
                         FROM @jobs[by_stage] WHERE stage = ? AND type = ? AND ? AND (host IS NULL OR host = ?)
                         ORDER BY place, id LIMIT ?) AS part{at}"
                    );
                    let limit = slots + 1 + if head.is_gated(job_type) { lookahead } else { 0 };
                    // Jobs that run one at a time keep their order even if this node missed a wake.
                    let from = if job_type.policy.one_at_a_time { Rank::at(i64::MIN) } else { head.rank };
                    sql!(query, head.stage, head.job_type.as_str(), db.dialect.starting_at(from), host, limit)
                });
                db.all(Sql::join(parts, " UNION ALL ")).await
            })
            .await?;
        peeked.sort_unstable();
        let mut plan = Plan::default();
        let mut shares = vec![(0, None); heads.len()];
        for (position, (place, id, at, ready_at, lock, limit)) in peeked.into_iter().enumerate() {
            let ((head, job_type), (count, next)) = (&heads[at as usize], &mut shares[at as usize]);
            if position < slots {
                *count += 1;
            } else {
                next.get_or_insert(Rank { place, id: JobId(id) });
            }
            if head.is_gated(job_type) {
                let [lock, limit] = [lock, limit].map(|name| name.as_deref().map(GateName::from_bytes));
                let gates = job_type.gates(host, lock, limit);
                let candidate =
                    Candidate { id: JobId(id), job_type: job_type.clone(), ready_at: Time(ready_at), gates };
                if position < slots { &mut plan.candidates } else { &mut plan.followers }.push(candidate);
            }
        }
        for ((head, job_type), (count, next)) in heads.iter().zip(shares) {
            if count > 0 && !head.is_gated(job_type) {
                plan.wants.push(Want {
                    job_type: job_type.clone(),
                    from: head.rank,
                    count,
                    is_all: next.is_none(),
                });
            } else {
                plan.rest.extend(next.map(|rank| Head { rank, ..head.clone() }));
            }
        }
        // The order of the line for a lock, so that the job whose turn it is asks first.
        let has_line = |candidate: &Candidate| candidate.gates.iter().any(|gate| gate.lock_key().is_some());
        plan.candidates
            .sort_by_key(|candidate| has_line(candidate).then_some((candidate.ready_at, candidate.id)));
        Ok(plan)
    }
}
