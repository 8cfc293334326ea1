//! PostgreSQL's shortcut past the gates, for the usual job: one that has no limit and at most one lock, which is free.
//!
//! One statement takes the lock and starts the job, and the statement that saves its success frees the lock. A job
//! about which there is any doubt is left as it is, for [`super::claim`] to decide.

use super::claim::{AnsweredCandidate, GatedClaim, may_be_tried};
use super::holds::none_is_on_hold;
use super::lock_order::oldest_at;
use crate::domain::cluster::Claimer;
use crate::domain::gate::state::{LONGEST_WAIT, WAIT_AFTER_UNPARKING};
use crate::domain::gate::{check::Candidate, grant::RedisGrant, name::GateName};
use crate::domain::time::millis;
use crate::domain::{ids::JobId, job::attempt::ClaimedJob};
use crate::store::cluster::types::none_is_paused;
use crate::store::db::dialect::{Dialect, literal, unindexed};
use crate::store::db::one_statement::{array_from, array_of, is_in_time, look_up, part, waits_briefly};
use crate::store::db::session::{Session, subquery};
use crate::store::db::{error::Result, meta::meta_row};
use crate::store::jobs::rows::DUE_STAGES;
use crate::store::jobs::start::{StartedRow, claimed_in_order, returning_started, start_candidates};
use crate::store::parts::DispatcherStore;
use entity::cron_locks::{self, Column as Lock, Entity as Locks};
use entity::jobs::{Column, Entity as Jobs};
use entity::meta::{self, MetaKey};
use sea_orm::sea_query::extension::postgres::PgFunc;
use sea_orm::sea_query::{
    Expr, ExprTrait, Func, InsertStatement, OnConflict, Order, Query, SelectStatement, WithClause, WithQuery,
};
use sea_orm::{
    ActiveValue::Set, ColumnTrait, DbErr, QueryFilter, QuerySelect, QueryTrait, Select, UpdateMany, Value,
};
use std::collections::{BTreeMap, BTreeSet, HashSet};

impl DispatcherStore {
    /// The candidates that may take the shortcut, in groups that one statement can start.
    pub fn direct_groups(&self, candidates: &[Candidate]) -> Vec<HashSet<JobId>> {
        if self.db.dialect() != Dialect::Postgres {
            return Vec::new();
        }
        let (set_aside, may_be_tried) =
            (self.db.set_aside().ids(), may_be_tried(self.db.set_aside(), self.db.held_gates()));
        let (mut groups, mut wanted_gates) = (BTreeMap::<_, HashSet<_>>::new(), HashSet::new());
        for candidate in candidates {
            let (Candidate { id, job_type, gates, .. }, wanted_before) = (candidate, wanted_gates.len());
            wanted_gates.extend(gates);
            let is_first_at_its_gates = wanted_gates.len() == wanted_before + gates.len();
            if is_first_at_its_gates
                && candidate.may_start_directly()
                && may_be_tried(candidate)
                && set_aside.binary_search(id).is_err()
            {
                let kind_of_lock = gates.first().map(GateName::is_lock_key);
                let group = (kind_of_lock, job_type.lease, job_type.policy.follows_up_success());
                groups.entry(group).or_default().insert(*id);
            }
        }
        groups.into_values().collect()
    }

    /// Starts those of one of the [`Self::direct_groups`] that need no decision. After an error the claim may have
    /// committed all the same, so it must be passed to `release_unstarted`.
    pub async fn start_directly(
        &self,
        group: &[AnsweredCandidate],
        claimer: Claimer<'_>,
    ) -> Result<GatedClaim> {
        let granted = group.iter().filter(|it| it.grant == RedisGrant::Granted(None));
        let alike: Vec<&Candidate> = granted.map(|it| &it.candidate).collect();
        if alike.is_empty() {
            return Ok(GatedClaim::default());
        }
        let start = async |db: &Session| db.fetch::<StartedRow>(&start_statement(db, &alike, claimer)?).await;
        let rows = match self.db.write_once(start).await {
            Err(error) if error.is_lock_wait() => {
                self.db.held_gates().add(&alike.iter().flat_map(|it| it.gates.clone()).collect());
                Vec::new()
            }
            Err(error) if error.is_rolled_back() => Vec::new(),
            rows => rows?,
        };
        let claimed =
            GatedClaim { jobs: claimed_in_order(rows, alike.into_iter(), claimer), ..GatedClaim::default() };
        self.note_turns(group, &claimed);
        Ok(claimed)
    }
}

