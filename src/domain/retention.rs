//! How long ended jobs are kept.

use super::job::state::State;
use serde::{Deserialize, Serialize};
use std::{collections::HashMap, time::Duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    /// Also cancelled and skipped.
    pub succeeded: Duration,
    pub failed: Duration,
}

/// What one type sets in place of the usual [`Retention`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypeRetention {
    pub succeeded: Option<Duration>,
    pub failed: Option<Duration>,
}

/// The retention of every type.
#[derive(Clone, Debug)]
pub struct Retentions {
    usual: Retention,
    of_types: HashMap<String, TypeRetention>,
}

impl Retention {
    pub fn for_state(self, state: State) -> Duration {
        if state == State::Failed { self.failed } else { self.succeeded }
    }

    pub fn longer(self) -> Duration {
        self.succeeded.max(self.failed)
    }
}

impl TypeRetention {
    pub fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

impl From<Retention> for Retentions {
    fn from(usual: Retention) -> Self {
        Self { usual, of_types: HashMap::new() }
    }
}

impl Retentions {
    /// If a type is added twice, the longer times hold, since what is pruned cannot be had back.
    pub fn add(&mut self, job_type: &str, TypeRetention { succeeded, failed }: TypeRetention) {
        if succeeded.is_some() || failed.is_some() {
            let known = self.of_types.entry(job_type.to_owned()).or_default();
            *known =
                TypeRetention { succeeded: known.succeeded.max(succeeded), failed: known.failed.max(failed) };
        }
    }

    pub fn of(&self, job_type: &str) -> Retention {
        let own = self.of_types.get(job_type).copied().unwrap_or_default();
        Retention {
            succeeded: own.succeeded.unwrap_or(self.usual.succeeded),
            failed: own.failed.unwrap_or(self.usual.failed),
        }
    }

    /// No job is pruned sooner than this.
    pub fn shortest(&self) -> Retention {
        self.of_types.keys().map(|name| self.of(name)).fold(self.usual, |shortest, own| Retention {
            succeeded: shortest.succeeded.min(own.succeeded),
            failed: shortest.failed.min(own.failed),
        })
    }
}
