//! The Scheduler's dealings with the stores.

use crate::domain::cluster::{Definition, Edition, Manifest};
use crate::domain::ids::random_id;
use crate::domain::job_type::{JobType, JobTypes};
use crate::domain::ticking::{Cursor, Share};
use crate::domain::{lease::Uptime, state::Reason, time::Time};
use crate::locks::{CursorRequest, LockError, Redis};
use crate::store::{Fired, Registration, Store};
use std::sync::Arc;

#[derive(Clone)]
pub struct Steps {
    pub store: Store,
    pub redis: Option<Redis>,
    pub registration: Registration,
}

pub struct Loaded {
    pub now: Time,
    pub registration: Registration,
    pub cursors: Vec<Cursor>,
}

impl Steps {
    /// Tells the cluster what this node holds, before it fires any of it.
    /// Schedules count from `asked`, even if a store was away then.
    pub async fn load(&self, types: &JobTypes, asked: Uptime) -> Result<Loaded, LockError> {
        let node = &self.registration.identity;
        self.store.save_policies(types).await?;
        let (cluster, local_now) = (self.store.cluster().await?, self.store.now().await?);
        let now = match self.shared_clock(local_now).await {
            Ok(now) => now,
            Err(error) => return self.register(self.unscheduled(types)).await.and(Err(error)),
        };
        let since = now - asked.elapsed();
        let edition = |job_type: &JobType| {
            let (definition, runs) = (Definition::of(job_type), node.runs(job_type));
            // A job that is stored for this host alone must be one that this node can run.
            let fires = runs || (self.redis.is_none() && !job_type.is_per_host());
            let own =
                self.registration.manifest.get(&job_type.name).filter(|held| held.definition == definition);
            let loaded_at = own
                .map_or_else(|| cluster.loaded_at(&job_type.name, &definition, since), |held| held.loaded_at);
            Edition { definition, loaded_at, runs, fires }
        };
        let manifest: Manifest =
            types.iter().map(|(name, job_type)| (name.clone(), edition(job_type))).collect();
        let dropped = Edition { definition: Definition::default(), loaded_at: now, runs: false, fires: true };
        let removed = self
            .registration
            .manifest
            .keys()
            .filter(|name| !types.contains_key(*name))
            .map(|name| (name, &dropped));
        let fired = manifest.iter().chain(removed).filter(|(_, edition)| edition.fires);
        let mut cursors: Vec<Cursor> = fired
            .flat_map(|(name, edition)| Cursor::pair(name, types.get(name), edition, &node.host))
            .collect();
        let off: Vec<&str> =
            cursors.iter().filter(|it| it.definition.is_off()).map(|it| it.name.as_str()).collect();
        let stored = self.store.positions(&off).await?;
        cursors.retain(|cursor| !cursor.definition.is_off() || stored.contains_key(&cursor.name));
        Ok(Loaded { now, registration: self.register(manifest).await?, cursors })
    }

    async fn register(&self, manifest: Manifest) -> Result<Registration, LockError> {
        let registration =
            Registration { revision: random_id(), manifest: Arc::new(manifest), ..self.registration.clone() };
        self.store.heartbeat(&registration).await?;
        Ok(registration)
    }

    /// Without Redis's clock no schedule can be loaded. The node runs jobs all the same, and must show as live.
    fn unscheduled(&self, types: &JobTypes) -> Manifest {
        let Registration { identity, manifest: held, .. } = &self.registration;
        let edition = |job_type: &JobType| {
            let runs = identity.runs(job_type);
            match held.get(&job_type.name) {
                Some(edition) => Edition { runs, ..edition.clone() },
                None => Edition { definition: Definition::default(), loaded_at: Time(0), runs, fires: false },
            }
        };
        types.iter().map(|(name, job_type)| (name.clone(), edition(job_type))).collect()
    }

    /// Returns the time, if it could be read, and the count of schedule edits.
    pub async fn beat(&self) -> Result<(Option<Time>, i64), LockError> {
        let pulse = self.store.heartbeat(&self.registration).await?;
        Ok((self.shared_clock(pulse.now).await.ok(), pulse.schedule_edits))
    }

    pub async fn fire(&self, mut cursors: Vec<Cursor>) -> Result<Fired, LockError> {
        let Some(redis) = &self.redis else { return Ok(self.store.fire(&cursors).await?) };
        let stored =
            self.store.positions(&cursors.iter().map(|it| it.name.as_str()).collect::<Vec<_>>()).await?;
        // A host that has paused a type leaves its ticks to the others.
        let paused = self.store.paused().await?;
        let is_contested = |cursor: &Cursor| {
            !cursor.is_per_host && !cursor.definition.is_off() && !paused.contains(&cursor.type_name)
        };
        let requests = cursors.iter().filter(|cursor| is_contested(cursor)).map(|cursor| {
            let position = stored.get(&cursor.name);
            // A restart is no edit.
            let unchanged = position.filter(|position| position.definition == cursor.definition);
            let loaded_at = unchanged.map_or(cursor.edition.loaded_at, |position| position.loaded_at);
            CursorRequest {
                cursor,
                handled_until: position.map(|position| position.handled_until),
                loaded_at,
            }
        });
        let (host, now) = (&self.registration.identity.host, redis.now().await?);
        let me = format!("{host}:{}", self.store.id());
        let shares = redis.advance(&me, host, now, &requests.collect::<Vec<_>>()).await?;

        let mut shares = shares.into_iter();
        for cursor in &mut cursors {
            let from = if cursor.is_per_host { Time(0) } else { now };
            let excuse = match paused.contains(&cursor.type_name) {
                true => (Reason::Paused, format!("{} was paused", cursor.type_name)),
                false => (Reason::Missed, "the schedule was changed before a node fired it".to_owned()),
            };
            let uncontested = Share { from, until: now, now, excuse, is_continued: false, is_running: false };
            cursor.share = if is_contested(cursor) { shares.next() } else { Some(uncontested) };
        }
        Ok(Fired { now, ..self.store.fire(&cursors).await? })
    }

    async fn shared_clock(&self, database: Time) -> Result<Time, LockError> {
        match &self.redis {
            Some(redis) => Ok(redis.now().await?),
            None => Ok(database),
        }
    }
}