/// ```sql
/// WITH due AS (SELECT … FROM jobs … FOR UPDATE SKIP LOCKED), taken AS (INSERT INTO cron_locks … RETURNING …)
/// UPDATE jobs … WHERE id = ANY(the jobs in taken) RETURNING …
/// ```
fn start_statement(db: &Session, alike: &[&Candidate], claimer: Claimer) -> Result<WithQuery> {
    let ids: Vec<Value> = alike.iter().map(|candidate| candidate.id.into()).collect();
    let by_job = |value: &dyn Fn(&Candidate) -> Value| {
        db.dialect.value_by_key(Column::Id, &ids, alike.iter().map(|it| value(it)).collect())
    };
    let mut with = WithClause::new();
    let (started, fence) = match alike[0].gates.first() {
        None => {
            with.cte(part("due", still_due(db, alike).filter(Column::LockKey.is_null()).into_query()));
            (array_from("due", Expr::col("id")), Column::Fence.into_expr().add(literal(1)))
        }
        Some(example) => {
            let lock = by_job(&|candidate| (&candidate.gates[0]).into());
            let is_its_turn = match example.is_lock_key() {
                true => Column::LockKey.into_expr().eq(lock.clone()).and(is_oldest_at_its_lock_key(db)),
                false => Column::LockKey.is_null(),
            };
            let due = still_due(db, alike)
                .filter(is_its_turn)
                .column_as(lock, "lock")
                .column_as(Column::Fence, "job_fence")
                .column_as(by_job(&|candidate| candidate.as_holder(claimer.node).into()), "holder");
            with.cte(part("due", due.into_query()));
            with.cte(part("taken", take_locks(db, alike[0], claimer)?));
            let jobs = array_from("taken", Expr::col("token").sub(claimer.claim));
            (jobs.clone(), look_up(Column::Id.into_expr(), jobs, array_from("taken", Expr::col("fence"))))
        }
    };
    let start = start_candidates(db, alike, alike[0].job_type.policy.follows_up_success(), claimer)
        .col_expr(Column::Fence, fence)
        .filter(Column::Id.into_expr().eq(PgFunc::any(started)));
    Ok(with.query(returning_started(start)))
}

/// Locks the candidates that are due and not late. If any of their types is paused or on hold, it finds none.
fn still_due(db: &Session, alike: &[&Candidate]) -> Select<Jobs> {
    let types: BTreeSet<&str> = alike.iter().map(|candidate| &*candidate.job_type.name).collect();
    let is_not_late = Column::StartBy.is_null().or(unindexed(Column::StartBy).gte(db.dialect.now()));
    let due = db
        .select(Jobs)
        .column(Column::Id)
        .filter(db.is_among(Column::Id, alike.iter().map(|candidate| candidate.id)))
        .filter(unindexed(Column::Stage).is_in(DUE_STAGES.map(literal)))
        .filter(is_not_late)
        .filter(none_is_paused(db, types.iter().copied()))
        .filter(none_is_on_hold(db, types.iter().copied()))
        .filter(waits_briefly().and(is_in_time()));
    db.dialect.lock_or_skip(due)
}

fn is_oldest_at_its_lock_key(db: &Session) -> Expr {
    unindexed(Column::Id).eq(oldest_at(db, Column::LockKey.into_expr()))
}

