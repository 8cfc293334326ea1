//! What the holder of a token may do, and to which job types.

use super::{secret::Secret, words::word_enum};
use std::{collections::BTreeSet, sync::Arc, time::Duration};

/// How long a login to the dashboard lasts.
pub const LOGIN_LASTS: Duration = Duration::from_secs(7 * 86_400);

word_enum! {
    Right {
        Enqueue = "enqueue",
        Read = "read",
        /// Retry, cancel, pause, resume, trigger, backfill and unlock.
        Operate = "operate",
        /// Keep schedules that are made at run time.
        Schedule = "schedule",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessToken {
    /// As the audit trail shows it.
    pub name: String,
    pub secret: Secret,
    pub can: Vec<Right>,
    pub scope: Scope,
}

/// Some job types, or all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// Also what belongs to no type, such as nodes and locks.
    #[default]
    All,
    Only(Arc<BTreeSet<String>>),
}

impl Scope {
    pub fn only(types: impl IntoIterator<Item = String>) -> Self {
        Self::Only(Arc::new(types.into_iter().collect()))
    }

    pub fn has(&self, job_type: &str) -> bool {
        self.types().is_none_or(|types| types.contains(job_type))
    }

    /// `None` for all.
    pub fn types(&self) -> Option<&BTreeSet<String>> {
        match self {
            Self::All => None,
            Self::Only(types) => Some(types),
        }
    }
}
