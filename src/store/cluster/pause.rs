//! Pauses and resumes types.

use super::types::{TypeRow, create_and_lock_types, paused_types, read_types};
use crate::domain::pause::{PauseInForce, PauseTerms};
use crate::domain::schedule::cursor::Pause;
use crate::domain::{cluster::split_scoped_name, time::Time};
use crate::store::db::batch::{delete_each, insert_all, update_each};
use crate::store::db::{error::Result, session::Session, transaction::Tx, values::BinaryText};
use crate::store::gates::parking::make_waiting_lock_keys_due;
use crate::store::parts::{OpsStore, ReaperStore, SchedulerStore};
use crate::store::schedules::{cursors::all_cursors, runtime_rows::first_due};
use entity::job_types::{self, Entity as Types};
use entity::{Flag, pauses};
use migration::FORMAT_WITH_FLEET;
use sea_orm::{ActiveValue::Set, ColumnTrait, IntoActiveModel, QueryFilter};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

impl OpsStore {
    /// Whether any node has loaded the type.
    pub async fn knows_type(&self, name: &str) -> Result<bool> {
        Ok(!self.db.read(async |db| read_types(db, [name]).await).await?.is_empty())
    }

    /// Every type that a node has loaded and that still has jobs, among others.
    pub async fn known_types(&self) -> Result<Vec<String>> {
        let read =
            async |db: &Session| db.column::<BinaryText, _>(db.select(Types), job_types::Column::Name).await;
        Ok(self
            .db
            .read(read)
            .await?
            .into_iter()
            .map(|name| name.0)
            .filter(|name| split_scoped_name(name).1.is_none())
            .collect())
    }

    pub async fn paused(&self) -> Result<HashSet<String>> {
        self.db.read(paused_types).await
    }

    /// In the order of their types.
    pub async fn pauses(&self) -> Result<Vec<PauseInForce>> {
        let read = async |db: &Session| {
            let paused = db.select(Types).filter(job_types::Column::Paused.eq(Flag::Yes));
            Ok((db.rows::<TypeRow>(paused).await?, stored_terms(db).await?))
        };
        let (mut types, terms) = self.db.read(read).await?;
        types.sort_by(|a, b| a.name.0.cmp(&b.name.0));
        let shown = |row: &TypeRow| {
            let terms = terms_in_force(&terms, row);
            PauseInForce {
                job_type: row.name.0.clone(),
                by: terms.map(|it| it.paused_by.clone()),
                reason: terms.and_then(|it| it.reason.clone()),
                since: terms.map(|it| Time(it.began_at)).or(row.paused_at),
                until: terms.and_then(|it| it.ends_at).map(Time),
            }
        };
        Ok(types.iter().map(shown).collect())
    }

    /// Returns the types for which that was a change. One that is paused already takes the new terms, except that a
    /// plain pause changes only one that has an end. Its reason stays until another is given.
    pub async fn pause(&self, names: &[String], terms: &PauseTerms, by: &str) -> Result<Vec<String>> {
        self.db
            .write(async |tx| {
                if !terms.is_plain() {
                    tx.require_format(FORMAT_WITH_FLEET)?;
                }
                let mut rows = lock_types(tx, names).await?;
                let stored = stored_terms(tx).await?;
                let has_end =
                    |row: &TypeRow| terms_in_force(&stored, row).is_some_and(|it| it.ends_at.is_some());
                rows.retain(|row| row.paused == Flag::No || !terms.is_plain() || has_end(row));
                let behind = with_unhandled_ticks(tx, &rows).await?;
                let (mut changes, mut new_terms) = (Vec::new(), Vec::new());
                for row in &rows {
                    // Only the latest pause is stored. If the ticks of the previous one are not yet recorded as
                    // skipped, its `paused_at` is kept, so that both count as one pause.
                    let goes_on = row.paused == Flag::Yes || behind.contains(&row.name.0);
                    let paused_at = row.paused_at.filter(|_| goes_on).unwrap_or(tx.now);
                    let change = job_types::ActiveModel {
                        paused: Set(Flag::Yes),
                        paused_at: Set(Some(paused_at.0)),
                        resumed_at: Set(None),
                        ..Default::default()
                    };
                    changes.push((row.name.0.as_bytes(), change));
                    let earlier = terms_in_force(&stored, row);
                    new_terms.push(pauses::Model {
                        name: row.name.0.clone().into_bytes(),
                        paused_at: paused_at.0,
                        began_at: earlier.map_or(tx.now.0, |it| it.began_at),
                        ends_at: terms.length.map(|length| (tx.now + length).0),
                        paused_by: by.to_owned(),
                        reason: terms.reason.clone().or_else(|| earlier?.reason.clone()),
                    });
                }
                save(tx, changes, new_terms).await?;
                Ok(rows.into_iter().map(|row| row.name.0).collect())
            })
            .await
    }

    /// Returns those of the types that were paused.
    pub async fn resume(&self, names: &[String]) -> Result<Vec<String>> {
        self.db
            .write(async |tx| {
                let mut rows = lock_types(tx, names).await?;
                rows.retain(|row| row.paused == Flag::Yes);
                save(tx, rows.iter().map(|row| resumed(row, tx.now)).collect(), Vec::new()).await?;
                Ok(rows.into_iter().map(|row| row.name.0).collect())
            })
            .await
    }
}

