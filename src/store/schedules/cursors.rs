//! Reads, locks and saves the rows of cursors.

use crate::domain::schedule::cursor::{Cursor, CursorState};
use crate::domain::schedule::spec::ScheduleVersion;
use crate::domain::{ids::JobId, time::Time};
use crate::store::cluster::types::none_was_ever_paused;
use crate::store::db::batch::{insert_all, update_each};
use crate::store::db::{error::Result, session::Session, transaction::Tx, values::BinaryText};
use crate::store::jobs::rows::none_has_open_jobs;
use crate::store::parts::{OpsStore, SchedulerStore};
use entity::schedules::{self, Column, Entity as Cursors};
use sea_orm::sea_query::{Expr, ExprTrait, Query};
use sea_orm::{
    ActiveValue::Set, ColumnTrait, DerivePartialModel, FromQueryResult, PartialModelTrait, QueryFilter,
    QueryOrder, QuerySelect, QueryTrait, Select,
};
use std::collections::{BTreeSet, HashMap, HashSet};

pub struct StoredCursor {
    pub state: CursorState,
    /// The cursor's newest skip record, while further ticks may be added to it.
    pub open_record: Option<SkipRecord>,
}

/// A row of `jobs` that stands for consecutive ticks which did not run.
#[derive(Clone)]
pub struct SkipRecord {
    pub id: JobId,
    pub detail: String,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Cursors")]
struct CursorRow {
    name: BinaryText,
    spec: String,
    loaded_at: Time,
    handled_until: Time,
    skip_job_id: Option<JobId>,
    skip_detail: Option<String>,
}

#[derive(FromQueryResult)]
struct LockedRow {
    is_quiet: Option<bool>,
    #[sea_orm(nested)]
    cursor: CursorRow,
}

pub struct LockedCursors {
    pub stored: HashMap<String, StoredCursor>,
    /// Whether it is sure that none of their types has had a pause, or has a job that has not ended.
    pub are_quiet: bool,
}

impl SchedulerStore {
    /// The states of those of these cursors that are stored, by name.
    pub async fn cursor_states(&self, names: &[&str]) -> Result<HashMap<String, CursorState>> {
        let stored = self.db.read(async |db| read_cursors(db, names.iter().copied()).await).await?;
        Ok(stored.into_iter().map(|(name, cursor)| (name, cursor.state)).collect())
    }
}

impl OpsStore {
    pub async fn all_cursors(&self) -> Result<HashMap<String, CursorState>> {
        self.db.read(all_cursors).await
    }
}

pub async fn all_cursors(db: &Session) -> Result<HashMap<String, CursorState>> {
    let rows: Vec<CursorRow> = db.rows(db.select(Cursors)).await?;
    Ok(rows.into_iter().map(CursorRow::into_named).map(|(name, cursor)| (name, cursor.state)).collect())
}

async fn read_cursors(
    db: &Session,
    names: impl IntoIterator<Item = &str>,
) -> Result<HashMap<String, StoredCursor>> {
    cursors_among(db, db.select_via_primary_key(Cursors), names).await
}

/// A cursor that has no row gets one, unless it is off. There are at most [`MOST_LISTED`](crate::store::db::session::MOST_LISTED).
pub async fn create_and_lock_cursors(tx: &Tx, cursors: &[Cursor]) -> Result<LockedCursors> {
    let locked = lock_cursors(tx, cursors).await?;
    let mut missing: Vec<&Cursor> = cursors
        .iter()
        .filter(|cursor| !cursor.spec().is_off() && !locked.stored.contains_key(&cursor.name))
        .collect();
    if missing.is_empty() {
        return Ok(locked);
    }
    missing.sort_by_key(|cursor| &cursor.name);
    let rows = missing.into_iter().map(|cursor| schedules::ActiveModel {
        name: Set(cursor.name.as_bytes().to_vec()),
        ..columns(StoredCursor { state: cursor.first_state(), open_record: None })
    });
    insert_all(tx, rows, tx.dialect.lock_existing(Column::Name)).await?;
    lock_cursors(tx, cursors).await
}

/// The same statement looks for pauses and earlier jobs, which saves most ticks two round trips.
async fn lock_cursors(tx: &Tx, cursors: &[Cursor]) -> Result<LockedCursors> {
    let types = || cursors.iter().map(|cursor| &*cursor.type_name);
    // Those looks do not see what a node has committed while this one waited for its cursor.
    let as_they_see_it = Query::select()
        .column(("seen", Column::HandledUntil))
        .from_as(tx.table(Cursors), "seen")
        .and_where(Expr::col(("seen", Column::Name)).eq(Column::Name.into_expr()))
        .take();
    let is_unchanged = Column::HandledUntil.into_expr().eq(as_they_see_it);
    let is_quiet = is_unchanged.and(none_was_ever_paused(tx, types())).and(none_has_open_jobs(tx, types()));
    let query = tx
        .select_via_primary_key(Cursors)
        .filter(tx.is_among(Column::Name, cursors.iter().map(|cursor| cursor.name.as_bytes())))
        .order_by_asc(Column::Name)
        .lock_exclusive();
    let rows: Vec<LockedRow> =
        tx.fetch(CursorRow::select_cols(query).column_as(is_quiet, "is_quiet").as_query()).await?;
    Ok(LockedCursors {
        are_quiet: rows.iter().all(|row| row.is_quiet == Some(true)),
        stored: rows.into_iter().map(|row| row.cursor.into_named()).collect(),
    })
}

/// The names of those of these cursors whose rows another transaction has locked.
pub async fn held_cursors(db: &Session, cursors: &[Cursor]) -> Result<HashSet<String>> {
    let names = || cursors.iter().map(|cursor| &*cursor.name);
    let stored = read_cursors(db, names()).await?;
    let free =
        cursors_among(db, db.dialect.lock_or_skip(db.select_via_primary_key(Cursors)), names()).await?;
    Ok(stored.into_keys().filter(|name| !free.contains_key(name)).collect())
}

pub async fn save_cursors(tx: &Tx, cursors: impl Iterator<Item = (&str, StoredCursor)>) -> Result<()> {
    update_each(tx, Column::Name, cursors.map(|(name, cursor)| (name.as_bytes(), columns(cursor)))).await
}

async fn cursors_among(
    db: &Session,
    query: Select<Cursors>,
    names: impl IntoIterator<Item = &str>,
) -> Result<HashMap<String, StoredCursor>> {
    let sorted: BTreeSet<&[u8]> = names.into_iter().map(str::as_bytes).collect();
    let rows: Vec<CursorRow> = db.rows_among(query, Column::Name, sorted).await?;
    Ok(rows.into_iter().map(CursorRow::into_named).collect())
}

impl CursorRow {
    fn into_named(self) -> (String, StoredCursor) {
        let version = ScheduleVersion { spec: self.spec.into(), loaded_at: self.loaded_at };
        let open_record =
            self.skip_job_id.zip(self.skip_detail).map(|(id, detail)| SkipRecord { id, detail });
        (
            self.name.0,
            StoredCursor { state: CursorState { version, handled_until: self.handled_until }, open_record },
        )
    }
}

fn columns(StoredCursor { state, open_record }: StoredCursor) -> schedules::ActiveModel {
    schedules::ActiveModel {
        spec: Set(state.version.spec.stored()),
        loaded_at: Set(state.version.loaded_at.0),
        handled_until: Set(state.handled_until.0),
        skip_job_id: Set(open_record.as_ref().map(|record| record.id.0)),
        skip_detail: Set(open_record.map(|record| record.detail)),
        ..Default::default()
    }
}
