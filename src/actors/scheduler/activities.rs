//! Where each of the Scheduler's three activities stands.

use crate::actors::messages::{Load, WorkError};
use crate::actors::support::Waiters;
use crate::domain::{cluster::Registration, job::job_type::JobTypes, uptime::Uptime};
use crate::telemetry::{Outage, Troubles};
use std::{collections::HashSet, sync::Arc, time::Duration};

pub const FIRE_TICKS: &str = "fire ticks";
/// A firing that takes longer counts as failing, for `/readyz`.
const SLOW: Duration = Duration::from_secs(2);

pub struct Firing {
    /// When the firing that is under way began.
    pub began: Option<Uptime>,
    pub outage: Outage,
    /// The types whose last firing the database refused.
    pub refused_types: HashSet<String>,
    /// The latest refusal, for the caller of `Load`.
    pub refusal: Option<WorkError>,
}

impl Firing {
    pub fn new(troubles: &Troubles) -> Self {
        Self {
            began: None,
            outage: Outage::new(FIRE_TICKS, troubles),
            refused_types: HashSet::new(),
            refusal: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.began.is_some()
    }

    pub fn is_failing(&self) -> bool {
        self.outage.is_on() || self.began.is_some_and(|began| began.elapsed() > SLOW)
    }

    /// For a new config, which may not have the cursors that failed.
    pub fn forget_failures(&mut self, troubles: &Troubles) {
        self.outage.succeeded();
        self.refused_types.clear();
        self.refusal = None;
        troubles.clear_for_all_types(FIRE_TICKS);
    }
}

pub struct RuntimeFiring {
    /// The types of the last load that have `runtime_schedules`.
    pub types: Arc<JobTypes>,
    pub is_busy: bool,
    pub next_look: Uptime,
    pub outage: Outage,
    /// `Finish` is answered once the ticks up to the last load are handled.
    pub caught_up: Waiters,
}

impl RuntimeFiring {
    pub fn new(troubles: &Troubles) -> Self {
        Self {
            types: Arc::default(),
            is_busy: false,
            next_look: Uptime::default(),
            outage: Outage::new("fire the schedules that were made at run time", troubles),
            caught_up: Waiters::default(),
        }
    }

    pub fn load(&mut self, types: &JobTypes) {
        let mut types = types.clone();
        types.retain(|_, job_type| job_type.has_runtime_schedules());
        self.types = Arc::new(types);
        self.next_look = Uptime::default();
        self.outage.forget();
    }
}

pub struct Registering {
    /// A config that is still to be loaded, and when it arrived.
    pub to_load: Option<(Load, Uptime)>,
    pub next_heartbeat: Uptime,
    pub busy_with: Option<Call>,
    /// What heartbeats announce while a load has got no further than the types.
    pub stand_in: Option<Registration>,
    /// The types of the last load, and when to look whether their stored policies are still these.
    pub policies: Option<(Arc<JobTypes>, Uptime)>,
    /// The store's count of edits at the last heartbeat.
    pub schedule_edits: Option<i64>,
    pub tick_clock_lead_ms: i64,
    pub loading: Outage,
    pub beating: Outage,
    pub restoring: Outage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Load,
    Heartbeat,
    RestorePolicies,
}

impl Registering {
    pub fn new(troubles: &Troubles) -> Self {
        Self {
            to_load: None,
            next_heartbeat: Uptime::default(),
            busy_with: None,
            stand_in: None,
            policies: None,
            schedule_edits: None,
            tick_clock_lead_ms: 0,
            loading: Outage::new("load its job types and schedules", troubles),
            beating: Outage::new("register this node", troubles),
            restoring: Outage::new("store the rules of its job types", troubles),
        }
    }

    pub fn has_loaded_all(&self) -> bool {
        self.to_load.is_none() && self.busy_with != Some(Call::Load)
    }

    /// A load never crosses a firing, which might undo its edits.
    pub fn holds_up_firing(&self) -> bool {
        self.busy_with == Some(Call::Load) || (self.to_load.is_some() && !self.loading.is_on())
    }

    pub fn is_failing(&self) -> bool {
        self.loading.is_on() || self.beating.is_on()
    }
}
