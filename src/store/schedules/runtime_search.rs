//! Looks through all run-time schedules, for the dashboard's search and timeline.

use super::runtime_rows::{name, names_that_fit, read_schedules};
use crate::domain::job::filter::SearchText;
use crate::domain::schedule::runtime::{RuntimeSchedule, ScheduleId};
use crate::domain::{time::Time, uptime::Uptime};
use crate::store::db::{error::Result, session::Session, values::BinaryText};
use crate::store::parts::OpsStore;
use entity::Flag;
use entity::runtime_schedules::{Column, Entity as Schedules};
use sea_orm::sea_query::{Asterisk, Expr, ExprTrait};
use sea_orm::{ColumnTrait, DerivePartialModel, QueryFilter, QueryOrder, QuerySelect};
use std::time::Duration;

const NAMES_AT_ONCE: u64 = 10_000;

pub struct FoundSchedules<T> {
    pub items: Vec<T>,
    /// Set unless the search came to the last schedule.
    pub go_on_after: Option<ScheduleId>,
}

/// The run-time schedules of one type that have the same ticks to come.
#[derive(Clone, DerivePartialModel)]
#[sea_orm(entity = "Schedules")]
pub struct SharedTiming {
    pub job_type: BinaryText,
    pub expression: String,
    pub zone: String,
    pub due_at: Time,
    pub ends_at: Option<Time>,
    #[sea_orm(from_expr = "Expr::col(Asterisk).count()")]
    pub count: i64,
}

impl OpsStore {
    /// Those with the text in their `TYPE/KEY`, in that order. It stops once `patience` is over.
    pub async fn search_schedules(
        &self,
        text: &SearchText,
        after: Option<&ScheduleId>,
        limit: usize,
        patience: Duration,
    ) -> Result<FoundSchedules<RuntimeSchedule>> {
        let read = async |db: &Session| {
            let (give_up, mut found) = (Uptime::now() + patience, Vec::new());
            let mut last = after.map(name).unwrap_or_default();
            let by_name = || db.select_via_primary_key(Schedules).order_by_asc(Column::Name);
            let has_seen_all = loop {
                let page = by_name().filter(Column::Name.gt(last.clone())).limit(NAMES_AT_ONCE);
                let names: Vec<Vec<u8>> = db.column(page, Column::Name).await?;
                found.extend(names.iter().filter(|name| text.is_in(&String::from_utf8_lossy(name))).cloned());
                let Some(end) = names.get(NAMES_AT_ONCE as usize - 1) else { break true };
                last.clone_from(end);
                if found.len() > limit || give_up.has_passed() {
                    break false;
                }
            };
            let first = db.is_among(Column::Name, found.iter().take(limit).cloned());
            let shown = names_that_fit(db, by_name().filter(first)).await?;
            let go_on_after = match shown.len() < found.len() {
                true => shown.last(),
                false => Some(&last).filter(|_| !has_seen_all),
            };
            let stored = read_schedules(db, db.select_via_primary_key(Schedules), &shown).await?;
            Ok(FoundSchedules {
                items: stored.into_iter().map(|stored| stored.schedule).collect(),
                go_on_after: go_on_after.map(|name| ScheduleId::from_stored(&String::from_utf8_lossy(name))),
            })
        };
        self.db.read(read).await
    }

    /// Of the schedules that are not paused and tick by `until`. Those that the most schedules share are first.
    pub async fn shared_timings(&self, until: Time, limit: usize) -> Result<Vec<SharedTiming>> {
        let read = async |db: &Session| {
            let due =
                db.select(Schedules).filter(Column::Paused.eq(Flag::No)).filter(Column::DueAt.lte(until));
            let alike = [Column::JobType, Column::Expression, Column::Zone, Column::DueAt, Column::EndsAt];
            let groups = alike.into_iter().fold(due, QuerySelect::group_by);
            db.rows(groups.order_by_desc(Expr::col(Asterisk).count()).limit(limit as u64)).await
        };
        self.db.read(read).await
    }
}
