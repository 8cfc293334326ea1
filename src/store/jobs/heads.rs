//! Finds the first job of each stage and type, at a cost that depends on the number of types and not of jobs.

use super::rows::{RankRow, in_order};
use crate::domain::job::{job_type::JobTypes, state::Stage};
use crate::domain::queue::head::Head;
use crate::store::db::{error::Result, session::MOST_IN_ONE_UNION, session::Session};
use entity::Text;
use entity::jobs::{Column, Entity as Jobs, Index};
use sea_orm::{ColumnTrait, DerivePartialModel, PartialModelTrait, QueryFilter, QueryOrder, QuerySelect};
use std::ops::{Bound, RangeInclusive};

const PAGE: usize = 128;
/// After this many pages of one stage that each show only a few types, the rest of it likely looks the same.
const SPARSE_PAGES_BEFORE_PROBING: usize = 2;
const FEW_TYPES: usize = 16;

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Jobs")]
struct IndexEntry {
    stage: Stage,
    job_type: Text,
    #[sea_orm(nested)]
    rank: RankRow,
}

/// A stage, and the lowest name of a type in it.
type Position = (Stage, String);

/// The heads of all types, whether or not a config defines them.
pub async fn heads_of_stages(db: &Session, stages: RangeInclusive<Stage>) -> Result<Vec<Head>> {
    heads_of_types(db, stages, &JobTypes::new()).await
}

/// Reads the index a page at a time, and after each page jumps past the rest of the last type on it. Where many types
/// have a backlog, that takes a page for each. It then probes for the types in `defined`, and may miss others.
pub async fn heads_of_types(
    db: &Session,
    stages: RangeInclusive<Stage>,
    defined: &JobTypes,
) -> Result<Vec<Head>> {
    let (mut heads, mut sparse_pages) = (Vec::<Head>::new(), 0);
    let mut next = Some((*stages.start(), String::new()));
    while let Some(from) = next {
        let (page, known) = (read_page(db, &from, *stages.end()).await?, heads.len());
        next = page.get(PAGE - 1).and_then(|last| start_of_next_page(last, &from));
        add_heads(&mut heads, page);
        let stays_in_stage = next.as_ref().is_some_and(|next| next.0 == from.0);
        sparse_pages = if stays_in_stage && heads.len() - known < FEW_TYPES { sparse_pages + 1 } else { 0 };
        if let Some(next) = next.as_mut().filter(|_| sparse_pages >= SPARSE_PAGES_BEFORE_PROBING) {
            add_heads(&mut heads, probe_types(db, next, defined).await?);
        }
    }
    Ok(heads)
}

async fn read_page(db: &Session, from: &Position, last_stage: Stage) -> Result<Vec<IndexEntry>> {
    let columns = [Column::Stage.into_expr(), Column::JobType.into_expr()];
    let query = db
        .select_via(Jobs, Index::ByStage)
        .filter(db.dialect.pair_at_least(columns, [from.0.into(), from.1.as_str().into()]))
        .filter(Column::Stage.lte(last_stage))
        .order_by_asc(Column::Stage)
        .order_by_asc(Column::JobType)
        .order_by_asc(Column::Place)
        .order_by_asc(Column::Id)
        .limit(PAGE as u64);
    db.rows(query).await
}

/// Reads the first job of each defined type from `position` on, for as long as that finds any. It moves `position`
/// past those types.
async fn probe_types(db: &Session, position: &mut Position, defined: &JobTypes) -> Result<Vec<IndexEntry>> {
    let mut found = Vec::new();
    loop {
        let later = defined.range::<String, _>((Bound::Included(&position.1), Bound::Unbounded));
        let names: Vec<&String> = later.map(|(name, _)| name).take(MOST_IN_ONE_UNION).collect();
        let Some(last) = names.last() else { return Ok(found) };
        let firsts =
            names.iter().map(|name| IndexEntry::select_cols(in_order(db, position.0, name)).limit(1));
        let (firsts, known) = (db.fetch_union::<IndexEntry>(firsts).await?, found.len());
        position.1 = name_after(last);
        found.extend(firsts);
        if found.len() == known {
            return Ok(found);
        }
    }
}

fn add_heads(heads: &mut Vec<Head>, entries: Vec<IndexEntry>) {
    for entry in entries {
        if heads.last().is_none_or(|last| last.stage != entry.stage || last.job_type != *entry.job_type) {
            heads.push(Head { rank: entry.rank.rank(), job_type: entry.job_type.0, stage: entry.stage });
        }
    }
}

fn start_of_next_page(last: &IndexEntry, this_page: &Position) -> Option<Position> {
    let next_type = (last.stage, name_after(&last.job_type));
    if next_type > *this_page {
        return Some(next_type);
    }
    // A name that is not UTF-8 is read in a changed form, so it cannot be jumped past. No config defines such a
    // type, nor any that sorts after it.
    Stage::known().find(|stage| *stage > last.stage).map(|stage| (stage, String::new()))
}

/// The lowest name after this one, since no name holds a NUL.
fn name_after(name: &str) -> String {
    format!("{name}\u{1}")
}
