//! PostgreSQL's one statement that saves successes, frees their locks and starts plain jobs.
//!
//! ```sql
//! WITH saved_0 AS (UPDATE jobs … RETURNING id), …, freed AS (UPDATE cron_locks …), started AS (UPDATE jobs … RETURNING …)
//! SELECT * FROM (SELECT … AS saved, … AS awaited) AS summary LEFT JOIN started ON TRUE
//! ```

use super::complete::Completion;
use super::start::{StartedRow, start_plain_statement};
use crate::domain::gate::name::GateName;
use crate::domain::job::attempt::ClaimedJob;
use crate::domain::{cluster::Claimer, queue::claim_plan::PlainClaim};
use crate::store::db::one_statement::{array_of, is_in_time, part, waits_briefly};
use crate::store::db::{dialect::literal, error::Result, session::Session};
use crate::store::gates::direct::free_locks;
use entity::{cron_locks::Column as Lock, jobs::Column};
use sea_orm::sea_query::{Asterisk, Expr, ExprTrait, Query, UnionType, WithClause};
use sea_orm::{FromQueryResult, QueryFilter, QueryTrait, Value};

#[derive(Default)]
pub struct SavedAndStarted {
    /// How many of the results were saved.
    pub saved: usize,
    /// As in [`Claimed`](super::claim::Claimed).
    pub freed: Vec<(GateName, String)>,
    pub started: Vec<StartedRow>,
}

#[derive(Default, FromQueryResult)]
struct Summary {
    saved: i64,
    /// The positions of the holders at whose locks jobs are parked.
    awaited: Option<Vec<i64>>,
}

/// If no job was started, there is one row with no job.
#[derive(FromQueryResult)]
struct Row {
    #[sea_orm(nested)]
    summary: Summary,
    #[sea_orm(nested)]
    started: Option<StartedRow>,
}

pub async fn save_and_start(
    db: &Session,
    completion: &Completion<'_>,
    wanted: Option<&PlainClaim>,
    claimer: Claimer<'_>,
) -> Result<SavedAndStarted> {
    let (mut with, mut saved) = (WithClause::new(), Vec::new());
    for (number, update) in completion.direct_updates(db).enumerate() {
        let name = format!("saved_{number}");
        with.cte(part(&name, update?.filter(waits_briefly()).into_query().returning_col(Column::Id).take()));
        saved.push(Query::select().column(Column::Id).from(name).take());
    }
    let saved = saved.into_iter().reduce(|mut all, next| all.union(UnionType::All, next).take());
    if saved.is_none() && wanted.is_none() {
        return Ok(SavedAndStarted::default());
    }
    let holders: Vec<&ClaimedJob> =
        completion.direct().iter().map(|attempt| &attempt.job).filter(|job| !job.gates.is_empty()).collect();
    let mut awaited = Expr::cust("NULL::bigint[]");
    if let Some(saved) = saved.clone().filter(|_| !holders.is_empty()) {
        let returned = Query::returning().columns([Lock::Name, Lock::UnparkAt]);
        with.cte(part("freed", free_locks(db, &holders, saved).into_query().returning(returned).take()));
        awaited = positions_of_awaited(db, &holders);
    }
    let count = saved.map_or(literal(0), |saved| Expr::cust_with_expr("cardinality($1)", array_of(saved)));
    let summary =
        Query::select().expr_as(db.dialect.to_i64(count), "saved").expr_as(awaited, "awaited").take();
    let mut query = Query::select().column(Asterisk).from_subquery(summary, "summary").take();
    let (summary, started) = match wanted {
        Some(wanted) => {
            with.cte(part(
                "started",
                start_plain_statement(db, wanted, claimer).and_where(is_in_time()).take(),
            ));
            let rows: Vec<Row> =
                db.fetch(&with.query(query.left_join("started", literal(true)).take())).await?;
            let (mut summaries, started): (Vec<_>, Vec<_>) =
                rows.into_iter().map(|row| (row.summary, row.started)).unzip();
            (summaries.pop().unwrap_or_default(), started.into_iter().flatten().collect())
        }
        None => (db.fetch_one::<Summary>(&with.query(query)).await?, Vec::new()),
    };
    let awaited = summary.awaited.into_iter().flatten().filter_map(|position| holders.get(position as usize));
    let freed = awaited.map(|job| (job.gates[0].clone(), job.job_type.name.clone())).collect();
    Ok(SavedAndStarted { saved: summary.saved as usize, freed, started })
}

fn positions_of_awaited(db: &Session, holders: &[&ClaimedJob]) -> Expr {
    let (locks, positions): (Vec<Value>, Vec<Value>) =
        holders.iter().zip(0i64..).map(|(job, position)| ((&job.gates[0]).into(), position.into())).unzip();
    let position = db.dialect.value_by_key(Lock::Name, &locks, positions);
    array_of(
        Query::select()
            .expr(position)
            .from("freed")
            .and_where(Expr::col(Lock::UnparkAt).is_not_null())
            .take(),
    )
}