impl SchedulerStore {
    pub async fn paused(&self) -> Result<HashSet<String>> {
        self.db.read(paused_types).await
    }
}

impl ReaperStore {
    /// Lets the jobs start again whose pause has run out.
    pub async fn end_timed_pauses(&self) -> Result<()> {
        let ending = async |tx: &Tx| {
            let is_over = |terms: &pauses::Model| terms.ends_at.is_some_and(|end| end <= tx.now.0);
            let over = stored_terms(tx).await?.into_iter().filter(|(_, terms)| is_over(terms));
            let rows = lock_types(tx, &Vec::from_iter(over.map(|(name, _)| name))).await?;
            // An operator may have made one longer before its type was locked.
            let mut stored = stored_terms(tx).await?;
            stored.retain(|name, terms| is_over(terms) && rows.iter().any(|row| row.name.0 == *name));
            let changes = rows
                .iter()
                .filter_map(|row| Some(resumed(row, Time(terms_in_force(&stored, row)?.ends_at?))));
            save(tx, changes.collect(), Vec::new()).await?;
            delete_each(tx, pauses::Entity, pauses::Column::Name, stored.keys().map(String::as_bytes)).await
        };
        self.db.impatient().write(ending).await
    }
}

/// The latest pause of each of these types that has had one. It is over at its own time, even if the Reaper has yet to
/// end it, so that no tick after that time is skipped.
pub async fn latest_pauses(
    db: &Session,
    names: impl IntoIterator<Item = &str>,
) -> Result<HashMap<String, Pause>> {
    let rows = read_types(db, names).await?;
    let is_any_paused = rows.values().any(|row| row.paused == Flag::Yes);
    let stored = if is_any_paused { stored_terms(db).await? } else { HashMap::new() };
    let pause = |row: &TypeRow| {
        let planned_end = terms_in_force(&stored, row).and_then(|terms| terms.ends_at).map(Time);
        Some((row.name.0.clone(), Pause { began: row.paused_at?, ended: row.resumed_at.or(planned_end) }))
    };
    Ok(rows.values().filter_map(pause).collect())
}

type TypeChange<'a> = (&'a [u8], job_types::ActiveModel);

async fn lock_types(tx: &Tx, names: &[String]) -> Result<Vec<TypeRow>> {
    let rows = create_and_lock_types(tx, names.iter().map(String::as_str).collect()).await?;
    Ok(BTreeMap::from_iter(rows).into_values().collect())
}

async fn stored_terms(db: &Session) -> Result<HashMap<String, pauses::Model>> {
    if !db.has_format(FORMAT_WITH_FLEET) {
        return Ok(HashMap::new());
    }
    let rows: Vec<pauses::Model> = db.rows(db.select(pauses::Entity)).await?;
    Ok(rows.into_iter().map(|row| (String::from_utf8_lossy(&row.name).into_owned(), row)).collect())
}

fn terms_in_force<'a>(
    stored: &'a HashMap<String, pauses::Model>,
    row: &TypeRow,
) -> Option<&'a pauses::Model> {
    stored
        .get(&row.name.0)
        .filter(|terms| row.paused == Flag::Yes && row.paused_at == Some(Time(terms.paused_at)))
}

fn resumed(row: &TypeRow, at: Time) -> TypeChange<'_> {
    let change =
        job_types::ActiveModel { paused: Set(Flag::No), resumed_at: Set(Some(at.0)), ..Default::default() };
    (row.name.0.as_bytes(), change)
}

/// `new_terms` take the place of any that the changed types had.
async fn save(tx: &Tx, changes: Vec<TypeChange<'_>>, new_terms: Vec<pauses::Model>) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    if tx.has_format(FORMAT_WITH_FLEET) {
        delete_each(tx, pauses::Entity, pauses::Column::Name, changes.iter().map(|(name, _)| *name)).await?;
        insert_all(tx, new_terms.into_iter().map(IntoActiveModel::into_active_model), None).await?;
    }
    update_each(tx, job_types::Column::Name, changes).await?;
    make_waiting_lock_keys_due(tx).await?;
    tx.announce_poll();
    Ok(())
}

/// Those of the types that have a tick from before their last resume which no node has handled.
async fn with_unhandled_ticks(tx: &Tx, rows: &[TypeRow]) -> Result<BTreeSet<String>> {
    let resumes: HashMap<&str, Time> =
        rows.iter().filter_map(|row| Some((&*row.name.0, row.resumed_at?))).collect();
    if resumes.is_empty() {
        return Ok(BTreeSet::new());
    }
    // Under `per_host` a schedule has a cursor for each host.
    let cursors = all_cursors(tx).await?.into_iter();
    let configured =
        cursors.filter_map(|(name, it)| Some((split_scoped_name(&name).0.to_owned(), it.next_tick()?)));
    let made_at_runtime = first_due(tx, resumes.keys().copied()).await?;
    let next_ticks =
        configured.chain(made_at_runtime.iter().map(|first| (first.id().job_type, first.due_at)));
    let behind =
        next_ticks.filter(|(name, tick)| resumes.get(&**name).is_some_and(|resumed| tick <= resumed));
    Ok(behind.map(|(name, _)| name).collect())
}
