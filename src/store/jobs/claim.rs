//! The busy path: saves results and claims plain jobs in one commit. Also undoes a claim that never started.

use super::complete::Completion;
use super::end_attempt::{LockedAttempt, end_attempts};
use super::rows::{in_stage, lock_or_skip_jobs};
use super::save_and_start::{SavedAndStarted, save_and_start};
use super::start::{StartedPlain, StartedRow, start_chosen, start_plain};
use crate::domain::cluster::Claimer;
use crate::domain::gate::name::GateName;
use crate::domain::ids::{ClaimId, JobId};
use crate::domain::job::attempt::{ClaimedJob, FinishedAttempt};
use crate::domain::job::{policy::Policy, result::AttemptResult, state::Stage};
use crate::domain::queue::{claim_plan::CLAIM_BYTES, claim_plan::PlainClaim, head::Head};
use crate::store::db::dialect::Dialect;
use crate::store::db::error::Result;
use crate::store::db::session::{MOST_LISTED, Session};
use crate::store::parts::DispatcherStore;
use entity::jobs::Column;
use sea_orm::sea_query::ExprTrait;
use sea_orm::{ColumnTrait, QueryFilter};

#[derive(Default)]
pub struct Claimed {
    pub jobs: Vec<ClaimedJob>,
    /// The new head of each type that may have more ready jobs.
    pub next_heads: Vec<Head>,
    /// The locks that the results have freed and at which jobs are still parked, each with its last holder's type. The
    /// caller must start or unpark the next job at each.
    pub freed: Vec<(GateName, String)>,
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
        if self.db.dialect() == Dialect::Postgres
            && wanted.len() <= 1
            && let Some(completion) = Completion::if_all_direct(finished)
        {
            return self.complete_and_claim_in_one_statement(&completion, wanted.first(), claimer).await;
        }
        let completion = Completion::new(finished);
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

    /// One round trip in place of four or more, which is what a busy node on PostgreSQL does nearly all the time.
    async fn complete_and_claim_in_one_statement(
        &self,
        completion: &Completion<'_>,
        wanted: Option<&PlainClaim>,
        claimer: Claimer<'_>,
    ) -> Result<Claimed> {
        let run = async |db: &Session| save_and_start(db, completion, wanted, claimer).await;
        let SavedAndStarted { saved, freed, started } = match wanted {
            Some(_) => self.db.write_once(run).await?,
            None => self.db.impatient().write_each(run).await?,
        };
        if saved < completion.direct().len() {
            let all = Completion::new(completion.direct().iter().copied());
            self.db.impatient().write(async |tx| all.save(tx).await).await?;
        }
        let mut claimed = Claimed { freed, ..Claimed::default() };
        if let Some(wanted) = wanted {
            claimed.add(wanted, StartedPlain { rows: started, lost_a_race: false }, claimer.claim);
        }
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
