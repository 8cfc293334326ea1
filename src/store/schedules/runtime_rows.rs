//! Reads, locks and saves the rows of run-time schedules.

use super::cursors::SkipRecord;
use crate::domain::job::payload::Payload;
use crate::domain::schedule::runtime::{RuntimeSchedule, ScheduleId, Timing};
use crate::domain::{ids::JobId, time::Time};
use crate::store::db::{error::Result, session::Session, values::BinaryText};
use crate::store::jobs::rows::size_of_text;
use crate::store::parts::OpsStore;
use entity::Flag;
use entity::runtime_schedules::{self, Column, Entity as Schedules, Index};
use migration::FORMAT_WITH_TENANTS;
use sea_orm::{
    ActiveValue::Set, ColumnTrait, DerivePartialModel, FromQueryResult, QueryFilter, QueryOrder, QuerySelect,
    QueryTrait, Select,
};

/// One page or one firing reads no further schedule once the payloads come to this.
pub const MOST_PAYLOAD_BYTES: i64 = 8 << 20;

/// A schedule, with what its row remembers of its last ticks.
pub struct StoredSchedule {
    pub schedule: RuntimeSchedule,
    pub due_at: Option<Time>,
    pub last_job: Option<JobId>,
    pub open_record: Option<SkipRecord>,
}

/// The schedule of one type that is due first.
#[derive(FromQueryResult)]
pub struct FirstDue {
    name: BinaryText,
    pub due_at: Time,
    pub handled_until: Time,
}

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Schedules")]
struct ScheduleRow {
    name: BinaryText,
    expression: String,
    zone: String,
    payload: String,
    starts_at: Option<Time>,
    ends_at: Option<Time>,
    paused: Flag,
    handled_until: Time,
    due_at: Option<Time>,
    last_job_id: Option<JobId>,
    skip_job_id: Option<JobId>,
    skip_detail: Option<String>,
}

#[derive(FromQueryResult)]
struct NameAndSize {
    name: Vec<u8>,
    size: i64,
}

impl FirstDue {
    pub fn id(&self) -> ScheduleId {
        ScheduleId::from_stored(&self.name.0)
    }
}

impl OpsStore {
    pub async fn runtime_schedule(&self, id: &ScheduleId) -> Result<Option<RuntimeSchedule>> {
        let read =
            async |db: &Session| read_schedules(db, db.select_via_primary_key(Schedules), &[name(id)]).await;
        Ok(self.db.read(read).await?.pop().map(|stored| stored.schedule))
    }

    /// One page, in the order of types and keys.
    pub async fn runtime_schedules(
        &self,
        job_type: Option<&str>,
        after: Option<&ScheduleId>,
        limit: usize,
    ) -> Result<Vec<RuntimeSchedule>> {
        let read = async |db: &Session| {
            db.require_format(FORMAT_WITH_TENANTS)?;
            // `0` is the character after the slash.
            let [first, end] =
                ["/", "0"].map(|suffix| job_type.map(|name| format!("{name}{suffix}").into_bytes()));
            let page = db
                .select_via_primary_key(Schedules)
                .filter(Column::Name.gt(after.map(name).max(first).unwrap_or_default()))
                .apply_if(end, |page, end| page.filter(Column::Name.lt(end)))
                .order_by_asc(Column::Name);
            let names = names_that_fit(db, page.limit(limit as u64)).await?;
            read_schedules(db, db.select_via_primary_key(Schedules), &names).await
        };
        Ok(self.db.read(read).await?.into_iter().map(|stored| stored.schedule).collect())
    }

    pub async fn first_due_schedules(&self, types: &[&str]) -> Result<Vec<FirstDue>> {
        self.db.read(async |db| first_due(db, types.iter().copied()).await).await
    }
}

/// For each of the types that has a schedule with a tick left.
pub async fn first_due(db: &Session, types: impl Iterator<Item = &str>) -> Result<Vec<FirstDue>> {
    let first_of = |job_type| {
        by_due_time(db, job_type).columns([Column::Name, Column::DueAt, Column::HandledUntil]).limit(1)
    };
    db.fetch_union(types.filter(|_| db.has_format(FORMAT_WITH_TENANTS)).map(first_of)).await
}

pub fn by_due_time(db: &Session, job_type: &str) -> Select<Schedules> {
    db.select_via(Schedules, Index::ByDue)
        .filter(Column::JobType.eq(job_type.as_bytes()))
        .filter(Column::DueAt.is_not_null())
        .order_by_asc(Column::DueAt)
}

/// The names of the first of `schedules`, up to and including the one whose payload fills a page.
pub async fn names_that_fit(db: &Session, schedules: Select<Schedules>) -> Result<Vec<Vec<u8>>> {
    let size = size_of_text(db.dialect, Column::Payload.into_expr());
    let sized: Vec<NameAndSize> =
        db.fetch(schedules.column(Column::Name).column_as(size, "size").as_query()).await?;
    let mut bytes = 0;
    let has_room = |row: &NameAndSize| {
        let had_room = bytes < MOST_PAYLOAD_BYTES;
        bytes += row.size;
        had_room
    };
    Ok(sized.into_iter().take_while(has_room).map(|row| row.name).collect())
}

/// `query` may lock the rows, which it then does in the order of their names.
pub async fn read_schedules(
    db: &Session,
    query: Select<Schedules>,
    names: &[Vec<u8>],
) -> Result<Vec<StoredSchedule>> {
    db.require_format(FORMAT_WITH_TENANTS)?;
    let rows: Vec<ScheduleRow> =
        db.rows_among(query.order_by_asc(Column::Name), Column::Name, names.iter().cloned()).await?;
    let stored = |row: ScheduleRow| StoredSchedule {
        schedule: RuntimeSchedule {
            id: ScheduleId::from_stored(&row.name.0),
            timing: Timing {
                expression: row.expression,
                zone: row.zone,
                starts_at: row.starts_at,
                ends_at: row.ends_at,
            },
            payload: Payload::lenient(Some(row.payload)),
            is_paused: row.paused == Flag::Yes,
            handled_until: row.handled_until,
        },
        due_at: row.due_at,
        last_job: row.last_job_id,
        open_record: row.skip_job_id.zip(row.skip_detail).map(|(id, detail)| SkipRecord { id, detail }),
    };
    Ok(rows.into_iter().map(stored).collect())
}

pub fn name(id: &ScheduleId) -> Vec<u8> {
    id.stored().into_bytes()
}

impl StoredSchedule {
    /// The columns that a firing writes.
    pub fn cursor_columns(&self) -> runtime_schedules::ActiveModel {
        runtime_schedules::ActiveModel {
            handled_until: Set(self.schedule.handled_until.0),
            due_at: Set(self.due_at.map(|at| at.0)),
            last_job_id: Set(self.last_job.map(|id| id.0)),
            skip_job_id: Set(self.open_record.as_ref().map(|record| record.id.0)),
            skip_detail: Set(self.open_record.as_ref().map(|record| record.detail.clone())),
            ..Default::default()
        }
    }

    /// All but its name and type.
    pub fn columns(&self) -> runtime_schedules::ActiveModel {
        let RuntimeSchedule { timing, payload, is_paused, .. } = &self.schedule;
        runtime_schedules::ActiveModel {
            expression: Set(timing.expression.clone()),
            zone: Set(timing.zone.clone()),
            starts_at: Set(timing.starts_at.map(|at| at.0)),
            ends_at: Set(timing.ends_at.map(|at| at.0)),
            payload: Set(payload.as_str().to_owned()),
            paused: Set((*is_paused).into()),
            ..self.cursor_columns()
        }
    }
}
