//! `overlap = "skip"`: a tick yields to an earlier job, unless that only awaits a retry.

use super::Result;
use super::finish::Verdict;
use super::rows::stage_of;
use super::session::Tx;
use super::sql::{list, sql};
use crate::domain::ids::JobId;
use crate::domain::job_type::Overlap;
use crate::domain::state::{Reason, Stage};
use crate::domain::ticking::{Cursor, Step};
use sea_orm::FromQueryResult;
use std::collections::{BTreeSet, HashMap};

const PAGE: usize = 2048;

/// A type, and the host if its overlap is judged per host.
type Scope = (String, Option<String>);

#[derive(FromQueryResult)]
struct Earlier {
    name: String,
    host: Option<String>,
    id: i64,
    stage: i64,
    node: Option<String>,
    /// The attempts of a scheduled job; zero for any other.
    tries: i64,
}

impl Earlier {
    fn objection(&self) -> Option<String> {
        if self.stage == Stage::Running as i64 {
            Some(format!("job {} was still running on {}", self.id, self.node.as_deref().unwrap_or_default()))
        } else {
            (self.tries == 0).then(|| format!("job {} was still waiting to start", self.id))
        }
    }
}

impl Tx<'_> {
    /// Turns the runs that would overlap into skips, and fails the jobs that give way to the others.
    pub(super) async fn skip_overlaps(
        &self,
        due: impl Iterator<Item = (&Cursor, &mut Vec<Step>)>,
    ) -> Result<()> {
        let mut exposed: HashMap<Scope, (&Cursor, &mut Vec<Step>)> = due
            .filter(|(cursor, _)| cursor.job_type.as_ref().is_some_and(|it| it.overlap == Overlap::Skip))
            .filter(|(_, steps)| steps.iter().any(|step| matches!(step, Step::Run(_))))
            .map(|it| ((it.0.type_name.clone(), it.0.host_scope().map(str::to_owned)), it))
            .collect();
        let mut retrying = Vec::new();
        // One type's backlog can fill a page, so the types that are settled are left out of the next.
        while let before @ 1.. = exposed.len() {
            let page = self.earlier_jobs(exposed.keys().collect()).await?;
            let is_full = page.len() == PAGE;
            for job in page {
                let (objection, scope) = (job.objection(), (job.name, job.host));
                match objection {
                    Some(why) => {
                        exposed.remove(&scope).into_iter().for_each(|it| Step::skip_runs(it.1, &why))
                    }
                    None => retrying.push((scope, JobId(job.id))),
                }
            }
            if !is_full || exposed.len() == before {
                break;
            }
        }
        let runs_elsewhere = |cursor: &Cursor| cursor.share.as_ref().is_some_and(|share| share.is_running);
        for (_, (_, steps)) in exposed.extract_if(|_, (cursor, _)| runs_elsewhere(cursor)) {
            Step::skip_runs(steps, "a job of this type was still running on another host");
        }
        retrying.retain(|(scope, _)| exposed.contains_key(scope));
        let rows = self.lock_jobs(retrying.into_iter().map(|(_, id)| id)).await?;
        let detail = "it was waiting for a retry, and gave way to the next tick";
        let give_way = |row| Verdict::new(row, Stage::Failed, Some(Reason::Overlap), detail.to_owned());
        self.end_pending(rows.iter().filter(|row| stage_of(row) < Stage::Running).map(give_way).collect())
            .await
    }

    /// Jobs that run, are due, or are scheduled and await a retry.
    async fn earlier_jobs(&self, scopes: Vec<&Scope>) -> Result<Vec<Earlier>> {
        let query = "SELECT type AS name, host, id, stage, node,
            CASE WHEN tick IS NULL THEN 0 ELSE attempts - attempts_forgiven END AS tries
            FROM @jobs[by_stage] WHERE stage IN (1, 2, 3, 4, 5) AND type IN ? AND (stage > 1 OR tick IS NOT NULL)
            AND (attempts > 0 OR start_by IS NULL OR start_by >= ?) AND COALESCE(host, '') IN ? LIMIT ?";
        let names = list(scopes.iter().map(|(name, _)| name.as_str()));
        let hosts: BTreeSet<&str> = scopes.iter().map(|(_, host)| host.as_deref().unwrap_or("")).collect();
        self.models(sql!(query, names, self.now, list(hosts), PAGE)).await
    }
}
