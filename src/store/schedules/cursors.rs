//! Reads, locks and saves the rows of cursors.

use crate::domain::schedule::cursor::{Cursor, CursorState};
use crate::domain::schedule::spec::ScheduleVersion;
use crate::domain::{ids::JobId, time::Time};
use crate::store::db::batch::{insert_all, update_each};
use crate::store::db::{error::Result, session::Session, transaction::Tx, values::BinaryText};
use crate::store::parts::{OpsStore, SchedulerStore};
use entity::schedules::{self, Column, Entity as Cursors};
use sea_orm::{ActiveValue::Set, DerivePartialModel, QueryOrder, QuerySelect, Select};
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

/// A cursor that has no row gets one, unless it is off.
pub async fn create_and_lock_cursors(tx: &Tx, cursors: &[Cursor]) -> Result<HashMap<String, StoredCursor>> {
    let lock = async || {
        let query = tx.select_via_primary_key(Cursors).order_by_asc(Column::Name).lock_exclusive();
        cursors_among(tx, query, cursors.iter().map(|cursor| &*cursor.name)).await
    };
    let stored = lock().await?;
    let mut missing: Vec<&Cursor> = cursors
        .iter()
        .filter(|cursor| !cursor.spec().is_off() && !stored.contains_key(&cursor.name))
        .collect();
    if missing.is_empty() {
        return Ok(stored);
    }
    missing.sort_by_key(|cursor| &cursor.name);
    let rows = missing.into_iter().map(|cursor| schedules::ActiveModel {
        name: Set(cursor.name.as_bytes().to_vec()),
        ..columns(StoredCursor { state: cursor.first_state(), open_record: None })
    });
    insert_all(tx, rows, tx.dialect.lock_existing(Column::Name)).await?;
    lock().await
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
