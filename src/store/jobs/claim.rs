//! The busy path: saves results and claims plain jobs in one commit. Also undoes a claim that never started.

use super::complete::Completion;
use super::end_attempt::{LockedAttempt, end_attempts};
use super::rows::{in_stage, lock_or_skip_jobs};
use super::start::{StartedPlain, StartedRow, start_chosen, start_plain, start_plain_statement};
use crate::domain::cluster::Claimer;
use crate::domain::ids::{ClaimId, JobId};
use crate::domain::job::attempt::{ClaimedJob, FinishedAttempt};
use crate::domain::job::{job_type::Policy, result::AttemptResult, state::Stage};
use crate::domain::queue::{claim_plan::CLAIM_BYTES, claim_plan::PlainClaim, head::Head};
use crate::store::db::dialect::{Dialect, literal};
use crate::store::db::error::Result;
use crate::store::db::session::{MOST_LISTED, Session};
use crate::store::parts::DispatcherStore;
use entity::jobs::Column;
use sea_orm::sea_query::{Asterisk, CommonTableExpression, Expr, ExprTrait, Query, WithClause, WithQuery};
use sea_orm::{ColumnTrait, FromQueryResult, QueryFilter, QueryTrait};

/// A statement outside a transaction has none of its limits if a pooler keeps the connection's settings from it.
/// The first condition ends a wait for a locked row. The second keeps a claim that waited for a locked table from
/// taking jobs after the node has given up on it.
const WAITS_BRIEFLY: &str = "(SELECT set_config('lock_timeout', '1s', true) IS NOT NULL)";
const IS_IN_TIME: &str = "(SELECT clock_timestamp() < transaction_timestamp() + interval '5 seconds')";

#[derive(Default)]
pub struct Claimed {
    pub jobs: Vec<ClaimedJob>,
    /// The new head of each type that may have more ready jobs.
    pub next_heads: Vec<Head>,
}

/// A row of [`save_and_claim_statement`]. If no job was claimed, there is one row with no job.
#[derive(FromQueryResult)]
struct SavedAndStarted {
    saved: i64,
    #[sea_orm(nested)]
    started: Option<StartedRow>,
}

impl DispatcherStore {
    /// Saving a result again changes nothing. After an error the claim may have committed all the same, so it
    /// must be passed to [`Self::release_unstarted`]. If the error concerns rows, [`Self::save_apart`] and
    /// [`Self::claim_apart`] find out which.
    pub async fn complete_and_claim(
        &self,
        finished: &[FinishedAttempt],
        wanted: &[PlainClaim],
        claimer: Claimer<'_>,
    ) -> Result<Claimed> {
        let completion = Completion::new(finished);
        if let ([only], Dialect::Postgres, true) = (wanted, self.db.dialect(), completion.is_all_direct()) {
            return self.complete_and_claim_in_one_statement(&completion, only, claimer).await;
        }
        self.db
            .impatient()
            .write(async |tx| {
                completion.save(tx).await?;
                let mut claimed = Claimed::default();
                for plain in wanted {
                    claimed.add(plain, start_plain(tx, plain, claimer).await?, claimer.claim);
                }
                Ok(claimed)
            })
            .await
    }

    /// A slower claim, which sets aside any job that the database refuses to start.
    pub async fn claim_apart(&self, wanted: &[PlainClaim], claimer: Claimer<'_>) -> Result<Claimed> {
        self.db
            .write_setting_aside(async |tx| {
                let mut claimed = Claimed::default();
                for plain in wanted {
                    claimed.add(plain, start_chosen(tx, plain, claimer).await?, claimer.claim);
                }
                Ok(claimed)
            })
            .await
    }

