//! The Scheduler's dealings with the database, and with Redis where hosts share only that.

use crate::actors::messages::Load;
use crate::domain::cluster::{Cluster, LoadedType, LoadedTypes, Registration, TypeRules};
use crate::domain::job::job_type::JobType;
use crate::domain::schedule::cursor::{Cursor, WonTicks};
use crate::domain::schedule::skip::SkipReason;
use crate::domain::schedule::spec::{ScheduleSpec, ScheduleVersion};
use crate::domain::time::{Time, zone_digest, zone_name};
use crate::domain::{health::Health, ids::random_id, uptime::Uptime};
use crate::locks::BackendError;
use crate::redis::{CursorRequest, Redis};
use crate::store::{Fired, SchedulerStore};
use std::{collections::HashMap, sync::Arc};

#[derive(Clone)]
pub struct SchedulerSetup {
    pub store: SchedulerStore,
    /// Set only if it is all that hosts share.
    pub redis: Option<Redis>,
    /// Tells this host's database from the others', where hosts share only Redis.
    pub store_name: String,
    pub registration: Registration,
}

pub enum Loaded {
    Whole {
        clock: TickClock,
        registration: Registration,
        cursors: Vec<Cursor>,
    },
    /// Without Redis's clock no schedule can be loaded. The node runs jobs all the same, and must show as live.
    TypesOnly {
        registration: Registration,
        error: BackendError,
    },
}

/// A reading of the clock by which ticks are judged.
pub struct TickClock {
    pub now: Time,
    /// How far that is ahead of the database's clock.
    pub lead_ms: i64,
}

pub struct HeartbeatReply {
    /// `None` if the clock could not be read.
    pub clock: Option<TickClock>,
    pub schedule_edits: i64,
}

impl SchedulerSetup {
    /// Tells the cluster what this node holds, before it fires any of it. New schedules count from `asked`,
    /// even if a store was away then. `stand_in` is what the last try announced, if it got no further than the types.
    pub async fn load(
        &self,
        config: &Load,
        asked: Uptime,
        health: Health,
        stand_in: Option<Registration>,
    ) -> Result<Loaded, BackendError> {
        self.store.save_policies(&config.types, &self.registration.identity).await?;
        let cluster = self.store.cluster().await?;
        let clock = match self.tick_clock(self.store.now().await?).await {
            Ok(clock) => clock,
            Err(error) => {
                let types = self.types_without_new_schedules(config);
                // A new revision would make every node read all the types again.
                let registration = match stand_in.filter(|it| *it.types == types) {
                    Some(unchanged) => unchanged,
                    None => self.register(types, &health).await?,
                };
                return Ok(Loaded::TypesOnly { registration, error });
            }
        };
        let (loaded_at, mut zones) = (clock.now - asked.elapsed(), HashMap::new());
        let mut types = LoadedTypes::new();
        for (name, job_type) in config.types.iter() {
            let zone = config.schedules.get(name).map(|schedule| schedule.timetable.zone());
            let zone = zone.map(|zone| *zones.entry(zone_name(zone)).or_insert_with(|| zone_digest(zone)));
            let rules = Some(TypeRules::new(job_type, zone).on_node(job_type, &self.registration.identity));
            types.insert(
                name.clone(),
                LoadedType { rules, ..self.loaded_type(job_type, config, &cluster, loaded_at) },
            );
        }
        let cursors = self.cursors_to_move(config, &types, clock.now).await?;
        let registration =
            self.register(types, &Health { tick_clock_lead_ms: clock.lead_ms, ..health }).await?;
        Ok(Loaded::Whole { clock, registration, cursors })
    }

    pub async fn heartbeat(&self, health: &Health) -> Result<HeartbeatReply, BackendError> {
        let heartbeat = self.store.heartbeat(&self.registration, health).await?;
        Ok(HeartbeatReply {
            clock: self.tick_clock(heartbeat.now).await.ok(),
            schedule_edits: heartbeat.schedule_edits,
        })
    }

    /// `were_refused` says that the last firing of these cursors failed over their rows.
    pub async fn fire(&self, mut cursors: Vec<Cursor>, were_refused: bool) -> Result<Fired, BackendError> {
        let host = &self.registration.identity.host;
        let redis_now = match &self.redis {
            Some(redis) => Some(self.win_ticks(redis, &mut cursors).await?),
            None => None,
        };
        let fired = match were_refused {
            true => self.store.fire_apart(&cursors, host).await?,
            false => self.store.fire(&cursors, host).await?,
        };
        Ok(Fired { now: redis_now.unwrap_or(fired.now), ..fired })
    }

