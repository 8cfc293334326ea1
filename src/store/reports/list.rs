//! Lists the jobs that match a filter.

use super::job::{newer_text, select_shown, shown_jobs};
use super::matching::matching_ids;
use super::search::search;
use crate::domain::ids::JobId;
use crate::domain::job::filter::{Filter, Found};
use crate::domain::job::{payload::MAX_BYTES, record::Job};
use crate::store::db::error::Result;
use crate::store::db::session::{MOST_LISTED, Session};
use crate::store::jobs::rows::{payload_size, size_of_text};
use crate::store::parts::OpsStore;
use entity::jobs::{Column, Entity as Jobs};
use sea_orm::sea_query::ExprTrait;
use sea_orm::{FromQueryResult, QueryFilter, QueryOrder, QuerySelect, QueryTrait, Select};
use std::time::Duration;

const PAYLOAD_START: usize = 200;
const SEARCH_FOR_A_LIST: Duration = Duration::from_secs(3);

/// How much of the payloads and results a list holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Payloads {
    /// Enough of each to recognise it.
    Start,
    Whole,
    /// Whole, and the list ends once they add up to this many bytes.
    UpTo(i64),
}

#[derive(FromQueryResult)]
struct PayloadSize {
    id: JobId,
    size: i64,
}

impl OpsStore {
    pub async fn list(&self, filter: &Filter, limit: usize, payloads: Payloads) -> Result<Found<Job>> {
        self.db.read(async |db| list_jobs(db, filter, limit, payloads).await).await
    }

    /// A page of jobs, newest first, with the start of each payload.
    pub async fn jobs(&self, ids: &[JobId]) -> Result<Vec<Job>> {
        self.db.read(async |db| read_jobs(db, ids, PAYLOAD_START).await).await
    }

    /// `patience` limits a search.
    pub async fn matching(&self, filter: &Filter, limit: usize, patience: Duration) -> Result<Found<JobId>> {
        self.db.read(async |db| find(db, filter, limit, patience).await).await
    }
}

pub async fn list_jobs(
    db: &Session,
    filter: &Filter,
    limit: usize,
    payloads: Payloads,
) -> Result<Found<Job>> {
    let Found { items: all, cut_short_before } = find(db, filter, limit, SEARCH_FOR_A_LIST).await?;
    let ids = match payloads {
        Payloads::UpTo(bytes) => newest_within(db, &all, bytes).await?,
        _ => all.clone(),
    };
    let length = if payloads == Payloads::Start { PAYLOAD_START } else { MAX_BYTES };
    // If the page is full, the next one begins after its last job.
    let cut_short_before = cut_short_before
        .and_then(|before| if ids.len() < all.len() { ids.last().copied() } else { Some(before) });
    Ok(Found { items: read_jobs(db, &ids, length).await?, cut_short_before })
}

/// `ids` are in falling order. Payloads and results are cut to `length` characters.
async fn read_jobs(db: &Session, ids: &[JobId], length: usize) -> Result<Vec<Job>> {
    let mut rows = Vec::new();
    for ids in ids.chunks(MOST_LISTED) {
        rows.extend(db.fetch(select_shown(db, newest_first(db, ids), length).as_query()).await?);
    }
    shown_jobs(db, rows).await
}

async fn find(db: &Session, filter: &Filter, limit: usize, patience: Duration) -> Result<Found<JobId>> {
    match filter.needs_a_search() {
        true => search(db, filter, limit, patience).await,
        false => matching_ids(db, filter, limit).await.map(Found::all),
    }
}

/// The first of `ids`, up to and including the job whose payload and result bring the total to `bytes`.
async fn newest_within(db: &Session, ids: &[JobId], mut bytes: i64) -> Result<Vec<JobId>> {
    let mut kept = Vec::new();
    for ids in ids.chunks(MOST_LISTED) {
        let size = payload_size(db.dialect).add(size_of_text(db.dialect, newer_text(db, Column::Result)));
        let sizes = newest_first(db, ids).column(Column::Id).column_as(size, "size");
        for PayloadSize { id, size } in db.fetch(sizes.as_query()).await? {
            if bytes <= 0 {
                return Ok(kept);
            }
            kept.push(id);
            bytes -= size;
        }
    }
    Ok(kept)
}

fn newest_first(db: &Session, ids: &[JobId]) -> Select<Jobs> {
    db.select_via_primary_key(Jobs)
        .filter(db.is_among(Column::Id, ids.iter().copied()))
        .order_by_desc(Column::Id)
}