    /// One round trip in place of five, which is what a busy node on PostgreSQL does nearly all the time.
    async fn complete_and_claim_in_one_statement(
        &self,
        completion: &Completion<'_>,
        wanted: &PlainClaim,
        claimer: Claimer<'_>,
    ) -> Result<Claimed> {
        let rows: Vec<SavedAndStarted> = self
            .db
            .write_once(async |db| {
                db.fetch(&save_and_claim_statement(db, completion, wanted, claimer)?).await
            })
            .await?;
        if rows.first().is_none_or(|row| completion.missed_some_rows(row.saved as usize)) {
            self.db.impatient().write(async |tx| completion.save(tx).await).await?;
        }
        let started = StartedPlain {
            rows: rows.into_iter().filter_map(|row| row.started).collect(),
            lost_a_race: false,
        };
        let mut claimed = Claimed::default();
        claimed.add(wanted, started, claimer.claim);
        Ok(claimed)
    }

    /// Puts the jobs of claims that never started back in the queue, and gives them their attempts back.
    /// Returns how many.
    pub async fn release_unstarted(&self, claims: &[ClaimId]) -> Result<usize> {
        self.db
            .write_setting_aside(async |tx| {
                let mut ids: Vec<JobId> = Vec::new();
                for claims in claims.chunks(MOST_LISTED) {
                    let claim_of_job = Column::Token.into_expr().sub(Column::Id.into_expr());
                    let is_ours = tx.dialect.is_among(claim_of_job, claims.iter().copied());
                    ids.extend(
                        tx.column::<JobId, _>(in_stage(tx, Stage::Running).filter(is_ours), Column::Id)
                            .await?,
                    );
                }
                let mut rows = lock_or_skip_jobs(tx, ids).await?;
                rows.retain(|row| claims.iter().any(|claim| row.token == Some(claim.token(row.id))));
                // No rule applies to an attempt that never started.
                let (result, policy) =
                    (&AttemptResult::unstarted("its claim was not confirmed"), &Policy::default());
                let unstarted = rows.iter().map(|row| LockedAttempt {
                    row,
                    result,
                    children: &[],
                    policy,
                    finished_at: tx.now,
                });
                end_attempts(tx, unstarted.collect()).await?;
                Ok(rows.len())
            })
            .await
    }
}

/// ```sql
/// WITH saved_0 AS (UPDATE … RETURNING id), …, started AS (UPDATE … RETURNING …)
/// SELECT * FROM (SELECT (SELECT COUNT(*) FROM saved_0) + … AS saved) AS counted LEFT JOIN started ON TRUE
/// ```
fn save_and_claim_statement(
    db: &Session,
    completion: &Completion,
    wanted: &PlainClaim,
    claimer: Claimer,
) -> Result<WithQuery> {
    let mut with = WithClause::new();
    let mut saved = db.dialect.to_i64(literal(0));
    for (number, update) in completion.direct_updates(db).enumerate() {
        let name = format!("saved_{number}");
        let update = update?.filter(Expr::cust(WAITS_BRIEFLY)).into_query().returning_col(Column::Id).take();
        with.cte(CommonTableExpression::new().table_name(name.clone()).query(update).to_owned());
        let count = Query::select().expr(Expr::col(Asterisk).count()).from(name).take();
        saved = saved.add(Expr::SubQuery(None, Box::new(count.into())));
    }
    let start = start_plain_statement(db, wanted, claimer).and_where(Expr::cust(IS_IN_TIME)).take();
    with.cte(CommonTableExpression::new().table_name("started").query(start).to_owned());
    let counted = Query::select().expr_as(saved, "saved").take();
    Ok(with.query(
        Query::select()
            .column(Asterisk)
            .from_subquery(counted, "counted")
            .left_join("started", literal(true))
            .take(),
    ))
}

impl Claimed {
    fn add(&mut self, wanted: &PlainClaim, mut started: StartedPlain, claim: ClaimId) {
        started.rows.sort_unstable_by_key(StartedRow::rank);
        let is_full = started.rows.iter().map(StartedRow::payload_bytes).sum::<usize>() >= CLAIM_BYTES;
        if started.lost_a_race || is_full || (started.rows.len() == wanted.count && wanted.may_have_more) {
            let rank = started.rows.last().map_or(wanted.from, |last| last.rank().next());
            self.next_heads.push(Head { rank, job_type: wanted.job_type.name.clone(), stage: Stage::Ready });
        }
        self.jobs.extend(
            started.rows.into_iter().map(|row| row.into_claimed(&wanted.job_type, Vec::new(), claim)),
        );
    }
}