    fn loaded_type(
        &self,
        job_type: &JobType,
        config: &Load,
        cluster: &Cluster,
        loaded_at: Time,
    ) -> LoadedType {
        let name = &job_type.name;
        let spec = config.schedules.get(name).map_or(ScheduleSpec::Off, |schedule| schedule.spec());
        let unchanged = self.registration.types.get(name).filter(|before| before.schedule.spec == spec);
        let loaded_before = unchanged
            .map(|before| before.schedule.loaded_at)
            .or_else(|| cluster.first_loaded_at(name, &spec));
        let runs = self.registration.identity.runs(job_type);
        // If only this host will see a tick's job, the node must be able to run that job itself.
        let jobs_stay_on_host = self.redis.is_some() || job_type.per_host;
        LoadedType {
            schedule: ScheduleVersion { spec, loaded_at: loaded_before.unwrap_or(loaded_at) },
            runs,
            fires: runs || !jobs_stay_on_host,
            rules: None,
        }
    }

    fn types_without_new_schedules(&self, config: &Load) -> LoadedTypes {
        let Registration { identity, types: before, .. } = &self.registration;
        let loaded = |job_type: &JobType| LoadedType {
            runs: identity.runs(job_type),
            ..before.get(&job_type.name).cloned().unwrap_or_default()
        };
        config.types.iter().map(|(name, job_type)| (name.clone(), loaded(job_type))).collect()
    }

    /// The cursors that have ticks, and the stored ones that may have to be switched off.
    async fn cursors_to_move(
        &self,
        config: &Load,
        types: &LoadedTypes,
        now: Time,
    ) -> Result<Vec<Cursor>, BackendError> {
        let fired = types.iter().filter(|(_, loaded)| loaded.fires);
        let fired = fired.map(|(name, loaded)| {
            Cursor::shared(name, config.schedules.get(name).cloned(), loaded.schedule.clone())
        });
        let removed =
            self.registration.types.keys().filter(|name| !types.contains_key(*name)).map(|name| Cursor {
                is_type_removed: true,
                ..Cursor::shared(name, None, ScheduleVersion { spec: ScheduleSpec::Off, loaded_at: now })
            });
        let host = &self.registration.identity.host;
        let mut cursors: Vec<Cursor> =
            fired.chain(removed).flat_map(|shared| [shared.for_host(host), shared]).collect();
        let off: Vec<&str> =
            cursors.iter().filter(|cursor| cursor.spec().is_off()).map(|cursor| &*cursor.name).collect();
        let stored = self.store.cursor_states(&off).await?;
        cursors.retain(|cursor| !cursor.spec().is_off() || stored.contains_key(&cursor.name));
        Ok(cursors)
    }

    async fn register(&self, types: LoadedTypes, health: &Health) -> Result<Registration, BackendError> {
        let registration =
            Registration { revision: random_id(), types: Arc::new(types), ..self.registration.clone() };
        self.store.heartbeat(&registration, health).await?;
        Ok(registration)
    }

    /// Gives each cursor the ticks that this host has won. Returns Redis's time.
    async fn win_ticks(&self, redis: &Redis, cursors: &mut [Cursor]) -> Result<Time, BackendError> {
        let names: Vec<&str> = cursors.iter().map(|cursor| &*cursor.name).collect();
        let stored = self.store.cursor_states(&names).await?;
        let paused = self.store.paused().await?;
        // A host that has paused a type leaves its ticks to the others.
        let competes = |cursor: &Cursor| {
            cursor.host.is_none() && !cursor.spec().is_off() && !paused.contains(&cursor.type_name)
        };
        let requests: Vec<CursorRequest> = cursors
            .iter()
            .filter(|cursor| competes(cursor))
            .map(|cursor| {
                let state = stored.get(&cursor.name);
                // A restart loads the schedule again, but that must not count as an edit.
                let version = state
                    .filter(|state| !cursor.is_edit_of(state))
                    .map_or(&cursor.version, |state| &state.version);
                CursorRequest {
                    cursor,
                    handled_until: state.map(|state| state.handled_until),
                    loaded_at: version.loaded_at,
                }
            })
            .collect();
        let now = redis.now().await?;
        let host = &self.registration.identity.host;
        let mut won = redis.win_ticks(&self.store_name, host, now, &requests).await?.into_iter();

        for cursor in cursors {
            cursor.won = if competes(cursor) {
                won.next()
            } else {
                // A host has all the ticks of a cursor of its own, and none of those that it does not compete for.
                Some(WonTicks {
                    from: if cursor.host.is_some() { Time(0) } else { now },
                    until: now,
                    now,
                    skip_reason: if paused.contains(&cursor.type_name) {
                        SkipReason::Paused
                    } else {
                        SkipReason::Edited
                    },
                    is_same_spec: false,
                    is_running: false,
                })
            };
        }
        Ok(now)
    }

    /// `database` is the database's time.
    async fn tick_clock(&self, database: Time) -> Result<TickClock, BackendError> {
        let now = match &self.redis {
            Some(redis) => redis.now().await?,
            None => database,
        };
        Ok(TickClock { now, lead_ms: now.0 - database.0 })
    }
}