/// Gives each job of the part `due` its lock, if that is free. It writes what [`GateCheck`](crate::domain::gate::check::GateCheck)
/// would decide.
fn take_locks(db: &Session, example: &Candidate, claimer: Claimer) -> Result<InsertStatement> {
    let (now, stored_lease) = (db.dialect.now(), millis(example.job_type.lease.stored_length()));
    // At a lock key, the job's turn is checked already. At an overlap lock, a parked job may come first.
    let is_free = match example.gates[0].is_lock_key() {
        true => Lock::Token.is_null(),
        false => Lock::Token.is_null().and(Lock::UnparkAt.is_null()),
    };
    // The row is read in the snapshot that judged the turn. A holder that has ended since may be back in the queue, ahead.
    let stored = |value: Expr| {
        subquery(db.select(Locks).filter(Lock::Name.into_expr().eq(Expr::col("lock"))).expr(value))
    };
    let floor = subquery(meta_row(db, MetaKey::FenceFloor).column(meta::Column::Number));
    let last_fence = Func::greatest([Expr::col("job_fence"), stored(Lock::Fence.into_expr()), floor]);
    let new_rows = Query::select()
        .expr(Expr::col("lock"))
        .expr(Expr::col("id").add(claimer.claim))
        .expr(claimer.node.id)
        .expr(Expr::col("holder"))
        .expr(now.clone().add(stored_lease))
        .expr(Func::greatest([last_fence.add(literal(1)), now.clone().mul(literal(1000))]))
        .from("due")
        .and_where(Func::coalesce([stored(is_free.clone()), literal(true)]).into())
        .order_by("lock", Order::Asc)
        .take();
    let next_look = now.add(Ord::min(stored_lease, millis(LONGEST_WAIT)));
    let mut take_existing = OnConflict::column(Lock::Name);
    take_existing
        .update_columns([Lock::Token, Lock::NodeId, Lock::Holder, Lock::ExpiresAt])
        .value(Lock::Fence, Expr::cust("GREATEST(excluded.fence, cron_locks.fence + 1)"))
        .value(Lock::UnparkAt, if_awaited(next_look))
        .action_and_where(is_free);
    let mut insert = Query::insert();
    insert
        .into_table(db.aliased(Locks))
        .columns([Lock::Name, Lock::Token, Lock::NodeId, Lock::Holder, Lock::ExpiresAt, Lock::Fence])
        .select_from(new_rows)
        .map_err(|unlike| DbErr::Custom(unlike.to_string()))?
        .on_conflict(take_existing)
        .returning(Query::returning().columns([Lock::Token, Lock::Fence]));
    Ok(insert)
}

/// Frees the locks of those `jobs` whose ids `saved` gives. Jobs that are parked there stay so: the caller starts or
/// unparks the next, and if it dies first, the lock soon comes due for any node.
pub fn free_locks(db: &Session, jobs: &[&ClaimedJob], saved: SelectStatement) -> UpdateMany<Locks> {
    let free = cron_locks::ActiveModel {
        token: Set(None),
        node_id: Set(None),
        holder: Set(None),
        ..Default::default()
    };
    let (tokens, ids): (Vec<Value>, Vec<Value>) =
        jobs.iter().map(|job| (job.token.into(), job.id.into())).unzip();
    db.update(Locks)
        .set(free)
        .col_expr(Lock::ExpiresAt, db.dialect.now())
        .col_expr(Lock::UnparkAt, if_awaited(db.dialect.now().add(millis(WAIT_AFTER_UNPARKING))))
        .filter(db.is_among(Lock::Name, jobs.iter().flat_map(|job| &job.gates)))
        .filter(db.dialect.is_among(unindexed(Lock::Token), tokens.clone()))
        .filter(db.dialect.value_by_key(Lock::Token, &tokens, ids).eq(PgFunc::any(array_of(saved))))
}

/// A new `unpark_at`, which stays null while no job is parked at the lock.
fn if_awaited(time: Expr) -> Expr {
    Expr::case(Lock::UnparkAt.is_not_null(), time).into()
}
